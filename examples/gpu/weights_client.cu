/* Runs a kernel on the weights that weights_server keeps, without loading or copying them. */
#include <err.h>
#include <stdio.h>

#include <ferry/ferry.h>

#define TIMEOUT 10000000000 /* ten seconds */

static __global__ void add_up(const float *weights, size_t count)
{
    float sum = 0;

    for (size_t i = 0; i < count; i++)
        sum += weights[i];
    printf("the weights add up to %g\n", sum);
}

int main()
{
    ferry_worker *server;
    ferry_queue *queue;
    ferry_request request = {};
    ferry_reply reply;
    void *weights;

    if (ferry_worker_connect(&server, "model", NULL, TIMEOUT) ||
        ferry_worker_find(server, "weights", &request.fn) || ferry_queue_open(&queue, server) ||
        ferry_call(queue, &request, &reply, TIMEOUT))
        errx(1, "%s", ferry_error());
    if (reply.nbufs != 1)
        errx(1, "the server returned %d", reply.status);
    ferry_queue_close(queue);
    ferry_worker_close(server); /* the weights stay, even if the server dies */

    if (ferry_cuda_pointer(reply.bufs[0], &weights))
        errx(1, "%s", ferry_error());
    add_up<<<1, 1>>>((float *)weights, ferry_buf_size(reply.bufs[0]) / sizeof(float));
    if (cudaError_t error = cudaDeviceSynchronize())
        errx(1, "%s", cudaGetErrorString(error));
    ferry_buf_unref(reply.bufs[0]);
    return 0;
}
