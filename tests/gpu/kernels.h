/* Each queues a kernel through the CUDA runtime, and returns its error. */
#ifndef TESTS_GPU_KERNELS_H
#define TESTS_GPU_KERNELS_H

#include <ferry/resident.h>

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t queue_delay(int64_t ns, cudaStream_t stream);
cudaError_t queue_fill(void *data, size_t len, int byte, cudaStream_t stream);
/* Each byte of `dst` becomes one more than that of `src`. */
cudaError_t queue_increment(void *dst, const void *src, size_t len, cudaStream_t stream);
/* Adds the number of bytes that are not `byte` to `*wrong`. */
cudaError_t queue_check(const void *data, size_t len, int byte, unsigned *wrong,
                        cudaStream_t stream);

/* The resident kernel waits `delay_ns`, copies `*from` to `*to` if they are set, and answers with
 * the request, its `number` doubled. */
typedef struct {
    uint64_t number;
    int64_t delay_ns;
    uint64_t *from, *to;
} errand;

cudaError_t queue_resident(ferry_mailbox mailbox, cudaStream_t stream);

/* Loading a kernel at its first launch waits for the whole device. */
cudaError_t load_kernels(void);

#ifdef __cplusplus
}
#endif

#endif
