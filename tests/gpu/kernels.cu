#include "kernels.h"

#include <ferry/resident.cuh>

enum {
    BLOCKS = 64,
    THREADS = 256
};

#define EACH_BYTE(i, len)                                                                          \
    for (size_t i = blockIdx.x * THREADS + threadIdx.x; i < (len); i += BLOCKS * THREADS)

static __device__ void spin(int64_t ns)
{
    for (int64_t start = ferry__device_clock(); ferry__device_clock() - start < ns;)
        ;
}

static __global__ void delay(int64_t ns)
{
    spin(ns);
}

static __global__ void fill(unsigned char *data, size_t len, int byte)
{
    EACH_BYTE(i, len)
    data[i] = byte;
}

static __global__ void increment(unsigned char *dst, const unsigned char *src, size_t len)
{
    EACH_BYTE(i, len)
    dst[i] = src[i] + 1;
}

static __global__ void check(const unsigned char *data, size_t len, int byte, unsigned *wrong)
{
    EACH_BYTE(i, len)
    if (data[i] != byte)
        atomicAdd(wrong, 1);
}

static __global__ void resident(ferry_mailbox mailbox)
{
    for (errand job; ferry_mailbox_take(&mailbox, &job);) {
        spin(job.delay_ns);
        if (job.from) {
            __threadfence_system();
            *job.to = *job.from;
            __threadfence_system();
        }
        job.number *= 2;
        ferry_mailbox_answer(&mailbox, job);
    }
}

cudaError_t queue_delay(int64_t ns, cudaStream_t stream)
{
    delay<<<1, 1, 0, stream>>>(ns);
    return cudaGetLastError();
}

cudaError_t queue_fill(void *data, size_t len, int byte, cudaStream_t stream)
{
    fill<<<BLOCKS, THREADS, 0, stream>>>((unsigned char *)data, len, byte);
    return cudaGetLastError();
}

cudaError_t queue_increment(void *dst, const void *src, size_t len, cudaStream_t stream)
{
    increment<<<BLOCKS, THREADS, 0, stream>>>((unsigned char *)dst, (const unsigned char *)src,
                                              len);
    return cudaGetLastError();
}

cudaError_t queue_check(const void *data, size_t len, int byte, unsigned *wrong,
                        cudaStream_t stream)
{
    check<<<BLOCKS, THREADS, 0, stream>>>((const unsigned char *)data, len, byte, wrong);
    return cudaGetLastError();
}

cudaError_t queue_resident(ferry_mailbox mailbox, cudaStream_t stream)
{
    resident<<<1, 1, 0, stream>>>(mailbox);
    return cudaGetLastError();
}

cudaError_t load_kernels(void)
{
    const void *kernels[] = {(void *)delay, (void *)fill, (void *)increment, (void *)check};
    cudaFuncAttributes unused;
    for (const void *kernel : kernels)
        cudaFuncGetAttributes(&unused, kernel);
    return cudaGetLastError();
}
