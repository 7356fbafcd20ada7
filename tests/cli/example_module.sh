#!/usr/bin/env bash
# The shipped module, against other tools.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

test_count_agrees_with_wc_and_cksum_at_every_length() {
    printf ' one\ttwo  three\r\n\nfour\vfive\fsix seven\n' >text
    local len
    for len in $(seq 0 "$(wc -c <text)"); do
        head -c "$len" text >part
        exits 0 "$ferry" call "$example" count --in part
        holds stdout "$(count_of part)"$'\n'
    done
}

test_count_checksums_any_bytes() {
    exits 0 "$ferry" call "$example" count --in "$ferry"
    mentions stdout "cksum $(cksum <"$ferry" | cut -d' ' -f1)\$"
}

test_invert() {
    printf '\0\x64\xff' | "$ferry" call "$example" invert --in - --out out
    printf '\xff\x9b\0' | cmp - out
}

test_long_runs_are_split() {
    printf '%0511d' 0 | "$ferry" call "$example" rle_encode --in - --out out
    holds out $'\3770\3770\0010'
}

test_decoding_undoes_encoding() {
    local file
    for file in "$ferry" /dev/null; do
        "$ferry" call "$example" rle_encode --in "$file" --out - |
            "$ferry" call "$example" rle_decode --in - --out - | cmp - "$file"
    done
}

test_bad_input_is_explained() {
    printf odd | exits 1 "$ferry" call "$example" rle_decode --in -
    mentions stdout 'middle of a pair'
    local function
    for function in count invert rle_encode rle_decode; do
        exits 1 "$ferry" call "$example" "$function"
        mentions stdout 'needs a buffer'
    done
}

run_tests
