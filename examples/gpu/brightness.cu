/* A module whose function runs a kernel. The frame may be on the host or on the GPU. */
#include <errno.h>

#include <ferry/module.h>

static __global__ void average(const unsigned char *pixels, size_t count, double *mean)
{
    __shared__ unsigned long long total;
    unsigned long long sum = 0;

    if (threadIdx.x == 0)
        total = 0;
    __syncthreads();
    for (size_t i = threadIdx.x; i < count; i += blockDim.x)
        sum += pixels[i];
    atomicAdd(&total, sum);
    __syncthreads();
    if (threadIdx.x == 0)
        *mean = (double)total / count;
}

FERRY_FUNCTION(brightness, task)
{
    cudaStream_t stream;
    double *mean;

    if (task->nbufs != 1 || task->result_cap < sizeof *mean || ferry_task_cuda(task, &stream) ||
        !task->bufs[0].device_data || cudaMallocAsync(&mean, sizeof *mean, stream))
        return -EINVAL;
    average<<<1, 1024, 0, stream>>>((unsigned char *)task->bufs[0].device_data, task->bufs[0].len,
                                    mean);
    /* The reply goes when the stream has done all of this. */
    cudaMemcpyAsync(task->result, mean, sizeof *mean, cudaMemcpyDeviceToHost, stream);
    cudaFreeAsync(mean, stream);
    task->result_len = sizeof *mean;
    return cudaGetLastError() ? -EIO : 0;
}
