#!/usr/bin/env bash
# Help, the version, wrong calls and standard streams that do not work.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

test_every_listed_command_has_help() {
    exits 0 "$ferry" --help
    holds stderr ''
    local command commands
    mapfile -t commands < <(sed -nE 's/^  ([a-z]+) .*/\1/p' stdout)
    ((${#commands[@]} >= 3))
    for command in "${commands[@]}"; do
        exits 0 "$ferry" "$command" --help
        mentions stdout "^Usage: ferry $command "
        lacks stdout '.{81}'
    done
}

test_every_option_is_documented() {
    local command option
    for command in $("$ferry" --help | sed -nE 's/^  ([a-z]+) .*/\1/p'); do
        for option in $("$ferry" "$command" --help | grep -oE '^  --[a-z-]+'); do
            mentions "$SOURCE/docs/command.md" "\`$option"
        done
    done
}

test_version_is_the_headers() {
    exits 0 "$ferry" --version
    holds stdout "ferry $(sed -n 's/^#define FERRY_VERSION "\(.*\)"/\1/p' "$SOURCE/include/ferry/base.h")"$'\n'
}

# wrong_call MESSAGE ARGUMENT...
wrong_call() {
    exits 2 "$ferry" "${@:2}"
    mentions stderr "$1"
    holds stdout ''
}

test_wrong_calls_exit_2_and_say_why() {
    wrong_call '^Usage: ferry COMMAND'
    wrong_call 'unknown command sail' sail
    wrong_call 'unknown option --sail' --sail
    wrong_call 'unknown option --sail' info --sail
    wrong_call 'unknown option -x' info -xy
    wrong_call 'unexpected value in --json=1' info --json=1
    wrong_call 'unexpected argument extra' info extra
    wrong_call 'expected ADDRESS MODULE' serve name
    wrong_call 'expected TARGET FUNCTION' call name
    wrong_call 'missing value for --in' call name function --in
    local seconds
    for seconds in '' 0 -1 soon 1x nan inf 1e99; do
        wrong_call 'takes seconds' call name function --timeout "$seconds"
    done
}

test_wrong_calls_about_streams() {
    wrong_call 'expected ADDRESS' pub
    wrong_call 'both --format and --size' pub name --format nv12
    wrong_call 'both --format and --size' pub name --format bytes --size 2x2
    wrong_call 'takes grey, .* or bytes' pub name --format plaid --size 2x2
    wrong_call 'larger than 1 GiB' pub name --format rgba --size 2147483647x2147483647
    wrong_call 'from 1 to 16' pub name --format grey --size 2x2 --bits 17
    wrong_call 'from 0 to 1024' pub name --wait-for -1
    wrong_call 'from 1 to 4096' sub name --depth 0
    wrong_call 'from 1 up' sub name --count 18446744073709551616
    wrong_call 'takes no --depth' sub name --latest --depth 2
    wrong_call 'header that --y4m makes' sub name --rate 30
    wrong_call 'takes seconds' top --interval 0
    local value
    for value in '' 0 -1 nan 2x 0x0 2x2x2 -2x2 1/0 0/1 1/2/3; do
        wrong_call 'takes a width' pub name --format grey --size "$value"
        wrong_call 'takes frames a second' pub name --rate "$value"
    done
}

test_messages_escape_what_they_quote() {
    exits 2 "$ferry" "${escape}[2J"$'\n\xc2\x9b\xffé'
    holds stderr "ferry: unknown command \\x1b[2J\\x0a\\xc2\\x9b\\xffé; try 'ferry --help'"$'\n'
}

test_a_full_or_closed_stdout_is_a_failure() {
    local redirection
    for redirection in '>/dev/full' '>&-'; do
        exits 1 redirected "$redirection" "$ferry" --version
        mentions stderr 'cannot write standard output'
        exits 1 redirected "$redirection" "$ferry" info --json
        mentions stderr 'cannot write standard output'
        exits 1 redirected "$redirection" "$ferry" call "$example" echo --args hello
        mentions stderr 'cannot write standard output'
        exits 1 redirected "$redirection" "$ferry" call "$example" invert --in "$ferry" --out -
        mentions stderr 'cannot write standard output'
    done
}

test_a_closed_stdin_is_not_an_empty_one() {
    exits 1 redirected '<&-' "$ferry" call "$example" count --in -
    mentions stderr 'cannot read standard input'
}

test_closed_streams_that_are_not_needed_do_no_harm() {
    printf aab >in
    "$ferry" call "$example" rle_encode --in in --out out <&- >&- 2>&-
    holds out $'\2a\1b'
}

run_tests
