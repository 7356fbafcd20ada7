/* Draws frames on the GPU, and sends each without waiting for its kernel. See frame_subscriber. */
#include <err.h>

#include <ferry/ferry.h>

#define TIMEOUT 10000000000 /* ten seconds */
#define WIDTH 1024
#define HEIGHT 768

static __global__ void draw(unsigned char *pixels, int shade)
{
    pixels[blockIdx.x * WIDTH + threadIdx.x] = shade;
}

int main()
{
    ferry_pub_opts opts = {};
    ferry_pub *pub;

    opts.device = "cuda:0";
    opts.wait_for = 1;
    if (ferry_pub_open(&pub, "drawings", &opts))
        errx(1, "%s", ferry_error());

    for (int shade = 10; shade <= 12; shade++) {
        ferry_frame *frame;
        void *pixels;

        if (ferry_pub_loan(pub, WIDTH * HEIGHT, &frame, TIMEOUT) ||
            ferry_cuda_pointer(ferry_frame_buf(frame), &pixels))
            errx(1, "%s", ferry_error());
        draw<<<HEIGHT, WIDTH>>>((unsigned char *)pixels, shade);
        if (ferry_pub_send_cuda(pub, frame, NULL))
            errx(1, "%s", ferry_error());
    }
    ferry_pub_close(pub);
    return 0;
}
