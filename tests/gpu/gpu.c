#include "gpu.h"

#include <dlfcn.h>

static void look_for_gpu(void *unused)
{
    ferry_pool *pool = NULL;

    (void)unused;
    if (ferry_pool_open(&pool, &(ferry_pool_opts){.device = "cuda:0"}) == -ENODEV)
        skip_because(ferry_error());
    ferry_pool_close(pool);
}

void require_gpu(void)
{
    child_run(look_for_gpu, NULL);
}

static void require_window_fact(const ferry_fact *fact, void *unused)
{
    (void)unused;
    if (strcmp(fact->name, "cuda:0/window") == 0 && !fact->available)
        skip_because(fact->detail);
}

void *require_window(ferry_buf *buf)
{
    void *data = NULL;

    ferry_info(require_window_fact, NULL);
    assert_ok(ferry_buf_map(buf, &data));
    return data;
}

void *driver_call(const char *name)
{
    void *call = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name);

    assert_non_null(call);
    return call;
}

void *pointer_of(ferry_buf *buf)
{
    void *pointer = NULL;

    assert_ok(ferry_cuda_pointer(buf, &pointer));
    return pointer;
}

void put_pattern(ferry_buf *buf, uint64_t seed)
{
    size_t size = ferry_buf_size(buf);
    void *bytes = malloc(size);

    pattern_fill(bytes, size, seed);
    assert_cuda(cudaMemcpy(pointer_of(buf), bytes, size, cudaMemcpyDefault));
    assert_cuda(cudaDeviceSynchronize()); /* a copy from pageable memory returns early */
    free(bytes);
}

ferry_buf *gpu_pattern(size_t size, uint64_t seed, const ferry_buf_opts *opts)
{
    ferry_buf *buf = NULL;

    assert_ok(ferry_buf_new(&buf, size, opts));
    put_pattern(buf, seed);
    return buf;
}

void assert_gpu_pattern(ferry_buf *buf, uint64_t seed)
{
    size_t size = ferry_buf_size(buf);
    void *bytes = malloc(size);

    assert_cuda(cudaMemcpy(bytes, pointer_of(buf), size, cudaMemcpyDefault));
    assert_pattern(bytes, size, seed);
    free(bytes);
}

void assert_all(ferry_buf *buf, int byte)
{
    size_t size = ferry_buf_size(buf);
    unsigned char *bytes = malloc(size);

    assert_ok(ferry_buf_read(buf, 0, bytes, size));
    for (size_t i = 0; i < size; i++)
        if (bytes[i] != byte)
            fail_because("byte %zu is %d, not %d", i, bytes[i], byte);
    free(bytes);
}

cudaStream_t new_stream(void)
{
    cudaStream_t stream = NULL;

    assert_cuda(load_kernels());
    assert_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

size_t free_gpu_bytes(void)
{
    size_t left = 0, total = 0;

    assert_cuda(cudaMemGetInfo(&left, &total));
    return left;
}
