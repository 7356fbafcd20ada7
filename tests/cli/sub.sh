#!/usr/bin/env bash
# ferry sub
# shellcheck source=streaming.sh
source "$(dirname "$0")/streaming.sh"

mebibyte=$((1 << 20))

# big_frames COUNT prints raw frames that no pipe has room for two of, each filled with its number.
big_frames() {
    local number
    for ((number = 1; number <= $1; number++)); do
        head -c $mebibyte /dev/zero | tr '\0' "\\$(printf %o $number)"
    done
}

test_a_late_subscriber_gets_a_valid_y4m() {
    publish_feed --live
    video 1 5 >&3
    eventually stream_says '.frames == 5'
    subscribe out
    subscribers_are 1
    frames 6 9 >&3
    exec 3>&-
    ends_with 0 "$subscriber"
    video 6 9 | cmp - out
}

test_count() {
    video 1 1000 >in
    publish in
    exits 0 receive --count 3
    video 1 3 | cmp - stdout
    ends_with 0 "$publisher"
}

test_a_publisher_that_dies_is_a_failure_after_all_its_frames() {
    publish_feed
    subscribe out
    subscribers_are 1
    kill -STOP "$subscriber"
    video 1 5 >&3
    printf 'FRAME\nhalf' >&3
    eventually stream_says '.frames == 5'
    kill -KILL "$publisher"
    ends_with 137 "$publisher"
    kill -CONT "$subscriber"
    ends_with 1 "$subscriber"
    mentions out.log 'died'
    video 1 5 | cmp - out
}

test_follow_gives_one_y4m_across_restarts() {
    subscribe out --follow --count 9
    video 1 3 | exits 0 "$ferry" pub cam
    publish_feed
    header='YUV4MPEG2 Cmono H2 W4 F50:1' video 4 6 >&3
    eventually grep -q 00000006 out
    kill -KILL "$publisher"
    ends_with 137 "$publisher"
    video 7 9 | exits 0 "$ferry" pub cam
    ends_with 0 "$subscriber"
    video 1 9 | cmp - out
}

# cannot_follow FIRST SECOND MESSAGE
cannot_follow() {
    subscribe out --follow
    exits 0 "$ferry" pub cam <"$1"
    exits 0 "$ferry" pub cam <"$2"
    ends_with 1 "$subscriber"
    mentions out.log "$3"
    cmp "$1" out
}

test_follow_refuses_what_one_file_cannot_hold() {
    video 1 3 >wide
    header='YUV4MPEG2 W2 H4 Cmono' video 4 6 >tall
    echo hi >text
    cannot_follow wide tall 'changed from 4x2 grey to 2x4 grey'
    cannot_follow wide text 'changed from 4x2 grey to bytes'
    cannot_follow text wide 'sends Y4M'
}

test_a_paused_latest_viewer_holds_nothing_and_resumes_at_the_newest() {
    publish_feed --format grey --size 1024x1024
    subscribe_paused --latest
    big_frames 1 >&3
    eventually stream_says '.peers[0].received == 1'
    big_frames 20 >&3
    eventually stream_says '.frames == 21 and (.peers[0] | .latest and .received == 1 and .held == 0)'
    exec 3>&-
    ends_with 0 "$publisher"
    [[ $(tr -s '\1-\24' <&4) == $'\1\24' ]]
    ends_with 0 "$subscriber"
    holds viewer.log ''
}

test_a_slow_subscriber_of_a_live_stream_keeps_its_depth_and_counts_its_drops() {
    publish_feed --live
    subscribe out --depth 4
    subscribers_are 1
    kill -STOP "$subscriber"
    eventually grep -q stopped "/proc/$subscriber/status"
    video 1 30 >&3
    exec 3>&-
    ends_with 0 "$publisher"
    kill -CONT "$subscriber"
    ends_with 0 "$subscriber"
    video 27 30 | cmp - out
    mentions out.log 'frames dropped: 26$'
}

# as_y4m FORMAT WIDTH HEIGHT BITS RAW TAG PLANES, the last of which and RAW being for printf %b.
as_y4m() {
    printf %b "$5" | "$padded" cam "${@:1:4}" &
    exits 0 receive --y4m
    ends_with 0 $!
    printf 'YUV4MPEG2 W%d H%d F30:1 Ip A1:1 C%s\nFRAME\n%b' "$2" "$3" "$6" "$7" | cmp - stdout
}

test_y4m_is_made_of_any_yuv_or_grey_image() {
    as_y4m nv12 3 3 8 yyyYYYyyyaAbBcCdD 420jpeg yyyYYYyyyabcdABCD
    as_y4m nv12 3 1 16 y1y2y3a1A2b3B4 420p16 y1y2y3a1b3A2B4
    as_y4m i444a 1 2 8 yYuUvVaA 444alpha yYuUvVaA
    as_y4m grey 2 1 4 '\x01\x0f' mono '\x10\xf0'
    as_y4m grey 1 1 14 '\xff\x3f' mono16 '\xfc\xff'
}

test_a_made_header_has_the_rate_that_was_given() {
    printf ab >raw
    publish raw --format grey --size 2x1 --rate 29.97
    exits 0 receive --y4m
    ends_with 0 "$publisher"
    holds stdout $'YUV4MPEG2 W2 H1 F2997:100 Ip A1:1 Cmono\nFRAME\nab'
    publish raw --format grey --size 2x1 --rate 29.97
    exits 0 receive --y4m --rate 60000/1001
    mentions stdout ' F60000:1001 '
}

test_y4m_refuses_other_frames() {
    printf abc >raw
    publish raw --format rgb --size 1x1
    exits 1 receive --y4m
    ends_with 0 "$publisher"
    mentions stderr 'cannot hold .* 1x1 rgb'
    publish raw
    exits 1 receive --y4m
    mentions stderr 'cannot hold .* bytes'
    holds stdout ''
}

test_timeout_says_what_is_missing() {
    exits 1 "$ferry" sub cam --timeout 0.05
    mentions stderr 'no publisher at cam'
    publish_feed
    subscribers_are 0
    exits 1 "$ferry" sub cam --timeout 0.6
    mentions stderr 'no frame from cam'
}

test_it_ends_quietly_when_its_reader_leaves() {
    publish /dev/zero
    "$ferry" sub cam 2>stderr | head -c 10 >out
    "$ferry" sub cam --latest 2>>stderr | head -c 10 >out
    "$ferry" sub absent 2>>stderr | true
    holds stderr ''
}

test_a_full_output_is_a_failure() {
    publish /dev/zero
    exits 1 redirected '>/dev/full' "$ferry" sub cam
    mentions stderr 'cannot write standard output: No space'
}

test_a_recording_that_is_stopped_holds_whole_frames() {
    publish /dev/zero --format grey --size 4096x4096 --rate 50
    subscribe out --depth 1
    eventually test -s out
    kill -TERM "$subscriber"
    ends_with 143 "$subscriber"
    (($(stat -c %s out) % (16 * mebibyte) == 0))
}

test_a_terminal_gets_harmless_text_and_no_binary() {
    echo "hi${escape}[2J" >text
    publish text
    exits 0 on_terminal "$ferry" sub cam
    ends_with 0 "$publisher"
    holds stdout $'hi\\x1b[2J\r\n'

    local input
    video 1 3 >in
    for input in in /dev/zero; do
        publish "$input"
        exits 1 on_terminal "$ferry" sub cam
        mentions stdout '^ferry: .* is a terminal'
        [[ $input != in ]] || ends_with 0 "$publisher"
    done
}

run_tests
