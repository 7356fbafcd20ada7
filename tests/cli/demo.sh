#!/usr/bin/env bash
# The program behind ./dev run.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

demo=$BUILD/demo/ferry-demo

test_two_workers_count_the_file() {
    seq 50000 >"numbers${escape}"
    exits 0 "$demo" "numbers${escape}"
    (($(grep -cF "$(count_of "numbers${escape}")" stdout) == 2))
    (($(grep -oE 'process [0-9]+' stdout | sort -u | wc -l) == 2))
    mentions stdout '[0-9] .?s median, .* p99'
    mentions stdout 'B/s in the worker'
    mentions stdout 'copies between the two +0,'
    mentions stdout 'ABRT|Aborted'
    lacks stdout "$escape"
}

test_the_default_file_and_the_pipeline() {
    exits 0 "$demo"
    mentions stdout '[1-9][0-9]* bytes, cksum'
    (($(grep 'camera, worker, viewer' stdout | grep -oE '[0-9]+' | sort -u | wc -l) == 3))
    mentions stdout 'the viewer got +60 frames .* every pixel right'
    mentions stdout 'copies on the way +0$'
    mentions stdout 'from send to viewer +[0-9.]+ .?s median'
}

test_a_pipe() {
    echo 'three short words' | exits 0 "$demo" -
    mentions stdout '1 lines, 3 words, 18 bytes'
}

test_an_empty_file() {
    exits 0 "$demo" /dev/null
    mentions stdout '0 lines, 0 words, 0 bytes'
    lacks stdout '\<(nan|inf)\>'
}

test_wrong_arguments() {
    exits 1 "$demo" absent
    mentions stderr 'cannot read absent: No such file'
    holds stdout ''
    exits 2 "$demo" one two
}

run_tests
