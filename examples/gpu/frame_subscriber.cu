/* Runs a kernel on each of frame_publisher's frames. The GPU waits for them; the host never does.
 */
#include <err.h>
#include <errno.h>
#include <stdio.h>

#include <ferry/ferry.h>

#define TIMEOUT 10000000000 /* ten seconds */

static __global__ void report(const unsigned char *pixels, size_t size, int sequence)
{
    printf("frame %d ends with %d\n", sequence, pixels[size - 1]);
}

int main()
{
    ferry_sub *sub;
    ferry_frame *frame;
    void *pixels;
    int err = ferry_sub_open(&sub, "drawings", NULL, TIMEOUT);

    while (!err && !(err = ferry_sub_recv_cuda(sub, &frame, NULL, TIMEOUT)) &&
           !(err = ferry_cuda_pointer(ferry_frame_buf(frame), &pixels))) {
        report<<<1, 1>>>((unsigned char *)pixels, ferry_frame_size(frame),
                         (int)ferry_frame_describe(frame)->sequence);
        err = ferry_frame_release_cuda(frame, NULL);
    }
    if (err != -EPIPE)
        errx(1, "%s", ferry_error());
    if (cudaError_t error = cudaDeviceSynchronize())
        errx(1, "%s", cudaGetErrorString(error));
    ferry_sub_close(sub);
    return 0;
}
