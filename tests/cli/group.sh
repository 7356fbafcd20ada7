#!/usr/bin/env bash
# --group of ferry serve and ferry pub, with clients that are other users.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

setpriv --reuid 61001 --regid 61001 --clear-groups true 2>/dev/null ||
    skip "only root can become another user"

# ferry_as GID ARGUMENT... The build folder may be closed to other users, so they run a copy.
ferry_as() {
    cp -r "$ferry" "$BUILD"/lib/libferry.so* .
    chmod -R a+rX ferry libferry.so* && chmod 755 .
    LD_LIBRARY_PATH=$PWD setpriv --reuid 61001 --regid "$1" --clear-groups ./ferry "${@:2}"
}

call_as() {
    printf aa | ferry_as "$1" call ./socket rle_encode --in - --out -
}

test_a_stream_admits_members_and_refuses_others() {
    printf hi | "$ferry" pub ./socket --group 61002 &
    eventually "$ferry" ls ./socket &>/dev/null
    exits 1 ferry_as 61003 sub ./socket --timeout 20
    mentions stderr 'user|group|denied'
    exits 0 ferry_as 61002 sub ./socket
    holds stdout hi
}

test_members_are_admitted_and_others_refused() {
    serve ./socket example --group 61002
    exits 0 call_as 61002
    holds stdout $'\2a'
    exits 1 call_as 61003
    mentions stderr 'user|group|denied'
}

test_without_a_group_other_users_are_refused() {
    serve ./socket example
    exits 1 call_as "$(id -g)"
    mentions stderr 'user|group|denied'
}

run_tests
