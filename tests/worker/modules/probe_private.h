/* Shared by the source files of the probe module. */
#ifndef TESTS_WORKER_PROBE_PRIVATE_H
#define TESTS_WORKER_PROBE_PRIVATE_H

#include <errno.h>
#include <string.h>

#include <ferry/task.h>

#define ARGS(task, type) (*(const type *)(task)->args)

static inline int answer(ferry_task *task, const void *data, size_t len)
{
    if (len > task->result_cap)
        return -ENOSPC;
    if (len)
        memmove(task->result, data, len);
    task->result_len = len;
    return 0;
}

/* Adds 1 to each byte that the task may write. */
FERRY_API ferry_function ferry_function_increment;

#endif
