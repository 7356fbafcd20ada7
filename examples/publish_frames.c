/* Publishes ten grey images, each brighter than the last, as the stream "frames". To see them, run
 * subscribe_frames or `ferry sub --y4m frames | ffplay -`, before or after this. */
#include <err.h>
#include <string.h>
#include <unistd.h>

#include <ferry/ferry.h>

int main(void)
{
    ferry_pub_opts opts = {.wait_for = 1}; /* so that the first subscriber misses nothing */
    ferry_pub *pub;
    ferry_layout layout;
    size_t size;

    if (ferry_layout_image(&layout, &size, FERRY_GREY, 640, 480, 8) ||
        ferry_pub_open(&pub, "frames", &opts))
        errx(1, "%s", ferry_error());

    for (int i = 0; i < 10; i++) {
        ferry_frame *frame;

        /* A loan is the memory that subscribers will read: fill it in place. */
        if (ferry_pub_loan(pub, size, &frame, FERRY_FOREVER))
            errx(1, "%s", ferry_error());
        memset(ferry_frame_data(frame), 25 * i, size);
        ferry_frame_describe(frame)->layout = layout;
        if (ferry_pub_send(pub, frame))
            errx(1, "%s", ferry_error());
        usleep(1000000 / 30);
    }

    ferry_pub_close(pub); /* subscribers still receive all that was sent */
    return 0;
}
