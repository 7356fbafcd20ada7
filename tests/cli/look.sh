#!/usr/bin/env bash
# ferry ls and ferry top
# shellcheck source=streaming.sh
source "$(dirname "$0")/streaming.sh"

test_nothing_is_running() {
    exits 0 "$ferry" ls
    holds stdout ''
    exits 0 "$ferry" ls --json
    holds stdout $'[]\n'
    exits 1 "$ferry" ls absent
    mentions stderr absent
    exits 0 "$ferry" top absent --count 1 --interval 0.01
    holds stdout $'Nothing is running.\n'
    FERRY_DIR=$PWD/absent exits 0 "$ferry" ls
}

test_ls_shows_streams_and_workers_but_not_the_dead() {
    serve dead example
    kill -KILL "$server"
    ends_with 137 "$server"
    serve images example
    publish_feed --wait-for 1
    subscribe out
    video 1 3 >&3
    eventually stream_says '.frames == 3'
    exits 0 "$ferry" ls
    mentions stdout "^cam +stream +$publisher +ferry +1 +3 +4x2 grey"
    mentions stdout "^images +worker +$server +ferry +0$"
    lacks stdout dead
    exits 0 "$ferry" ls --json
    json_says stdout "map([.address, .kind, .pid]) ==
        [[\"cam\", \"stream\", $publisher], [\"images\", \"worker\", $server]]"
    json_says stdout ".[0] | .bytes == 24 and .peers[0].pid == $subscriber"
}

test_a_stopped_owner_is_shown_and_hides_nobody() {
    serve asleep example
    publish /dev/null
    subscribers_are 0
    kill -STOP "$server"
    exits 0 "$ferry" ls --json
    json_says stdout '(.[0].error | length > 0) and .[1].kind == "stream"'
    exits 0 "$ferry" ls
    mentions stdout '^asleep +\? +[a-z]'
}

test_looking_is_not_subscribing() {
    video 1 3 >in
    publish in
    subscribers_are 0
    exits 0 "$ferry" top --count 3 --interval 0.01
    (($(grep -c ^NAME stdout) == 3))
    lacks stdout "$escape"
    exits 0 receive
    cmp in stdout
}

test_top_shows_rates_delay_and_drops() {
    publish /dev/zero --format grey --size 1024x1024 --rate 100 --live
    "$ferry" sub cam --name keen --latest >/dev/null &
    subscribe_paused --name slow --depth 2
    eventually stream_says '(.peers | length == 2) and any(.peers[]; .name == "slow" and .dropped > 0)'
    exits 0 "$ferry" top --count 2 --interval 0.2 --json
    (($(wc -l <stdout) == 2))
    tail -1 stdout >last
    json_says last '.[0] | .live and .rate > 0 and (.byte_rate / .rate | round) == 1048576'
    json_says last '.[0].peers | INDEX(.name) | .keen.rate > 0 and .keen.delay_ns > 0 and
        .slow.rate == 0 and .slow.held == 1 and .slow.waiting == 2'
    exits 0 "$ferry" top --count 1 --interval 0.2
    mentions stdout "^cam +$publisher +[0-9.]+/s .*B/s, 1024x1024 grey, live"
    mentions stdout "^  slow +$subscriber +0/s +[0-9.]+ .?s +[1-9][0-9]* +2/2 +1 +may drop$"
}

test_top_shows_who_holds_up_a_publisher_and_a_workers_clients() {
    publish /dev/zero
    subscribe_paused --name dawdler
    serve jobs "$awkward"
    "$ferry" call jobs linger 4<&- &
    local client=$!
    eventually test -e started
    eventually stream_says '.peers[0].holds_up'
    exits 0 "$ferry" top --count 1 --interval 0.01
    mentions stdout '^  dawdler .* holds up the publisher$'
    mentions stdout "^  ferry +$client .* 1 calls$"
}

test_other_processes_names_stay_text() {
    local name=$'\e[2J\n"\\\xff\xc2\x9b' command
    ln -s "$ferry" "$name"
    "./$name" pub "$name" </dev/zero --format grey --size 1x1 --rate 10 &
    "$ferry" sub "$name" --name "$name" >out &
    eventually test -s out
    for command in ls 'top --count 1 --interval 0.01'; do
        # shellcheck disable=SC2086 # the command and its options
        exits 0 "$ferry" $command
        lacks stdout '[^ -~]'
        (($(grep -oF '\x1b[2J\x0a"\\xff\xc2\x9b' stdout | wc -l) == 2))
        # shellcheck disable=SC2086
        exits 0 "$ferry" $command --json
        lacks stdout '[^ -~]'
        json_says stdout '.[0] | .address == .name and .name == .peers[0].name'
    done
}

screen_is_given_back() {
    [[ $(<screen) == "${escape}[?1049h"*"${escape}[?25h${escape}[?1049l" ]]
}

# top_until COMMAND... runs top on a terminal, whose keyboard is descriptor 3, until that ends it.
# The terminal lasts until a last line is typed, so that none of its output is cut off.
top_until() {
    rm -f keys screen after
    mkfifo keys
    # shellcheck disable=SC2016 # for the terminal's shell
    ferry=$ferry TERM=xterm SHELL=$BASH script --quiet --return --command '
        stty rows 3 cols 20 && stty -g >before &&
        (echo $BASHPID >pid && exec "$ferry" top) &&
        stty -g >after && read -r' /dev/null <keys >screen &
    exec 3>keys
    eventually grep -sq 'more lines' screen
    "$@" >&3
    eventually test -s after
    cmp before after
    eventually screen_is_given_back
    echo >&3
    ends_with 0 $!
}

terminate_top() {
    kill -TERM "$(<pid)"
}

test_top_fits_the_terminal_and_leaves_it_as_it_found_it() {
    publish /dev/null --wait-for 3
    subscribe first
    subscribe second
    subscribers_are 2
    top_until printf q
    mentions screen '^and 3 more lines'
    mentions screen $'NAME  PID  RATE  DEL\r'
    top_until printf '\3'
    top_until terminate_top
}

run_tests
