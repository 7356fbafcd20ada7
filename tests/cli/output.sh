#!/usr/bin/env bash
# ferry call --out
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

# Writes the two bytes \3a to the given place.
encode_to() {
    printf aaa | "$ferry" call "$example" rle_encode --in - --out "$1"
}

test_a_returned_buffer_wins_over_buffer_0() {
    encode_to out
    holds out $'\3a'
}

test_a_pipeline_gives_back_its_input() {
    "$ferry" call "$example" invert --in "$ferry" --out - |
        "$ferry" call "$example" invert --in - --out - | cmp - "$ferry"
}

test_empty_output_is_an_empty_file() {
    echo old >out
    exits 0 "$ferry" call "$example" invert --in /dev/null --out out
    holds out ''
}

test_in_and_out_may_be_one_file() {
    printf aaab >data
    exits 0 "$ferry" call "$example" rle_encode --in data --out data
    holds data $'\3a\1b'
}

test_a_failed_call_leaves_out_alone() {
    mkdir folder
    printf old >folder/out
    local name
    for name in folder/out folder/new; do
        exits 1 "$ferry" call "$awkward" status --args -1 --in folder/out --out "$name"
        exits 1 "$ferry" call "$example" crash --in folder/out --out "$name"
        exits 1 "$ferry" call "$awkward" linger --timeout 0.1 --in folder/out --out "$name"
        exits 1 "$ferry" call "$example" echo --out "$name"
        mentions stderr 'returned no buffer'
    done
    holds folder/out old
    [[ $(ls -A folder) == out ]]
}

test_a_write_that_fails_half_way_leaves_the_old_file() {
    mkdir folder
    printf old >folder/out
    head -c 100000 /dev/zero | tr '\0' '\377' >pairs # decodes to 12 MB
    serve name example                               # the limit must not reach the worker's memory
    exits 1 prlimit --fsize=8000000 "$ferry" call name rle_decode --in pairs --out folder/out
    mentions stderr 'cannot write folder/out: File too large'
    holds folder/out old
    [[ $(ls -A folder) == out ]]
}

test_a_hopeless_out_is_refused_before_the_call() {
    ln -s absent/file dangling
    local name
    for name in absent/out . absent/ '' dangling "$(printf '%0300d' 0)"; do
        exits 1 "$ferry" call "$awkward" chatter --in /dev/null --out "$name"
        mentions stderr 'cannot write'
        holds stdout ''
    done
}

test_modes_and_links_are_kept() {
    umask 027
    encode_to out
    [[ $(stat -c %a out) == 640 ]]

    echo old >out
    chmod 604 out
    ln -s out link
    encode_to link
    holds out $'\3a'
    [[ -L link && $(stat -c %a out) == 604 ]]
}

test_devices_and_fifos_are_written_in_place() {
    mkfifo fifo
    cat fifo >copy &
    encode_to fifo
    [[ -p fifo ]] # before any device is at stake
    wait $!
    holds copy $'\3a'

    encode_to /dev/null
    exits 1 encode_to /dev/full
    mentions stderr 'No space left'
}

test_dev_stdout_appends_where_stdout_does() {
    printf old >log
    encode_to /dev/stdout >>log
    holds log $'old\3a'
}

test_a_reader_that_leaves_ends_the_command_quietly() {
    truncate -s 10M zeros
    { env --default-signal=PIPE "$ferry" call "$example" echo --in zeros --out - 2>stderr || :; } |
        head -c 1 >first
    holds stderr ''
    [[ -s first ]]
}

run_tests
