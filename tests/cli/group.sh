#!/usr/bin/env bash
# ferry serve --group, with clients that are other users.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

setpriv --reuid 61001 --regid 61001 --clear-groups true 2>/dev/null ||
    skip "only root can become another user"

# call_as GID. The build folder may be closed to other users, so they run a copy.
call_as() {
    cp -r "$ferry" "$BUILD"/lib/libferry.so* .
    chmod -R a+rX ferry libferry.so* && chmod 755 .
    printf aa | LD_LIBRARY_PATH=$PWD setpriv --reuid 61001 --regid "$1" --clear-groups \
        ./ferry call ./socket rle_encode --in - --out -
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
