/* A camera that never calls CUDA has a worker measure its frames on the GPU:
 *
 *     camera ./brightness.so
 */
#include <err.h>
#include <stdio.h>
#include <string.h>

#include <ferry/ferry.h>

#define PIXELS ((size_t)1920 * 1080)

int main(int argc, char **argv)
{
    ferry_worker *worker;
    ferry_queue *queue;
    ferry_pool *pool;
    double mean;
    ferry_ref ref = {.len = PIXELS, .access = FERRY_READ};
    ferry_request request = {.bufs = &ref, .nbufs = 1, .result = &mean, .result_cap = sizeof mean};
    ferry_reply reply;

    if (argc != 2)
        errx(2, "give the path of brightness.so");
    if (ferry_worker_spawn(&worker, NULL) || ferry_worker_load(worker, argv[1]) ||
        ferry_worker_find(worker, "brightness", &request.fn) || ferry_queue_open(&queue, worker) ||
        ferry_pool_open(&pool, NULL))
        errx(1, "%s", ferry_error());

    for (int frame = 1; frame <= 3; frame++) {
        if (ferry_pool_get(pool, PIXELS, &ref.buf))
            errx(1, "%s", ferry_error());
        memset(ferry_buf_data(ref.buf), 50 * frame, PIXELS);
        if (ferry_call(queue, &request, &reply, FERRY_FOREVER))
            errx(1, "%s", ferry_error());
        if (reply.status != 0)
            errx(1, "brightness returned %d", reply.status);
        printf("frame %d has a brightness of %g\n", frame, mean);
        ferry_buf_unref(ref.buf);
    }

    ferry_pool_close(pool);
    ferry_queue_close(queue);
    ferry_worker_close(worker);
    return 0;
}
