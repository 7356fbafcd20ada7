#include "kernel.h"

#include <ferry/module.h>

/* Buffer 0 becomes buffer 1 with each byte incremented, on the device that the arguments name. */
FERRY_FUNCTION(increment, task)
{
    cl_command_queue queue;

    if (ferry_task_opencl(task, task->args_len ? task->args : NULL, &queue))
        return -1;
    return queue_increment(queue, task->bufs[0].device_data, task->bufs[1].device_data,
                           task->bufs[0].len);
}
