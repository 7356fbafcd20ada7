# shellcheck shell=bash disable=SC2034 # the variables are for the scripts that source this
# The harness, and what tests of streams need besides. Their stream is named cam.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

padded=$BUILD/tests/cli/padded
header='YUV4MPEG2 W4 H2 F25:1 Cmono Xextra'

# frames FIRST LAST prints frames for $header, each of which holds its number.
frames() {
    seq -f $'FRAME\n%08g' "$1" "$2" | sed -zE 's/([0-9])\n/\1/g'
}

# video FIRST LAST
video() {
    echo "$header"
    frames "$@"
}

# publish FILE [OPTION...] starts `ferry pub` and sets $publisher to its pid.
publish() {
    "$ferry" pub cam "${@:2}" <"$1" 2>pub.log &
    publisher=$!
}

# publish_feed [OPTION...] does so for whatever the test writes to descriptor 3.
publish_feed() {
    rm -f feed
    mkfifo feed
    "$ferry" pub cam "$@" <feed 2>pub.log &
    publisher=$!
    exec 3>feed
}

# receive [OPTION...] runs `ferry sub`. The time-out ends a test whose publisher has failed.
receive() {
    "$ferry" sub cam --timeout 30 "$@"
}

# subscribe FILE [OPTION...] starts `ferry sub` and sets $subscriber to its pid.
subscribe() {
    "$ferry" sub cam --timeout 30 "${@:2}" >"$1" 2>"$1.log" 3>&- 4<&- &
    subscriber=$!
}

# subscribe_paused [OPTION...] does so for a reader that waits: the test, on descriptor 4.
subscribe_paused() {
    mkfifo viewer
    subscribe viewer "$@"
    exec 4<viewer
}

# ends_with STATUS PID
ends_with() {
    local status=0
    wait "$2" || status=$?
    ((status == $1)) || die "process $2 exited with $status, not $1" "$(cat ./*.log)"
}

# stream_says FILTER, of what `ferry ls --json` shows of the stream.
stream_says() {
    [[ $("$ferry" ls cam --json 2>/dev/null 3>&- | jq ".[0] | $1" 2>/dev/null) == true ]]
}

subscribers_are() {
    eventually stream_says "(.peers | length) == $1"
}

# crosses FILE [PUB_OPTION...]: a subscriber from the start gets the same bytes.
crosses() {
    publish "$@"
    exits 0 receive
    ends_with 0 "$publisher"
    cmp "$1" stdout
}
