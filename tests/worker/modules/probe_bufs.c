/* The probe module: functions on buffers. */
#include <ferry/module.h>

#include "probe.h"
#include "probe_private.h"

static ferry_held kept;

void increment_ranges(ferry_task *task)
{
    for (size_t i = 0; i < task->nbufs; i++) {
        unsigned char *byte = task->bufs[i].data;
        if (task->bufs[i].access & FERRY_WRITE)
            for (size_t at = 0; at < task->bufs[i].len; at++)
                byte[at]++;
    }
}

FERRY_FUNCTION(increment, task)
{
    increment_ranges(task);
    return 0;
}

/* Sets every byte of every range to its argument, whatever the access mode says. */
FERRY_FUNCTION(fill, task)
{
    for (size_t i = 0; i < task->nbufs; i++)
        memset(task->bufs[i].data, ARGS(task, int), task->bufs[i].len);
    return 0;
}

FERRY_FUNCTION(first_byte, task)
{
    return *(const unsigned char *)task->bufs[0].data;
}

FERRY_FUNCTION(survey, task)
{
    struct survey seen[64];
    for (size_t i = 0; i < task->nbufs; i++) {
        const ferry_task_buf *range = &task->bufs[i];
        seen[i] = (struct survey){range->len, range->access, digest(range->data, range->len)};
    }
    return answer(task, seen, task->nbufs * sizeof *seen);
}

/* Keeps the range that its argument names. */
FERRY_FUNCTION(keep, task)
{
    ferry_held_drop(&kept);
    return ferry_task_keep(task, (size_t)ARGS(task, int), &kept);
}

FERRY_FUNCTION(read_kept, task)
{
    return answer(task, kept.data, kept.len);
}

FERRY_FUNCTION(return_kept, task)
{
    return ferry_task_return(task, &kept);
}

/* Drops twice, since the second must do nothing. */
FERRY_FUNCTION(drop_kept, task)
{
    ferry_held_drop(&kept);
    ferry_held_drop(&kept);
    return kept.data || kept.len || kept.buf || kept.host ? -EINVAL : 0;
}

/* Each byte of the buffer numbered n is n + 1, provided that it came zeroed. */
static int produce_one(ferry_task *task, const struct order *order, size_t n)
{
    ferry_held held;
    int err = ferry_task_alloc(task, order->size, &held);
    if (err)
        return err;
    unsigned char *byte = held.data;
    for (size_t at = 0; at < held.len; at++)
        byte[at] += n + 1;
    held.len = order->len;
    err = ferry_task_return(task, &held);
    ferry_held_drop(&held);
    return err;
}

FERRY_FUNCTION(produce, task)
{
    struct order order = ARGS(task, struct order);
    for (size_t n = 0; n < order.count; n++) {
        int err = produce_one(task, &order, n);
        if (err)
            return err;
    }
    return order.status;
}

FERRY_TEARDOWN()
{
    ferry_held_drop(&kept);
}
