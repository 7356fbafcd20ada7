/* What the GPU players share. */
#ifndef BENCH_WITH_GPU_H
#define BENCH_WITH_GPU_H

#include "../protocol.h"
#include "gpu_kernels.h"
#include "with_ferry.h"

#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define ON_GPU (&(ferry_buf_opts){.device = "cuda:0"})

static inline void must_cuda(cudaError_t error)
{
    if (error)
        errx(1, "%s", cudaGetErrorString(error));
}

static inline void require_gpu(void)
{
    int count = 0;

    if (cudaGetDeviceCount(&count) || !count)
        exit(EXIT_ABSENT);
}

/* For a process that must leave CUDA to its children. It exits as the child does, unless with 0. */
static inline void run_in_child(void (*body)(void))
{
    int status;
    pid_t child = fork();

    if (child == 0) {
        body();
        _exit(0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0 || !WIFEXITED(status))
        errx(1, "a child failed");
    if (status)
        exit(WEXITSTATUS(status));
}

/* A new stream on the first GPU. */
static inline cudaStream_t gpu_open(void)
{
    cudaStream_t stream;

    require_gpu();
    must_cuda(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return stream;
}

static inline void *pointer_of(ferry_buf *buf)
{
    void *pointer;

    must(ferry_cuda_pointer(buf, &pointer));
    return pointer;
}

#endif
