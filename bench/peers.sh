#!/bin/sh
# Fetches peers that are newer than the distribution's into BUILD_DIR/peers. They are optional, so a
# failed fetch is a note, not an error.
set -eu

ucx=${1:?usage: peers.sh BUILD_DIR}/peers/ucx

[ -e "$ucx/lib/libucp.so" ] && exit 0
if ! command -v micromamba >/dev/null; then
    echo "bench: using the system's UCX; with micromamba on PATH it would be UCX 1.22" >&2
    exit 0
fi
echo "bench: fetching UCX 1.22 from conda-forge into $ucx" >&2
micromamba create --quiet --yes --prefix "$(realpath -m "$ucx")" --override-channels \
    --channel conda-forge ucx=1.22 >&2 || echo "bench: that failed; using the system's UCX" >&2
