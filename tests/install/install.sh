#!/usr/bin/env bash
# An installed tree, moved elsewhere, as its users meet it.
# shellcheck source=../cli/harness.sh
source "$(dirname "$0")/../cli/harness.sh"

install_and_move() {
    "$CMAKE" --install "$BUILD" --prefix "$PWD/first" >/dev/null
    mv first moved
    prefix=$PWD/moved
    lib=$prefix/$LIBDIR
    export PKG_CONFIG_PATH=$lib/pkgconfig
    read -ra cflags < <(pkg-config --cflags ferry)
    read -ra libs < <(pkg-config --libs ferry)
}

spawns_a_worker() {
    exits 0 "$@"
    holds stdout $'0 100 255 became 255 155 0\n'
}

test_nothing_points_back_to_the_build() {
    install_and_move
    readelf -d "$prefix/bin/ferry" "$lib/libferry.so" "$lib"/ferry/* | grep PATH >paths
    cat "$lib"/pkgconfig/* "$lib"/cmake/ferry/* >>paths
    if grep -F -e "$BUILD" -e "$SOURCE/" -e "$PWD/first" paths; then
        die "these would break when the tree moves"
    fi
}

test_the_command_finds_its_worker_and_modules() {
    install_and_move
    ferry=$prefix/bin/ferry
    exits 0 "$ferry" call "$lib/ferry/example.so" echo --args spawned
    holds stdout spawned
    serve name example pages
    exits 0 "$ferry" call name echo --args served
    holds stdout served
    mentions "/proc/$server/maps" "$lib/ferry/example.so"
}

test_pkg_config_shared() {
    install_and_move
    "$CC" "${cflags[@]}" -o program "$SOURCE/examples/call_function.c" "${libs[@]}"
    LD_LIBRARY_PATH=$lib spawns_a_worker ./program
}

test_pkg_config_static() {
    install_and_move
    read -ra libs < <(pkg-config --static --libs ferry)
    "$CC" "${cflags[@]}" -o program "$SOURCE/examples/call_function.c" \
        "${libs[@]/#-lferry/-l:libferry.a}"
    FERRY_WORKER=$(pkg-config --variable=worker ferry) spawns_a_worker ./program
}

test_find_package() {
    install_and_move
    "$CMAKE" -S "$SOURCE/tests/install/user" -B user -G Ninja -DCMAKE_PREFIX_PATH="$prefix" >/dev/null
    exits 0 "$CMAKE" --build user
    spawns_a_worker user/with_shared
    FERRY_WORKER=$lib/ferry/ferry-worker spawns_a_worker user/with_static
    readelf -d user/with_static >needed
    lacks needed libferry
}

test_a_module_builds_as_c_or_cxx_and_links_nothing() {
    install_and_move
    cat >module.c <<'END'
#include <ferry/module.h>
FERRY_FUNCTION(seven, task) { return 7; }
END
    local compiler
    for compiler in "$CC -x c" "${CXX:-c++} -x c++"; do
        $compiler -shared -fPIC -fvisibility=hidden -Wl,-z,defs "${cflags[@]}" -o module.so module.c
        exits 0 "$prefix/bin/ferry" call ./module.so seven --json
        json_says stdout '.status == 7'
    done
}

test_each_header_stands_alone_in_c_and_cxx() {
    install_and_move
    local header strict=(-fsyntax-only -Wall -Wextra -Wpedantic -Werror "${cflags[@]}")
    for header in "$SOURCE"/include/ferry/*.h; do
        echo "#include <ferry/${header##*/}>" >alone
        "$CC" -x c -std=c11 "${strict[@]}" alone
        "${CXX:-c++}" -x c++ -std=c++11 "${strict[@]}" alone
    done
}

test_exports_are_the_declared_functions_all_versioned() {
    install_and_move
    # After preprocessing, each declaration starts with FERRY_API's attribute.
    echo '#include <ferry/ferry.h>' | "$CC" "${cflags[@]}" -E -P - | tr -d '\n' | tr ';' '\n' |
        sed -nE 's/.*visibility\("default"\)\)\)[^(]*\<(ferry_\w+)\(.*/\1/p' | sort >declared
    mentions declared '^ferry_call$'

    nm -D --defined-only "$lib/libferry.so" | awk '$2 != "A" { print $3 }' >exported
    lacks exported '^[^@]*$'
    sed 's/@@FERRY_.*//' exported | sort | diff declared -
}

test_the_static_library_keeps_to_its_prefix() {
    install_and_move
    nm -g --defined-only "$lib/libferry.a" | awk 'NF == 3 && $3 !~ /^ferry_/' >strays
    holds strays ''
}

run_tests
