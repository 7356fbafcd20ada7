/* The probe module: functions on arguments, results and events, and a gate to stop a call at. */
#include <errno.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include <ferry/module.h>

#include "probe.h"
#include "probe_private.h"

static sem_t arrivals, passes;
static atomic_int ticks_so_far, cancels_so_far;

FERRY_SETUP()
{
    return sem_init(&arrivals, 0, 0) || sem_init(&passes, 0, 0) ? -errno : 0;
}

static void wait_at_gate(void)
{
    sem_post(&arrivals);
    sem_wait(&passes);
}

FERRY_FUNCTION(nop, task)
{
    return 0;
}

FERRY_FUNCTION(status, task)
{
    return ARGS(task, int);
}

FERRY_FUNCTION(echo, task)
{
    if ((uintptr_t)task->args % (task->args_len > 8 ? 16 : 8) || (uintptr_t)task->result % 16)
        return -EFAULT;
    return answer(task, task->args, task->args_len);
}

/* Fills the whole result, and claims the length in its argument. */
FERRY_FUNCTION(claim, task)
{
    if (task->result_len)
        return -EINVAL;
    task->result_len = ARGS(task, size_t);
    memset(task->result, 'r', task->result_cap);
    return (int)task->result_cap;
}

/* Its status tells its place among all the ticks in this worker, from 1. */
FERRY_FUNCTION(tick, task)
{
    return ++ticks_so_far;
}

FERRY_FUNCTION(ticks, task)
{
    return ticks_so_far;
}

/* Waits at the gate, then increments its ranges and echoes its arguments. */
FERRY_FUNCTION(hold, task)
{
    wait_at_gate();
    ferry_function_increment(task);
    answer(task, task->args, task->args_len);
    return ferry_task_cancelled(task) ? SAW_CANCEL : 0;
}

/* Arrives at the gate, but stays until it is cancelled. */
FERRY_FUNCTION(linger, task)
{
    sem_post(&arrivals);
    while (!ferry_task_cancelled(task))
        usleep(200);
    cancels_so_far++;
    return SAW_CANCEL;
}

FERRY_FUNCTION(cancels, task)
{
    return cancels_so_far;
}

FERRY_FUNCTION(await_arrival, task)
{
    return sem_wait(&arrivals);
}

FERRY_FUNCTION(let_pass, task)
{
    return sem_post(&passes);
}

/* Sleeps for its argument in milliseconds, then ticks. */
FERRY_FUNCTION(nap, task)
{
    usleep((useconds_t)ARGS(task, int) * 1000);
    return ++ticks_so_far;
}

FERRY_FUNCTION(notify, task)
{
    struct notice notice = ARGS(task, struct notice);
    int err = ferry_task_signal(task, notice.index, notice.error);
    if (notice.hold)
        wait_at_gate();
    return err ? err : notice.status;
}

/* A node of a dependency graph: reports the time, signals its event if it has one, and returns its
 * argument. */
FERRY_FUNCTION(stamp, task)
{
    int64_t now = ferry_task_clock(task);
    ticks_so_far++;
    answer(task, &now, sizeof now);
    ferry_task_signal(task, 0, 0);
    return ARGS(task, int);
}

FERRY_FUNCTION(worker_index, task)
{
    return (int)ferry_task_worker_index(task);
}

FERRY_FUNCTION(thread, task)
{
    return gettid();
}

/* Exported, but not declared as a function for clients. */
FERRY_API int undeclared(ferry_task *task);
int undeclared(ferry_task *task)
{
    return (int)task->nbufs;
}
