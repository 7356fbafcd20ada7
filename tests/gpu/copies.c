/* Reads, writes and copies on every path, against CUDA's own copies. */
#include "gpu.h"

enum {
    GUARD = 64,
    LONGEST = 37 * MIB + 11,
    ROOM = LONGEST + 4 * GUARD,
};

typedef struct {
    ferry_buf *gpu;
    char *on_gpu;
    char *host;         /* what ferry copies from and to */
    char *noise, *seen; /* pinned, for CUDA's copies */
} bench;

/* The range is amid guards, and holds other bytes than before. */
static void check_write(const bench *b, size_t at, size_t host_at, size_t len)
{
    size_t span = at + len + GUARD;

    assert_cuda(cudaMemcpy(b->on_gpu, b->noise, span, cudaMemcpyDefault));
    pattern_fill(b->host + host_at, len, at * 1000 + len);
    assert_ok(ferry_buf_write(b->gpu, at, b->host + host_at, len));
    assert_cuda(cudaMemcpy(b->seen, b->on_gpu, span, cudaMemcpyDefault));
    if (memcmp(b->seen, b->noise, at) || memcmp(b->seen + at, b->host + host_at, len) ||
        memcmp(b->seen + at + len, b->noise + at + len, GUARD))
        fail_because("a write of %zu bytes at %zu went wrong", len, at);
}

static void check_read(const bench *b, size_t at, size_t host_at, size_t len)
{
    memcpy(b->host, b->noise, host_at + len + GUARD);
    assert_ok(ferry_buf_read(b->gpu, at, b->host + host_at, len));
    if (memcmp(b->host, b->noise, host_at) || memcmp(b->host + host_at, b->seen + at, len) ||
        memcmp(b->host + host_at + len, b->noise + host_at + len, GUARD))
        fail_because("a read of %zu bytes at %zu went wrong", len, at);
}

static void check_size(const bench *b, size_t len, size_t step)
{
    for (size_t at = GUARD; at <= GUARD + 64; at += step) {
        size_t host_at = GUARD + (at * 7 + len) % 64;

        check_write(b, at, host_at, len);
        check_read(b, at, host_at, len);
    }
}

static void check_every_size(bool window, bool pinned)
{
    static const size_t long_ones[] = {4095, 6 * KIB + 1, 64 * KIB, 64 * KIB + 1, 200001, MIB + 3};
    ferry_buf *host = pattern_buf(ROOM, 1, NULL);
    bench b = {.host = ferry_buf_data(host)};

    assert_sys(window ? 0 : setenv("FERRY_WINDOW", "off", 1));
    assert_ok(ferry_buf_new(&b.gpu, ROOM, ON_GPU));
    if (window)
        require_window(b.gpu);
    if (pinned)
        pointer_of(host);
    b.on_gpu = pointer_of(b.gpu);
    assert_cuda(cudaMallocHost((void **)&b.noise, ROOM));
    assert_cuda(cudaMallocHost((void **)&b.seen, ROOM));
    pattern_fill(b.noise, ROOM, 2);

    for (size_t len = 1; len <= 300; len++)
        check_size(&b, len, 1);
    for (size_t i = 0; i < COUNT_OF(long_ones); i++)
        check_size(&b, long_ones[i], 1);
    check_size(&b, 5 * MIB + 1, 21);
    check_size(&b, 8 * MIB + 1, 21);
    check_size(&b, LONGEST, 33);
    assert_int_equal(ferry_buf_data(b.gpu) != NULL, window);
    ferry_buf_unref(b.gpu);
    ferry_buf_unref(host);
}

GPU_TEST(every_size_and_alignment_with_a_window)
{
    check_every_size(true, false);
}

GPU_TEST(every_size_and_alignment_through_staging)
{
    check_every_size(false, false);
}

GPU_TEST(every_size_and_alignment_from_pinned_memory)
{
    check_every_size(false, true);
}

GPU_TEST(a_new_buffer_is_zeroed_and_checks_its_ranges)
{
    for (int round = 0; round < 3; round++) {
        ferry_buf *buf = NULL;
        char byte = 0;

        assert_ok(ferry_buf_new(&buf, 3 * MIB + 1, ON_GPU));
        assert_string_equal(describe_buf(buf).device, "cuda:0");
        assert_null(ferry_buf_data(buf));
        assert_all(buf, 0);
        assert_error(ferry_buf_write(buf, 3 * MIB + 1, &byte, 1), -ERANGE, "outside");
        assert_error(ferry_buf_read(buf, SIZE_MAX, &byte, 1), -ERANGE, "outside");
        put_pattern(buf, 1);
        ferry_buf_unref(buf);
    }
}

GPU_TEST(copies_go_up_across_and_down_and_may_overlap)
{
    for (size_t len = 100; len < 20 * MIB; len *= 50) {
        ferry_buf *source = pattern_buf(len, len, NULL), *result = pattern_buf(len, 1, NULL);
        ferry_buf *first = gpu_pattern(len + 3, 2, ON_GPU),
                  *second = gpu_pattern(len + 9, 3, ON_GPU);

        assert_ok(ferry_buf_copy(first, 3, source, 0, len));
        assert_ok(ferry_buf_copy(second, 2, first, 3, len));
        assert_ok(ferry_buf_copy(second, 9, second, 2, len));
        assert_ok(ferry_buf_copy(result, 0, second, 9, len));
        assert_buf(result, len, len);
        ferry_buf_unref(source);
        ferry_buf_unref(result);
        ferry_buf_unref(first);
        ferry_buf_unref(second);
    }
}

static void write_and_read_back(void *whole)
{
    static atomic_uint next;
    uint64_t random = next++;
    ferry_buf *part = NULL;
    char *bytes = malloc(8 * MIB);

    assert_ok(ferry_buf_slice(&part, whole, random * 8 * MIB, 8 * MIB));
    for (int round = 0; round < 200; round++) {
        size_t len = random_size(&random, 23);

        pattern_fill(bytes, len, random);
        assert_ok(ferry_buf_write(part, 0, bytes, len));
        memset(bytes, 0, len);
        assert_ok(ferry_buf_read(part, 0, bytes, len));
        assert_pattern(bytes, len, random);
    }
    free(bytes);
    ferry_buf_unref(part);
}

GPU_TEST(threads_copy_at_once)
{
    pthread_t threads[4];
    ferry_buf *buf = gpu_pattern(COUNT_OF(threads) * 8 * MIB, 1, ON_GPU);

    for (size_t i = 0; i < COUNT_OF(threads); i++)
        threads[i] = thread_start(write_and_read_back, buf);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        thread_join(threads[i]);
    ferry_buf_unref(buf);
}

GPU_TEST(the_callers_context_is_left_as_it_was)
{
    CUcontext own = NULL, current = NULL;
    ferry_buf *buf = NULL;

    assert_ok(ferry_buf_new(&buf, MIB, ON_GPU));
    assert_cuda(DRIVER(cuCtxGetCurrent)(&current));
    assert_null(current);

    assert_cuda(
        ((CUresult(*)(CUcontext *, unsigned, CUdevice))driver_call("cuCtxCreate_v2"))(&own, 0, 0));
    assert_all(buf, 0);
    ferry_buf_unref(buf);
    assert_cuda(DRIVER(cuCtxGetCurrent)(&current));
    assert_ptr_equal(current, own);
}

static void note_line(ferry_log_level level, const char *line, void *heard)
{
    (void)level;
    *(bool *)heard |= strstr(line, "CUDA: ") != NULL;
}

GPU_TEST(the_drivers_messages_reach_the_log)
{
    ferry_buf *buf = gpu_pattern(KIB, 1, ON_GPU);
    bool heard = false;
    int version = 0;

    assert_cuda(cudaDriverGetVersion(&version));
    if (version < 12090 || CUDA_VERSION < 12090)
        skip_because("the driver has no log before CUDA 12.9");
    ferry_log_to(note_line, FERRY_LOG_INFO, &heard);
    assert_true(DRIVER(cuModuleLoadData)(&(CUmodule){0}, ".version 7.0 nonsense"));
    ferry_log_to(NULL, 0, NULL);
    assert_true(heard);
    ferry_buf_unref(buf);
}

GPU_TEST(running_out_of_gpu_memory_is_an_error_that_loses_nothing)
{
    ferry_buf *kept = gpu_pattern(MIB, 1, ON_GPU), *buf = NULL;

    assert_error(ferry_buf_new(&buf, free_gpu_bytes() + GIB, ON_GPU), -ENOMEM, "GPU memory");
    assert_error(ferry_buf_new(&buf, SIZE_MAX, ON_GPU), -ENOMEM, "no GPU has");
    assert_error(ferry_buf_new(&buf, 1, &(ferry_buf_opts){.device = "cuda:99"}), -ENODEV,
                 "cuda:99");
    assert_gpu_pattern(kept, 1);
    ferry_buf_unref(kept);
}

static void use_after_fork(void *inherited)
{
    ferry_buf *buf = NULL;

    assert_error(ferry_buf_new(&buf, 1, ON_GPU), -ENODEV, "fork");
    if (inherited)
        assert_error(ferry_buf_read(inherited, 0, &buf, 1), -ENODEV, "fork");
    ferry_buf_unref(inherited);
}

GPU_TEST(cuda_after_a_fork_is_an_error_whoever_started_it)
{
    assert_true(free_gpu_bytes() > 0);
    child_run(use_after_fork, NULL);

    ferry_buf *buf = gpu_pattern(KIB, 1, ON_GPU);
    child_run(use_after_fork, buf);
    assert_gpu_pattern(buf, 1);
    ferry_buf_unref(buf);
}
