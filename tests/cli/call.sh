#!/usr/bin/env bash
# ferry call: targets, input, results and failures.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

test_the_result_is_exact_in_a_pipe() {
    exits 0 "$ferry" call "$example" echo --args "two words${escape}"
    holds stdout "two words${escape}"
    holds stderr ''
}

test_a_module_path_is_relative_to_the_caller() {
    cp "$example" 'my module.so'
    exits 0 "$ferry" call --args=--help './my module.so' echo
    holds stdout --help
}

test_input_comes_from_anything_readable() {
    seq 100000 >numbers
    local expected
    expected=$(count_of numbers)$'\n'
    exits 0 "$ferry" call "$example" count --in numbers
    holds stdout "$expected"
    seq 100000 | exits 0 "$ferry" call "$example" count --in -
    holds stdout "$expected"
    exits 0 "$ferry" call "$example" count --in <(seq 100000)
    holds stdout "$expected"
    exits 0 "$ferry" call "$example" count --in /proc/version # its size reads as 0
    holds stdout "$(count_of /proc/version)"$'\n'
}

test_standard_input_is_read_from_where_it_stands() {
    printf 'header\nbody' >in
    { read -r _ && exits 0 "$ferry" call "$awkward" reflect --in -; } <in
    holds stdout body
}

test_empty_input_is_an_empty_buffer() {
    exits 0 "$ferry" call "$example" count --in /dev/null
    holds stdout "$(count_of /dev/null)"$'\n'
}

test_large_input() {
    truncate -s 300M large
    printf end >>large
    exits 0 "$ferry" call "$example" count --in large
    mentions stdout "314572803 bytes, cksum $(cksum <large | cut -d' ' -f1)\$"
}

test_input_beyond_memory_is_refused_at_once() {
    truncate -s "$(awk '/MemTotal/ { print $2 }' /proc/meminfo)K" huge
    exits 1 "$ferry" call "$example" count --in huge
    mentions stderr 'huge is too large'
}

test_unreadable_input() {
    exits 1 "$ferry" call "$example" count --in absent
    mentions stderr 'cannot read absent: No such file'
    exits 1 "$ferry" call "$example" count --in .
    mentions stderr 'Is a directory'
}

test_the_input_file_is_never_changed() {
    printf precious >in
    exits 0 "$ferry" call "$example" invert --in in
    exits 0 "$ferry" call "$example" invert --in - <>in
    holds in precious
}

test_missing_module_or_function_leaves_stdin_unread() {
    printf unread >in
    {
        exits 1 "$ferry" call ./absent.so count --in -
        mentions stderr 'absent\.so'
        exits 1 "$ferry" call "$example" absent_function --in -
        mentions stderr absent_function
        cat >rest
    } <in
    holds rest unread
}

test_a_file_that_is_no_module() {
    echo text >text.so
    exits 1 "$ferry" call ./text.so count
    mentions stderr 'text\.so'
}

test_nothing_listening() {
    exits 1 timeout 30 "$ferry" call nobody echo
    mentions stderr nobody
    exits 1 "$ferry" call example.so echo --timeout 0.01
    mentions stderr 'with a slash: \./example\.so'
}

test_a_negative_status_fails_and_still_shows_the_result() {
    exits 1 "$ferry" call "$awkward" status --args -22
    holds stdout explanation
    mentions stderr 'status failed with status -22 \(Invalid argument\)'
    exits 1 "$ferry" call "$awkward" status --args -2147483648 --json
    json_says stdout '.status == -2147483648 and .result == "explanation"'
}

test_a_positive_status_is_reported_and_succeeds() {
    exits 0 "$ferry" call "$awkward" status --args 7
    mentions stderr 'returned status 7'
}

test_a_crash_names_the_signal() {
    exits 1 "$ferry" call "$example" crash
    mentions stderr 'ABRT|Aborted'
}

test_timeout_covers_the_function_the_setup_and_the_input() {
    exits 1 "$ferry" call "$awkward" linger --timeout 0.2
    mentions stderr 'timed out'
    HANG_IN_SETUP=1 exits 1 "$ferry" call "$awkward" chatter --timeout 0.2
    mentions stderr 'timed out'
    mkfifo silent
    exits 1 "$ferry" call "$example" count --in silent --timeout 0.2
    mentions stderr 'timed out'
}

test_a_terminal_gets_no_escape_codes() {
    # A title change, CSI as one character, a carriage return, a right-to-left override, an overlong
    # escape, a surrogate and a character that is cut short.
    printf 'é\e]0;x\a\xc2\x9b\r\xe2\x80\xae\xc0\x9b\xed\xa0\x80\xe2\x82' >in
    local shown='é\x1b]0;x\x07\xc2\x9b\x0d\xe2\x80\xae\xc0\x9b\xed\xa0\x80\xe2\x82'$'\r\n'
    exits 0 on_terminal "$ferry" call "$awkward" reflect --in in
    holds stdout "$shown"
    exits 0 on_terminal "$ferry" call "$example" echo --in in --out -
    holds stdout "$shown"
    exits 0 on_terminal "$ferry" call "$example" echo --in in --out /dev/stdout
    holds stdout "$shown"
    exits 1 on_terminal "$ferry" call "$example" "${escape}[2J"
    lacks stdout "$escape"
}

test_json_keeps_text_and_bytes() {
    printf '"é\\\0\e\xc2\x9b' >in
    exits 0 "$ferry" call "$awkward" reflect --in in --json
    lacks stdout '[^ -~]'
    jq -j .result stdout | cmp - in

    printf 'a\xff' >in
    exits 0 "$ferry" call "$awkward" reflect --in in --json
    json_says stdout '.result == "a\\xff" and .result_hex == "61ff"'

    exits 0 "$ferry" call "$example" rle_encode --in in --json
    json_says stdout '. == {status: 0, result: "", result_hex: "", returned_sizes: [4]}'
}

test_a_worker_prints_to_stdout_unless_that_would_spoil_it() {
    exits 0 "$ferry" call "$awkward" chatter
    holds stdout $'chatter\nresult'

    exits 0 "$ferry" call "$awkward" chatter --json
    json_says stdout '.result == "result"'
    mentions stderr chatter

    local name
    for name in - /dev/stdout; do
        printf data | exits 0 "$ferry" call "$awkward" chatter --in - --out "$name"
        holds stdout data
        holds stderr $'chatter\nresult'
    done
}

run_tests
