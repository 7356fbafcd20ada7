/* Functions for the GPU cases. */
#include "kernels.h"

#include <ferry/module.h>

/* After the delay in its arguments, buffer 0 becomes buffer 1 with each byte incremented. */
FERRY_FUNCTION(increment, task)
{
    cudaStream_t stream;

    if (ferry_task_cuda(task, &stream) || queue_delay(*(const int64_t *)task->args, stream))
        return -1;
    return -(int)queue_increment(task->bufs[0].device_data, task->bufs[1].device_data,
                                 task->bufs[0].len, stream);
}

/* Takes memory, and signals once a long kernel is queued. */
FERRY_FUNCTION(linger, task)
{
    cudaStream_t stream;
    ferry_held held;

    if (ferry_task_cuda(task, &stream) ||
        ferry_task_cuda_alloc(task, 1 << 28, FERRY_WRITE, &held) || queue_delay(5000000000, stream))
        return -1;
    return ferry_task_signal(task, 0, 0);
}

FERRY_FUNCTION(fault, task)
{
    cudaStream_t stream;

    return ferry_task_cuda(task, &stream) ? -1 : -(int)queue_fill(NULL, 1, 0, stream);
}

/* Returns a read-only buffer of sevens, which are made from sixes after it has dropped both. */
FERRY_FUNCTION(sevens, task)
{
    cudaStream_t stream;
    ferry_held held, sixes;

    if (ferry_task_cuda(task, &stream) || ferry_task_cuda_alloc(task, 1000, FERRY_READ, &held) ||
        ferry_task_cuda_alloc(task, 1000, FERRY_WRITE, &sixes))
        return -1;
    int failed = queue_delay(50000000, stream) ||
                 queue_fill(sixes.device_data, sixes.len, 6, stream) ||
                 queue_increment(held.device_data, sixes.device_data, held.len, stream) ||
                 ferry_task_return(task, &held);
    ferry_held_drop(&held);
    ferry_held_drop(&sixes);
    return -failed;
}

FERRY_FUNCTION(clear_on_the_host, task)
{
    for (size_t i = 0; i < task->bufs[0].len; i++)
        ((char *)task->bufs[0].data)[i] = 0;
    return 0;
}
