#!/bin/sh
# Fetches peers that are newer than the distribution's into BUILD_DIR/peers. They are optional, so a
# failed fetch is a note, not an error.
set -eu

peers=${1:?usage: peers.sh BUILD_DIR}/peers

# fetch PACKAGE VERSION LIBRARY
fetch() {
    [ -e "$peers/$1/lib/$3" ] && return
    if ! command -v micromamba >/dev/null; then
        echo "bench: using only the system's $1; with micromamba on PATH there would be $2" >&2
        return
    fi
    echo "bench: fetching $1 $2 from conda-forge into $peers/$1" >&2
    micromamba create --quiet --yes --prefix "$(realpath -m "$peers/$1")" --override-channels \
        --channel conda-forge "$1=$2" >&2 || echo "bench: that failed; using the system's $1" >&2
}

fetch ucx 1.22 libucp.so
fetch openssl 4 libcrypto.so
