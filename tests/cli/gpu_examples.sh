#!/usr/bin/env bash
# The GPU examples do what they say.
# shellcheck source=harness.sh
source "$(dirname "$0")/harness.sh"

examples=$BUILD/examples/gpu
if ! "$ferry" info | grep -q ' cuda:0 '; then
    echo "there is no GPU"
    exit 77
fi

test_camera() {
    exits 0 "$examples/camera" "$examples/brightness.so"
    mentions stdout '^frame 1 has a brightness of 50$'
    mentions stdout '^frame 3 has a brightness of 150$'
}

test_frames() {
    "$examples/frame_publisher" &
    exits 0 "$examples/frame_subscriber"
    wait $!
    holds stdout $'frame 0 ends with 10\nframe 1 ends with 11\nframe 2 ends with 12\n'
}

test_the_command_subscribes_to_gpu_frames() {
    "$examples/frame_publisher" &
    exits 0 "$ferry" sub drawings
    wait $!
    for shade in '\012' '\013' '\014'; do
        head -c $((1024 * 768)) /dev/zero | tr '\0' "$shade"
    done | cmp - stdout
}

test_weights() {
    "$examples/weights_server" &
    for _ in 1 2; do
        exits 0 "$examples/weights_client"
        holds stdout $'the weights add up to 8\n'
    done
    exits 0 "$ferry" call model weights --out weights
    [[ $(od -An -f weights | xargs) == '0.5 1.5 2.5 3.5' ]] || die "the weights are wrong"
    kill $!
}

test_resident() {
    exits 0 "$examples/resident"
    holds stdout $'the kernel\'s total is 5050\n'
}

run_tests
