/* Prints a line for each image of the stream "frames", from publish_frames or `ferry pub`. */
#include <err.h>
#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include <ferry/ferry.h>

int main(void)
{
    ferry_sub *sub;
    ferry_frame *frame;
    int err;

    if (ferry_sub_open(&sub, "frames", NULL, FERRY_FOREVER)) /* waits for the publisher */
        errx(1, "%s", ferry_error());

    while ((err = ferry_sub_recv(sub, &frame, FERRY_FOREVER)) == 0) {
        const ferry_frame_info *info = ferry_frame_describe(frame);
        const ferry_image *image = &info->layout.image;
        const unsigned char *data = ferry_frame_data(frame); /* the publisher's memory, read-only */
        int64_t delay = ferry_now() - info->send_time;

        if (info->layout.kind != FERRY_IMAGE)
            errx(1, "frame %" PRIu64 " is not an image", info->sequence);
        printf("frame %" PRIu64 ": %ux%u %s, first byte %d, after %.1f us\n", info->sequence,
               image->width, image->height, ferry_format_name(image->format),
               data[image->planes[0].offset], delay / 1e3);
        ferry_frame_release(frame); /* until now it could not change */
    }
    if (err != -EPIPE) /* which means that the publisher closed, and nothing is left */
        errx(1, "%s", ferry_error());

    ferry_sub_close(sub);
    return 0;
}
