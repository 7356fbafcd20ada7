#!/usr/bin/env bash
# Y4M as FFmpeg writes and reads it.
# shellcheck source=streaming.sh
source "$(dirname "$0")/streaming.sh"

command -v ffmpeg >/dev/null || skip "ffmpeg is not installed"

# film SIZE PIXEL_FORMAT... makes three frames in each, as PIXEL_FORMAT.y4m.
film() {
    local format outputs=()
    for format in "${@:2}"; do
        outputs+=(-frames:v 3 -pix_fmt "$format" -strict -1 "$format.y4m")
    done
    ffmpeg -v error -y -f lavfi -i "testsrc=size=$1" "${outputs[@]}"
}

# decode prints the frames of the Y4M on standard input as raw video, and lets no fault pass.
decode() {
    ffmpeg -v error -xerror -f yuv4mpegpipe -i - -f rawvideo "$@" -
}

test_every_pixel_format_crosses_at_even_and_odd_sizes() {
    local size format
    local formats=(gray gray{9,10,12,16}le yuv{411,420,422,444}p yuvj420p yuva444p
        yuv{420,422,444}p{9,10,12,14,16}le)
    for size in 32x18 33x17; do
        film "$size" "${formats[@]}"
        for format in "${formats[@]}"; do
            crosses "$format.y4m"
        done
    done
}

test_chroma_sitings_and_interlacing_cross() {
    local file
    ffmpeg -v error -f lavfi -i testsrc=size=32x18:rate=30000/1001:duration=0.1 \
        -pix_fmt yuv420p -chroma_sample_location left mpeg2.y4m \
        -pix_fmt yuv420p -chroma_sample_location topleft -vf setfield=tff,setsar=4/3 paldv.y4m
    for file in mpeg2 paldv; do
        mentions $file.y4m "C420$file"
        crosses $file.y4m
    done
}

test_full_hd_goes_from_ffmpeg_to_ffmpeg_through_pipes() {
    local source=(ffmpeg -v error -f lavfi -i testsrc2=size=1920x1080 -frames:v 20 -pix_fmt yuv420p)
    "${source[@]}" -f yuv4mpegpipe - | "$ferry" pub cam &
    receive | decode | cksum >got
    ends_with 0 $!
    "${source[@]}" -f rawvideo - | cksum | cmp - got
}

test_padded_nv12_plays_as_ffmpeg_would_convert_it() {
    film 34x18 yuv420p
    decode -pix_fmt nv12 <yuv420p.y4m | "$padded" cam nv12 34 18 8 &
    receive --y4m | decode >got
    decode <yuv420p.y4m | cmp - got
}

# FFmpeg 5.1 cannot read back what it writes at this size.
test_clipped_chroma_is_made_playable() {
    film 33x17 yuv420p10le
    publish yuv420p10le.y4m
    receive --y4m | decode >got
    (($(stat -c %s got) == 3 * 2 * (33 * 17 + 2 * 17 * 9)))
    ends_with 0 "$publisher"

    publish yuv420p10le.y4m
    receive --y4m >whole.y4m
    ends_with 0 "$publisher"
    crosses whole.y4m
}

test_a_cut_off_file_plays_up_to_its_last_whole_frame() {
    film 32x18 yuv422p
    head -c -100 yuv422p.y4m >cut.y4m
    publish cut.y4m
    receive | decode >got
    ends_with 1 "$publisher"
    mentions pub.log 'cut off'
    decode -frames:v 2 <yuv422p.y4m | cmp - got
}

run_tests
