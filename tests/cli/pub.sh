#!/usr/bin/env bash
# ferry pub
# shellcheck source=streaming.sh
source "$(dirname "$0")/streaming.sh"

test_any_bytes_cross() {
    head -c 5000000 /dev/urandom >noise
    crosses noise
    crosses /dev/null
    printf YUV4 >short
    crosses short
    echo 'YUV4MPEG2 is a format' >text
    crosses text --format bytes
}

test_a_line_is_not_held_back() {
    local line
    for line in hi Y YUV4MPEG2; do
        publish_feed
        subscribe out
        echo "$line" >&3
        eventually grep -qx "$line" out
        exec 3>&-
        ends_with 0 "$subscriber"
        ends_with 0 "$publisher"
    done
}

test_y4m_crosses_with_its_parameters() {
    video 1 100 >plain
    crosses plain
    printf '%s\nFRAME Itp? Xa=b\n12345678FRAME\nFRAME\n78FRAME \nabcdefgh' "$header" >parameters
    crosses parameters
    echo "$header" >empty
    crosses empty
}

test_y4m_may_come_a_byte_at_a_time() {
    local text=$header$'\nFRAME Ip\n12345678FRAME\nabcdefgh' at
    publish_feed
    subscribe out
    subscribers_are 1
    for ((at = 0; at < ${#text}; at++)); do
        printf %s "${text:at:1}" >&3
        sleep 0.001
    done
    eventually grep -q abcdefgh out # with no need to see what follows
    holds out "$text"
}

test_y4m_becomes_image_frames() {
    publish_feed --live
    printf 'YUV4MPEG2 W2 H1 C422p10\nFRAME Ip\n12345678' >&3
    eventually stream_says '.frames == 1 and .frame_size == 8 + 3 and
        .layout == {kind: "image", format: "i422", width: 2, height: 1, bits: 10}'
}

# breaks_after_three TAIL MESSAGE
breaks_after_three() {
    video 1 3 >whole
    printf %s "$1" | cat whole - >broken
    publish broken
    exits 0 receive
    ends_with 1 "$publisher"
    mentions pub.log "$2"
    cmp whole stdout
}

test_a_bad_last_frame_is_an_error_after_the_whole_ones() {
    breaks_after_three $'FRAME\n12345' "cut off.* 3 whole frames and 5 of the next one's 8 bytes"
    breaks_after_three $'FRAME\n' 'cut off'
    breaks_after_three FRA 'cut off'
    breaks_after_three $'FLAME\n12345678' 'after 3 whole ones: it does not start with FRAME'
}

test_an_absurd_header_is_refused_without_waiting() {
    local tags
    for tags in 'W0 H2' 'W99999999 H99999999' 'W4 H2 Cplaid'; do
        echo "YUV4MPEG2 $tags" | exits 1 "$ferry" pub cam
        mentions stderr 'bad Y4M header: its'
    done
    exits 1 "$ferry" pub cam < <(printf 'YUV4MPEG2 ' && yes | tr -d '\n')
    mentions stderr 'too long'
    printf 'YUV4MPEG2 W4' | exits 1 "$ferry" pub cam
    mentions stderr 'ends in the middle'
    [[ ! -e $FERRY_DIR/cam ]]
}

test_raw_video() {
    head -c $((3 * 27)) /dev/urandom >raw
    crosses raw --format nv12 --size 5x3
    crosses raw --format rgb24 --size 3x3
    publish raw --format grey --size 5x2 --bits 16
    exits 0 receive
    ends_with 1 "$publisher"
    mentions pub.log '4 whole frames and 1 of'
    head -c 80 raw | cmp - stdout
}

test_it_waits_for_as_many_subscribers_as_asked() {
    video 1 50 >in
    publish in --wait-for 2
    subscribe first
    subscribers_are 1
    stream_says '.frames == 0'
    exits 0 receive
    ends_with 0 "$subscriber"
    cmp in first
    cmp in stdout
}

test_live_waits_for_nobody() {
    video 1 50 | exits 0 "$ferry" pub cam --live
}

test_a_timeout_names_who_holds_it_up() {
    echo hi | exits 1 "$ferry" pub cam --timeout 0.05
    mentions stderr subscriber
    publish_feed --timeout 1 --wait-for 0
    subscribe_paused --name dawdler
    subscribers_are 1
    head -c 20000000 /dev/zero >&3 || :
    ends_with 1 "$publisher"
    mentions pub.log dawdler
}

test_rate_is_never_exceeded() {
    local rate start
    video 0 20 >in
    for rate in 100 99.9 100000/1001; do
        start=${EPOCHREALTIME/./}
        crosses in --rate "$rate"
        ((${EPOCHREALTIME/./} - start >= 200000))
    done
}

# stops_on SIGNAL, once the stream satisfies FILTER.
stops_on() {
    eventually stream_says "$2"
    kill -"$1" "$publisher"
    ends_with $((128 + $(kill -l "$1"))) "$publisher"
    holds pub.log ''
    [[ ! -e $FERRY_DIR/cam ]]
}

test_a_signal_leaves_no_socket_whatever_it_waits_for() {
    local signal
    video 1 3 >in
    for signal in INT TERM; do
        publish_feed
        stops_on "$signal" '.frames == 0' # for input
        publish in
        stops_on "$signal" '.frames == 0' # for a subscriber
        publish in --live --rate 0.001
        stops_on "$signal" '.frames == 1' # for a frame's turn
        publish_feed --live
        head -c -3 in >&3
        stops_on "$signal" '.frames == 2' # for the rest of a frame
    done
    publish /dev/zero
    subscribe_paused
    stops_on TERM '.peers[0].holds_up'
}

test_a_taken_address_is_refused_before_any_input() {
    publish /dev/null
    subscribers_are 0
    mkfifo silent
    exits 1 "$ferry" pub cam <>silent
    mentions stderr cam
    exits 0 receive
}

test_other_failures() {
    exits 1 redirected '<&-' "$ferry" pub cam
    mentions stderr 'cannot read standard input'
    exits 1 "$ferry" pub cam --group absent_group
    mentions stderr absent_group
}

run_tests
