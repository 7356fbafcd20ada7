/* Frames on a GPU, and in stream order. The publisher is a child, and the subscriber is the case.
 */
#include "gpu.h"

#define SIZE (2 * MIB)
#define SLOW (50 * MILLISECOND)

enum {
    JOINED = 1,
    SENT
};

typedef struct {
    const char *device;
    int frames;
    int64_t delay_ns; /* before each is filled */
    enum {
        CLOSES,
        HANGS,
        FAULTS
    } end;
    bool latest;
} plan;

static void send_frame(ferry_pub *pub, const plan *p, int number, cudaStream_t stream)
{
    ferry_frame *frame = NULL;

    assert_ok(ferry_pub_loan(pub, SIZE, &frame, PATIENCE));
    void *pixels = pointer_of(ferry_frame_buf(frame));
    assert_cuda(queue_delay(p->delay_ns, stream));
    assert_cuda(queue_fill(p->end == FAULTS ? NULL : pixels, SIZE, number + 1, stream));
    assert_ok(ferry_pub_send_cuda(pub, frame, stream));
}

/* The pool is small, so a frame that was released too early would be overwritten. */
static void publish(void *arg)
{
    const plan *p = arg;
    cudaStream_t stream = new_stream();
    ferry_pub *pub = NULL;

    assert_ok(
        ferry_pub_open(&pub, "frames", &(ferry_pub_opts){.device = p->device, .limit = 4 * SIZE}));
    milestone_await(JOINED);
    for (int i = 0; i < p->frames; i++)
        send_frame(pub, p, i, stream);
    milestone_reach(SENT);
    if (p->end != CLOSES)
        hang();
    ferry_pub_close(pub);
    _exit(EXIT_SUCCESS); /* at once: closing must have waited for the last frames */
}

typedef struct {
    pid_t publisher;
    ferry_sub *sub;
    cudaStream_t stream;
    ferry_buf *wrong; /* bytes that kernels found to be */
} viewer;

static viewer viewer_open(plan p)
{
    viewer v = {.publisher = child_start(publish, &p)};

    v.stream = new_stream();
    assert_ok(ferry_buf_new(&v.wrong, sizeof(unsigned), ON_GPU));
    assert_ok(ferry_sub_open(&v.sub, "frames", &(ferry_sub_opts){.latest = p.latest}, PATIENCE));
    milestone_reach(JOINED);
    return v;
}

static void viewer_close(viewer v)
{
    assert_cuda(cudaStreamSynchronize(v.stream));
    assert_all(v.wrong, 0);
    ferry_buf_unref(v.wrong);
    ferry_sub_close(v.sub);
    assert_eventually(count_mappings() == 0);
}

static void check_in_stream_order(plan p)
{
    viewer v = viewer_open(p);
    ferry_frame *frame = NULL;
    int unfinished = 0;

    for (int i = 0; i < p.frames; i++) {
        assert_ok(ferry_sub_recv_cuda(v.sub, &frame, v.stream, PATIENCE));
        unfinished += ferry_frame_wait(frame, 0) == -ETIMEDOUT;
        assert_cuda(queue_delay(p.delay_ns, v.stream));
        assert_cuda(queue_check(pointer_of(ferry_frame_buf(frame)), SIZE, (i + 1) & 255,
                                pointer_of(v.wrong), v.stream));
        assert_ok(ferry_frame_release_cuda(frame, v.stream));
    }
    assert_true(unfinished > 0);
    assert_error(ferry_sub_recv_cuda(v.sub, &frame, v.stream, PATIENCE), -EPIPE, "closed");
    child_join(v.publisher);
    viewer_close(v);
}

GPU_TEST(frames_between_slow_kernels_are_right_with_no_host_waiting)
{
    check_in_stream_order((plan){"cuda:0", 200, SLOW, .end = CLOSES});
}

GPU_TEST(so_are_frames_between_quick_kernels)
{
    check_in_stream_order((plan){"cuda:0", 3000, 50 * MICROSECOND, .end = CLOSES});
}

GPU_TEST(so_are_frames_on_the_host)
{
    check_in_stream_order((plan){"host", 10, SLOW, .end = CLOSES});
}

GPU_TEST(so_are_those_that_a_lossy_subscriber_gets)
{
    viewer v = viewer_open((plan){"cuda:0", 1000, 50 * MICROSECOND, CLOSES, .latest = true});
    uint64_t last = 0;

    for (ferry_frame *frame; ferry_sub_recv_cuda(v.sub, &frame, v.stream, PATIENCE) == 0;) {
        last = ferry_frame_describe(frame)->sequence;
        assert_cuda(queue_check(pointer_of(ferry_frame_buf(frame)), SIZE, (last + 1) & 255,
                                pointer_of(v.wrong), v.stream));
        assert_cuda(cudaStreamSynchronize(v.stream));
        ferry_frame_release(frame);
        sleep_for(MILLISECOND);
    }
    assert_int_equal(last, 999);
    child_join(v.publisher);
    viewer_close(v);
}

/* By each way to wait in turn. */
static ferry_frame *receive_finished(ferry_sub *sub, int way)
{
    ferry_frame *frame = NULL;
    int err, fd = -1;

    assert_ok(ferry_sub_fd(sub, &fd));
    while ((err = ferry_sub_recv(sub, &frame, way == 0 ? PATIENCE : 0)) == -ETIMEDOUT && way) {
        if (way == 1)
            assert_ok(ferry_sub_wait_any(&sub, 1, &(size_t){0}, PATIENCE));
        else if (ferry_sub_arm(sub) == 0)
            assert_true(fd_readable(fd, PATIENCE));
    }
    assert_ok(err);
    return frame;
}

GPU_TEST(a_subscriber_with_no_stream_gets_only_finished_frames)
{
    viewer v = viewer_open((plan){"cuda:0", 9, SLOW, .end = CLOSES});

    for (int i = 0; i < 9; i++) {
        ferry_frame *frame = receive_finished(v.sub, i % 3);

        assert_all(ferry_frame_buf(frame), i + 1);
        assert_false(describe_buf(ferry_frame_buf(frame)).writable);
        assert_ok(ferry_frame_wait(frame, 0));
        ferry_frame_release(frame);
    }
    child_join(v.publisher);
    viewer_close(v);
}

GPU_TEST(a_read_waits_for_a_frame_that_was_received_unfinished)
{
    viewer v = viewer_open((plan){"cuda:0", 1, 10 * SLOW, .end = CLOSES});
    ferry_frame *frame = NULL;

    assert_ok(ferry_sub_recv_cuda(v.sub, &frame, v.stream, PATIENCE));
    assert_all(ferry_frame_buf(frame), 1);
    ferry_frame_release(frame);
    child_join(v.publisher);
    viewer_close(v);
}

GPU_TEST(a_killed_publisher_frees_the_stream_and_its_frames_are_bad)
{
    viewer v = viewer_open((plan){"cuda:0", 2, 5 * SECOND, .end = HANGS});
    ferry_frame *frame = NULL, *second = NULL;
    ferry_sub_info info;

    assert_ok(ferry_sub_recv_cuda(v.sub, &frame, v.stream, PATIENCE));
    milestone_await(SENT);
    assert_error(ferry_sub_recv(v.sub, &second, BRIEFLY), -ETIMEDOUT, "");
    ferry_sub_interrupt(v.sub);
    assert_error(ferry_sub_recv(v.sub, &second, PATIENCE), -EINTR, "");
    assert_int_equal(cudaStreamQuery(v.stream), cudaErrorNotReady);

    assert_sys(kill(v.publisher, SIGKILL));
    assert_cuda(cudaDeviceSynchronize());
    child_join_signalled(v.publisher, SIGKILL);
    assert_error(ferry_frame_wait(frame, 0), -ECONNRESET, "bad");
    assert_error(ferry_buf_read(ferry_frame_buf(frame), 0, &(char){0}, 1), -EIO, "bad");
    assert_error(ferry_sub_recv(v.sub, &second, PATIENCE), -ECONNRESET, "died");
    ferry_sub_describe(v.sub, &info);
    assert_int_equal(info.dropped, 1);
    ferry_frame_release(frame);
    viewer_close(v);
}

GPU_TEST(so_does_a_publisher_whose_kernel_faults)
{
    viewer v = viewer_open((plan){"cuda:0", 2, SECOND, .end = FAULTS});
    ferry_frame *frame = NULL, *second = NULL;

    assert_ok(ferry_sub_recv_cuda(v.sub, &frame, v.stream, PATIENCE));
    assert_cuda(cudaStreamSynchronize(v.stream));
    assert_error(ferry_frame_wait(frame, 0), -EIO, "faulted");
    assert_error(ferry_sub_recv(v.sub, &second, PATIENCE), -EIO, "faulted");
    ferry_frame_release(frame);
    child_kill(v.publisher);
    viewer_close(v);
}

GPU_TEST(a_plain_send_waits_for_held_work)
{
    cudaStream_t stream = new_stream();
    ferry_pub *pub = NULL;
    ferry_sub *sub = NULL;
    ferry_frame *frame = NULL;

    assert_ok(ferry_pub_open(&pub, "frames", &(ferry_pub_opts){.device = "cuda:0"}));
    assert_ok(ferry_sub_open(&sub, "frames", NULL, PATIENCE));
    assert_ok(ferry_pub_loan(pub, SIZE, &frame, PATIENCE));
    assert_null(ferry_frame_data(frame));
    assert_cuda(queue_delay(SLOW, stream));
    assert_cuda(queue_fill(pointer_of(ferry_frame_buf(frame)), SIZE, 7, stream));
    assert_ok(ferry_cuda_hold(ferry_frame_buf(frame), FERRY_WRITE, stream));
    assert_ok(ferry_pub_send(pub, frame));
    assert_cuda(cudaStreamQuery(stream));

    assert_ok(ferry_sub_recv(sub, &frame, 0));
    assert_all(ferry_frame_buf(frame), 7);
    ferry_frame_release(frame);
    ferry_sub_close(sub);
    ferry_pub_close(pub);
}

GPU_TEST(a_publisher_that_runs_ahead_of_its_gpu_waits_at_its_limit)
{
    cudaStream_t stream = new_stream();
    ferry_pub *pub = NULL;
    ferry_frame *frame = NULL;

    assert_ok(ferry_pub_open(&pub, "frames", &(ferry_pub_opts){.device = "cuda:0", .limit = SIZE}));
    send_frame(pub, &(plan){.delay_ns = SECOND}, 0, stream);
    assert_error(ferry_pub_loan(pub, SIZE, &frame, 0), -ETIMEDOUT, "GPU");
    assert_ok(ferry_pub_loan(pub, SIZE, &frame, PATIENCE));
    assert_all(ferry_frame_buf(frame), 1);
    assert_error(ferry_pub_loan(pub, SIZE, &frame, PATIENCE), -ENOBUFS, "limit");
    ferry_pub_close(pub);
    assert_eventually(count_mappings() == 0);
}

GPU_TEST(an_adopted_buffer_that_is_copied_is_sent_as_the_stream_leaves_it)
{
    const char *devices[] = {"cuda:0", "host"};
    cudaStream_t stream = new_stream();
    ferry_buf *buf = NULL;
    void *own = NULL;

    assert_cuda(cudaMalloc(&own, SIZE));
    assert_ok(ferry_buf_wrap(&buf, own, SIZE, ON_GPU));
    for (int i = 0; i < (int)COUNT_OF(devices); i++) {
        ferry_pub *pub = NULL;
        ferry_sub *sub = NULL;
        ferry_frame *frame = NULL;

        assert_ok(ferry_pub_open(&pub, "frames", &(ferry_pub_opts){.device = devices[i]}));
        assert_ok(ferry_sub_open(&sub, "frames", NULL, PATIENCE));
        assert_cuda(queue_delay(4 * SLOW, stream));
        assert_cuda(queue_fill(own, SIZE, 7 + i, stream));
        assert_ok(ferry_pub_adopt(pub, buf, &frame, PATIENCE));
        assert_ok(ferry_pub_send_cuda(pub, frame, stream));
        assert_ok(ferry_sub_recv(sub, &frame, PATIENCE));
        assert_all(ferry_frame_buf(frame), 7 + i);
        ferry_frame_release(frame);
        ferry_sub_close(sub);
        ferry_pub_close(pub);
    }
    ferry_buf_unref(buf);
    assert_eventually(count_mappings() == 0);
}

/* The subscriber has the frame's memory, and too many unread descriptors to be given the slate. */
GPU_TEST(a_frame_that_a_stalled_subscriber_misses_is_kept_for_its_kernel)
{
    cudaStream_t stream = new_stream();
    ferry_pub *pub = NULL;
    ferry_sub *sub = NULL;
    ferry_frame *frame = NULL;

    assert_ok(ferry_pub_open(&pub, "frames", &(ferry_pub_opts){.device = "cuda:0", .limit = SIZE}));
    assert_ok(ferry_sub_open(&sub, "frames", &(ferry_sub_opts){.latest = true}, PATIENCE));
    assert_ok(ferry_pub_loan(pub, SIZE, &frame, PATIENCE));
    assert_ok(ferry_pub_send(pub, frame));
    for (int i = 0; i < 200; i++) {
        ferry_buf *buf = pattern_buf(1, 1, NULL);

        assert_ok(ferry_pub_adopt(pub, buf, &frame, PATIENCE));
        assert_ok(ferry_pub_send(pub, frame));
        ferry_buf_unref(buf);
    }
    send_frame(pub, &(plan){.delay_ns = SECOND}, 0, stream);
    assert_error(ferry_pub_loan(pub, SIZE, &frame, 0), -ETIMEDOUT, "GPU");
    assert_cuda(cudaStreamSynchronize(stream));
    ferry_sub_close(sub);
    ferry_pub_close(pub);
    assert_eventually(count_mappings() == 0);
}
