#!/usr/bin/env bash
# ferry serve
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

test_serves_several_modules_to_several_clients() {
    serve name example "$awkward" --accept-files
    local client clients=()
    for client in 1 2 3 4; do
        "$ferry" call name echo --args "$client" >"answer$client" &
        clients+=($!)
    done
    for client in 1 2 3 4; do
        wait "${clients[client - 1]}"
        holds "answer$client" "$client"
    done
    exits 0 "$ferry" call name chatter
    holds stdout result
    mentions server.log chatter
}

test_an_address_can_be_a_path() {
    serve ./socket example
    [[ -S socket ]]
    printf aa | exits 0 "$ferry" call "$PWD/socket" rle_encode --in - --out -
    holds stdout $'\2a'
}

test_a_client_with_a_timeout_waits_for_the_server() {
    "$ferry" call name echo --args early --timeout 60 >answer &
    local client=$!
    serve name example
    wait $client
    holds answer early
}

test_a_signal_lets_accepted_calls_finish() {
    local signal client
    for signal in TERM INT; do
        rm -f started go
        serve name "$awkward"
        "$ferry" call name linger >answer &
        client=$!
        eventually test -e started
        kill -"$signal" "$server"
        eventually test ! -e "$FERRY_DIR/name"
        kill -"$signal" "$server" # a second one changes nothing
        touch go
        wait $client
        holds answer finished
        wait "$server"
    done
}

test_a_client_that_times_out_cancels_its_call() {
    serve name "$awkward"
    exits 1 "$ferry" call name linger --timeout 2
    eventually test -e cancelled
    exits 0 "$ferry" call name chatter
}

test_timeout_covers_a_stopped_server() {
    serve name example
    kill -STOP "$server"
    exits 1 timeout 30 "$ferry" call name echo --timeout 0.2
}

test_a_second_owner_is_refused_and_disturbs_nothing() {
    serve name example
    exits 1 "$ferry" serve name example
    mentions stderr name
    exits 0 "$ferry" call name echo
}

test_a_dead_servers_name_is_free() {
    serve name example
    exits 1 "$ferry" call name crash
    wait "$server" || :
    exits 1 "$ferry" call name echo --timeout 0.05
    serve name example
    exits 0 "$ferry" call name echo
}

test_a_missing_module_leaves_no_socket() {
    exits 1 "$ferry" serve name example absent_module
    mentions stderr absent_module
    [[ ! -e $FERRY_DIR/name ]]
}

test_a_file_at_the_address_is_kept() {
    printf precious >file
    exits 1 "$ferry" serve ./file example
    holds file precious
}

test_an_unknown_group_is_named() {
    exits 1 "$ferry" serve name example --group absent_group
    mentions stderr absent_group
}

run_tests
