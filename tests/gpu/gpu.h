/* What the GPU cases share. CUDA does not survive a fork, so a case starts its children first. */
#ifndef TESTS_GPU_GPU_H
#define TESTS_GPU_GPU_H

#include "chan/peers.h"
#include "kernels.h"

#include <cuda.h>

#define ON_GPU (&(const ferry_buf_opts){.device = "cuda:0"})

/* A case that is skipped where there is no GPU. */
#define GPU_TEST(name)                                                                             \
    static void name##_body(void);                                                                 \
    TEST(name)                                                                                     \
    {                                                                                              \
        require_gpu();                                                                             \
        name##_body();                                                                             \
    }                                                                                              \
    static void name##_body(void)

/* It does not start CUDA in this process. */
void require_gpu(void);
/* Maps the buffer, or skips the case where the machine offers no windows. */
void *require_window(ferry_buf *buf);

/* A call of the runtime or the driver succeeds. */
#define assert_cuda(call) assert_int_equal(call, 0)
/* One of the driver's calls, which the tests do not link, so that they start without it. */
#define DRIVER(name) ((__typeof__(name) *)driver_call(#name))
void *driver_call(const char *name);

/* These reach a buffer's bytes with CUDA's own copies. */
ferry_buf *gpu_pattern(size_t size, uint64_t seed, const ferry_buf_opts *opts);
void put_pattern(ferry_buf *buf, uint64_t seed);
void assert_gpu_pattern(ferry_buf *buf, uint64_t seed);

/* With ferry_buf_read. */
void assert_all(ferry_buf *buf, int byte);

void *pointer_of(ferry_buf *buf);
/* It does not wait for the default stream, and the kernels are loaded. */
cudaStream_t new_stream(void);
size_t free_gpu_bytes(void);

#endif
