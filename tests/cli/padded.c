/* padded ADDRESS FORMAT WIDTH HEIGHT BITS publishes raw video from standard input as a camera
 * might: with gaps before its planes and after its rows. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <ferry/ferry.h>

#define GAP 22

static ferry_format format_named(const char *name)
{
    for (ferry_format format = FERRY_GREY; ferry_format_name(format); format++) {
        if (!strcmp(name, ferry_format_name(format)))
            return format;
    }
    errx(2, "unknown format %s", name);
}

/* Returns the size of a frame. */
static size_t add_gaps(ferry_image *image)
{
    size_t size = GAP, rows, row_bytes;

    for (size_t i = 0; ferry_image_plane(image, i, &rows, &row_bytes); i++) {
        image->planes[i] = (ferry_plane){.offset = size, .stride = row_bytes + GAP};
        size += rows * image->planes[i].stride + GAP;
    }
    return size;
}

static bool read_image(const ferry_image *image, char *data)
{
    size_t rows, row_bytes;

    for (size_t i = 0; ferry_image_plane(image, i, &rows, &row_bytes); i++) {
        for (size_t row = 0; row < rows; row++) {
            char *to = data + image->planes[i].offset + row * image->planes[i].stride;

            if (fread(to, row_bytes, 1, stdin) != 1)
                return false;
        }
    }
    return true;
}

int main(int argc, char **argv)
{
    ferry_layout layout;
    ferry_pub *pub;
    ferry_frame *frame;
    size_t size;

    if (argc != 6)
        errx(2, "expected ADDRESS FORMAT WIDTH HEIGHT BITS");
    if (ferry_layout_image(&layout, &size, format_named(argv[2]), strtoul(argv[3], NULL, 10),
                           strtoul(argv[4], NULL, 10), strtoul(argv[5], NULL, 10)) ||
        ferry_pub_open(&pub, argv[1], &(ferry_pub_opts){.wait_for = 1}))
        errx(1, "%s", ferry_error());
    size = add_gaps(&layout.image);

    while (ferry_pub_loan(pub, size, &frame, FERRY_FOREVER) == 0) {
        /* Spaces, which a Y4M writer must not take for a frame's parameters. */
        if (!read_image(&layout.image, memset(ferry_frame_data(frame), ' ', size))) {
            ferry_pub_close(pub);
            return 0;
        }
        ferry_frame_describe(frame)->layout = layout;
        if (ferry_pub_send(pub, frame))
            break;
    }
    errx(1, "%s", ferry_error());
}
