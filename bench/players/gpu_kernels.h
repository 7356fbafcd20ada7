/* Each launches a kernel of one thread. */
#ifndef BENCH_GPU_KERNELS_H
#define BENCH_GPU_KERNELS_H

#include <ferry/resident.h>

#include <cuda_runtime_api.h>

#ifdef __cplusplus
extern "C" {
#endif

void launch_empty(cudaStream_t stream);
/* It takes about 100 us. */
void launch_delay(cudaStream_t stream);
/* It answers each 64-bit request with itself. */
void launch_resident(ferry_mailbox mailbox, cudaStream_t stream);
/* It copies `*watched` to `*echo` when that changes, until it is `last` or a second has passed. */
void launch_watcher(const uint64_t *watched, uint64_t *echo, uint64_t last, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
