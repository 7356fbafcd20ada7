/* How long a frame on the GPU takes to reach a subscriber that has a stream. In the mode "busy" the
 * publisher's stream has work left, so both ends must queue their part of the hand-over. */
#include "with_gpu.h"

#include "../stats.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>

enum {
    FRAMES = 200
};

static cudaStream_t stream;
static ferry_pub *pub;
static ferry_sub *sub;
static struct {
    _Atomic int64_t received_at;
    _Atomic bool waiting;
} * far_end;

static void open_stream(void)
{
    char address[32];
    ferry_buf *shared;

    run_in_child(require_gpu);
    must(ferry_buf_new(&shared, sizeof *far_end, NULL));
    far_end = ferry_buf_data(shared);
    snprintf(address, sizeof address, "bench-%d", getpid());
    fork_far_end();
    stream = gpu_open();
    if (player.is_far)
        must(ferry_sub_open(&sub, address, NULL, FERRY_FOREVER));
    else
        must(ferry_pub_open(&pub, address, &(ferry_pub_opts){.device = "cuda:0", .wait_for = 1}));
}

static double send_frames(void)
{
    double delays[FRAMES];

    for (int i = 0; i < FRAMES; i++) {
        ferry_frame *frame;

        must(ferry_pub_loan(pub, player.size, &frame, FERRY_FOREVER));
        while (!atomic_exchange(&far_end->waiting, false))
            ;
        if (in_mode("busy"))
            launch_delay(stream);
        int64_t start = now_ns();
        must(ferry_pub_send_cuda(pub, frame, stream));
        while (far_end->received_at < start)
            ;
        delays[i] = (double)(far_end->received_at - start);
    }
    return quantile(delays, FRAMES, 0.5);
}

static void receive_frames(uint64_t rounds)
{
    for (uint64_t i = 0; i < rounds * FRAMES; i++) {
        ferry_frame *frame;
        int err;

        far_end->waiting = true;
        do
            err = ferry_sub_recv_cuda(sub, &frame, stream, 0);
        while (err == -ETIMEDOUT);
        must(err);
        pointer_of(ferry_frame_buf(frame));
        far_end->received_at = now_ns();
        expect(ferry_frame_size(frame), player.size, "a frame's size");
        must_cuda(cudaStreamSynchronize(stream));
        ferry_frame_release(frame);
    }
}

static void close_stream(void)
{
    ferry_sub_close(sub);
    ferry_pub_close(pub);
}

const struct play plays[] = {
    {"latency", open_stream, .sample = send_frames, .far = receive_frames, .close = close_stream},
    {0},
};
