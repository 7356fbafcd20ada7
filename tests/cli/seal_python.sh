#!/usr/bin/env bash
# Sealed files, both ways with Python's `cryptography`. $PYTHON names the interpreter.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

python=${PYTHON:-python3}
"$python" -c 'import cryptography.cobblestone' 2>/dev/null ||
    skip "$python has no cryptography 50 or later"

# in_python Encryptor|Decryptor CONTEXT filters standard input, with the file `key`.
in_python() {
    "$python" -c '
import sys
from cryptography import cobblestone
key = bytes.fromhex(open("key").read())
cipher = getattr(cobblestone, f"Cobblestone{8 * len(key)}{sys.argv[1]}")(key, sys.argv[2].encode())
sys.stdout.buffer.write(cipher.update(sys.stdin.buffer.read()) + cipher.finalize())' "$@"
}

test_each_opens_the_others_files() {
    local digits size context
    for digits in 32 64; do
        "$ferry" keygen - | cut -c "1-$digits" >key
        context=
        for size in 0 1 16384 40000 4300000; do
            head -c $size /dev/urandom >plain
            "$ferry" seal --key key --context "$context" plain - | in_python Decryptor "$context" >back
            cmp back plain
            in_python Encryptor "$context" <plain | "$ferry" unseal --key key --context "$context" - - >back
            cmp back plain
            context+=$(printf 'é%.0s' {1..300})
        done
    done
}

run_tests
