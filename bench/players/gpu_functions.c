/* What the GPU players have a worker do. */
#include "gpu_kernels.h"

#include <ferry/module.h>

FERRY_FUNCTION(launch, task)
{
    cudaStream_t stream;
    int err = ferry_task_cuda(task, &stream);

    if (!err)
        launch_empty(stream);
    return err;
}
