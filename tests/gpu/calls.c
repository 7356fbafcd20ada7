/* Workers that use a GPU. */
#include "gpu.h"

typedef struct {
    ferry_worker *worker;
    ferry_queue *queue;
} callee;

static callee callee_open(const ferry_worker_opts *opts)
{
    callee c = {0};

    assert_ok(ferry_worker_spawn(&c.worker, opts));
    assert_ok(ferry_worker_load(c.worker, GPU_MODULE));
    assert_ok(ferry_queue_open(&c.queue, c.worker));
    return c;
}

static void callee_close(callee c)
{
    ferry_queue_close(c.queue);
    ferry_worker_close(c.worker);
}

/* Calls a function that writes `dst` and reads `src`; its own status must be 0. */
static int call(callee c, const char *name, ferry_buf *dst, ferry_buf *src, ferry_reply *reply)
{
    ferry_ref refs[] = {{.buf = dst, .len = ferry_buf_size(dst), .access = FERRY_WRITE},
                        {.buf = src, .len = ferry_buf_size(src), .access = FERRY_READ}};
    ferry_request request = {
        .bufs = refs, .nbufs = 2, .args = &(int64_t){BRIEFLY}, .args_len = sizeof(int64_t)};

    assert_ok(ferry_worker_find(c.worker, name, &request.fn));
    int err = ferry_call(c.queue, &request, reply, PATIENCE);
    assert_true(err || reply->status == 0);
    return err;
}

GPU_TEST(a_held_call_that_times_out_never_touches_a_wrapped_pointer)
{
    callee c = callee_open(NULL);
    ferry_event *gate = NULL;
    ferry_buf *buf = NULL;
    void *own = NULL;

    assert_cuda(cudaMalloc(&own, MIB));
    assert_ok(ferry_buf_wrap(&buf, own, MIB, ON_GPU));
    assert_ok(ferry_event_new(&gate));
    ferry_ref ref = {.buf = buf, .len = MIB, .access = FERRY_WRITE};
    ferry_request request = {.bufs = &ref, .nbufs = 1, .after = &gate, .nafter = 1};
    ferry_queue_info queue;

    assert_ok(ferry_worker_find(c.worker, "clear_on_the_host", &request.fn));
    assert_error(ferry_call(c.queue, &request, NULL, BRIEFLY), -ETIMEDOUT, "will not run");
    ferry_queue_describe(c.queue, &queue);
    assert_int_equal(queue.pending, 0);
    ferry_event_unref(gate);
    ferry_buf_unref(buf);
    assert_cuda(cudaFree(own));
    callee_close(c);
}

GPU_TEST(a_call_completes_when_its_stream_does_on_any_kind_of_buffer)
{
    callee c = callee_open(NULL);
    ferry_pool *pool = pool_with(&(ferry_pool_opts){.device = "cuda:0"});
    ferry_buf *bufs[5] = {0};
    ferry_reply reply;
    void *own = NULL;

    assert_cuda(cudaMalloc(&own, MIB));
    assert_ok(ferry_buf_new(&bufs[0], MIB, NULL));
    assert_ok(ferry_buf_new(&bufs[1], MIB, ON_GPU));
    assert_ok(ferry_pool_get(pool, MIB, &bufs[2]));
    assert_ok(ferry_buf_wrap(&bufs[3], own, MIB, ON_GPU));
    assert_ok(ferry_buf_new(&bufs[4], MIB, NULL));
    for (size_t i = 1; i < COUNT_OF(bufs); i++) {
        assert_ok(call(c, "increment", bufs[i], bufs[i - 1], &reply));
        assert_all(bufs[i], (int)i);
    }
    for (size_t i = 0; i < COUNT_OF(bufs); i++)
        ferry_buf_unref(bufs[i]);
    ferry_pool_close(pool);
    callee_close(c);
}

GPU_TEST(a_function_returns_gpu_memory_that_outlives_its_worker)
{
    callee c = callee_open(NULL);
    ferry_buf *unused = pattern_buf(1, 1, NULL);
    ferry_reply reply;

    assert_ok(call(c, "sevens", unused, unused, &reply));
    callee_close(c);
    assert_false(describe_buf(reply.bufs[0]).writable);
    assert_string_equal(describe_buf(reply.bufs[0]).device, "cuda:0");
    for (int round = 0; round < 20; round++) /* the later ones through a read-only window */
        assert_all(reply.bufs[0], 7);
    ferry_buf_unref(reply.bufs[0]);
    ferry_buf_unref(unused);
}

GPU_TEST(a_worker_that_cannot_use_a_gpu_buffer_says_why_and_lives)
{
    callee c =
        callee_open(&(ferry_worker_opts){.env = (const char *[]){"CUDA_VISIBLE_DEVICES=", NULL}});
    ferry_buf *gpu = gpu_pattern(KIB, 1, ON_GPU), *host = pattern_buf(KIB, 1, NULL);
    ferry_reply reply;

    assert_error(call(c, "clear_on_the_host", gpu, host, &reply), -ENOTSUP, "ferry_task_cuda");
    assert_error(call(c, "increment", gpu, host, &reply), -ENODEV, "CUDA_VISIBLE_DEVICES");
    assert_ok(call(c, "clear_on_the_host", host, host, &reply));
    assert_all(host, 0);
    assert_gpu_pattern(gpu, 1);
    ferry_buf_unref(gpu);
    ferry_buf_unref(host);
    callee_close(c);
}

static void kill_in_mid_kernel(callee c)
{
    ferry_event *running = NULL, *done = NULL;
    ferry_request request = {.signals = &running, .nsignals = 1};

    assert_ok(ferry_event_new(&running));
    assert_ok(ferry_worker_find(c.worker, "linger", &request.fn));
    assert_ok(ferry_submit(c.queue, &request, &done, PATIENCE));
    assert_ok(ferry_event_wait(running, NULL, PATIENCE));
    assert_error(ferry_event_wait(done, NULL, BRIEFLY), -ETIMEDOUT, "");
    assert_ok(ferry_worker_kill(c.worker));
    assert_error(ferry_event_wait(done, NULL, PATIENCE), -ECONNRESET, "");
    ferry_event_unref(running);
    ferry_event_unref(done);
}

GPU_TEST(twenty_workers_that_are_killed_or_fault_leave_no_gpu_memory_behind)
{
    ferry_buf *buf = NULL;
    ferry_reply reply;

    assert_ok(ferry_buf_new(&buf, MIB, ON_GPU));
    assert_all(buf, 0);
    size_t before = free_gpu_bytes();
    for (int round = 1; round <= 20; round++) {
        callee c = callee_open(NULL);

        assert_ok(call(c, "increment", buf, buf, &reply));
        if (round % 2)
            kill_in_mid_kernel(c);
        else
            assert_error(call(c, "fault", buf, buf, &reply), -EIO, "a kernel has faulted");
        callee_close(c);
        assert_all(buf, round);
    }
    assert_eventually(free_gpu_bytes() >= before);
    ferry_buf_unref(buf);
}
