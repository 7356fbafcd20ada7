/* Spawns a worker and has it invert some pixels in place, with the module that ships with ferry. */
#include <err.h>
#include <stdio.h>

#include <ferry/ferry.h>

int main(void)
{
    ferry_worker *worker;
    ferry_queue *queue;
    ferry_fn invert;
    ferry_buf *image;

    if (ferry_worker_spawn(&worker, NULL) || ferry_worker_load(worker, "example") ||
        ferry_worker_find(worker, "invert", &invert) || ferry_queue_open(&queue, worker) ||
        ferry_buf_new(&image, 3, NULL))
        errx(1, "%s", ferry_error());

    unsigned char *pixels = ferry_buf_data(image);
    pixels[0] = 0;
    pixels[1] = 100;
    pixels[2] = 255;

    ferry_ref ref = {.buf = image, .len = 3, .access = FERRY_READ | FERRY_WRITE};
    ferry_request request = {.fn = invert, .bufs = &ref, .nbufs = 1};
    ferry_reply reply;

    if (ferry_call(queue, &request, &reply, FERRY_FOREVER))
        errx(1, "%s", ferry_error());
    if (reply.status != 0) /* the function's own return value */
        errx(1, "invert returned %d", reply.status);
    printf("0 100 255 became %d %d %d\n", pixels[0], pixels[1], pixels[2]);

    ferry_buf_unref(image);
    ferry_queue_close(queue);
    ferry_worker_close(worker);
    return 0;
}
