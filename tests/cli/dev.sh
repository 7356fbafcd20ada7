#!/usr/bin/env bash
# The parts of ./dev that a normal run never reaches.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

test_wrong_calls() {
    exits 2 "$SOURCE/dev"
    exits 2 "$SOURCE/dev" sail
    exits 2 "$SOURCE/dev" run one two
    mentions stderr '^Usage: '
}

test_without_apt_missing_packages_are_listed() {
    mkdir bin
    ln -s "$BASH" "$(command -v dirname)" "$(command -v realpath)" "$(command -v cmake)" bin
    exits 1 env PATH="$PWD/bin" "$SOURCE/dev" build
    mentions stderr 'please install .* ninja-build'
    lacks stderr cmake
}

# layers_say STATUS FILE INCLUDED checks a tree that has just that one include.
layers_say() {
    rm -rf tree
    mkdir -p tree/.ci tree/src/base "tree/$(dirname "$2")"
    cp "$SOURCE/.ci/layers" tree/.ci
    echo "#include $3" >"tree/$2"
    exits "$1" tree/.ci/layers
}

test_layers() {
    layers_say 0 src/chan/a.c '"base/error.h"'
    layers_say 0 src/chan/a.c '"chan/ring.h"'
    layers_say 0 src/base/a.c '<sys/mman.h>'
    layers_say 0 cli/a.c '<ferry/ferry.h>'
    layers_say 1 src/base/a.h '"chan/ring.h"'
    mentions stderr 'src/base/a.h:1: base/ includes chan/'
    layers_say 1 src/worker/a.c '"../stream/pub.h"'
    layers_say 1 src/worker/a.c '"../../cli/text.h"'
    layers_say 1 src/unknown/a.c '<stdio.h>'
    layers_say 1 cli/a.c '"../src/base/error.h"'
}

run_tests
