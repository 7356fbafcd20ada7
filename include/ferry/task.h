/* What a function sees of the call that it runs. Nothing here needs linking.
 *
 * A task and all that it points to are valid until the function returns, and are for the function's
 * own thread. Functions on different queues run at the same time. */
#ifndef FERRY_TASK_H
#define FERRY_TASK_H

#include <ferry/base.h>
#include <ferry/handles.h>

#define FERRY_MODULE_ABI 1
#define FERRY_MAX_RETURNED 16 /* buffers from one call */

typedef struct ferry_buf ferry_buf;
typedef struct ferry_task ferry_task;
typedef struct ferry_host ferry_host;

/* What it returns reaches the caller as reply->status. By convention, negative is a failure. */
typedef int ferry_function(ferry_task *task);

typedef struct {
    void *data; /* NULL for a buffer on a GPU */
    size_t len; /* of a buffer on a GPU, 0 until ferry_task_cuda */
    unsigned access;
    void *device_data; /* for kernels (ferry_task_cuda); NULL if they cannot reach it */
    uint64_t reserved[2];
} ferry_task_buf;

struct ferry_task {
    const ferry_task_buf *bufs;
    size_t nbufs;
    const void *args; /* aligned to 8; to 16 if args_len is over 8 */
    size_t args_len;
    void *result; /* aligned to 16 */
    size_t result_cap;
    size_t
        result_len; /* 0 until the function sets it; over result_cap fails the call: -EOVERFLOW */
    void *user;     /* from ferry_server_add */
    const ferry_host *host;
    uint64_t reserved[8];
};

/* A buffer that a function owns, beyond its call if it likes, until ferry_held_drop. */
typedef struct {
    void *data;
    size_t len;
    ferry_buf *buf; /* for programs that link ferry; the reference is this struct's */
    const ferry_host *host;
    void *device_data; /* as in ferry_task_buf */
    uint64_t reserved[3];
} ferry_held;

/* The worker's side of the calls below. It only ever grows at the end. */
struct ferry_host {
    int (*keep)(ferry_task *task, size_t index, ferry_held *out);
    int (*alloc)(ferry_task *task, size_t size, ferry_held *out);
    int (*give)(ferry_task *task, const ferry_held *held);
    void (*drop)(ferry_held *held);
    int (*signal)(ferry_task *task, size_t index, int error);
    bool (*cancelled)(const ferry_task *task);
    uint32_t (*worker_index)(const ferry_task *task);
    int64_t (*now)(void);
    int (*cuda)(ferry_task *task, ferry_cuda_stream *stream);
    int (*cuda_alloc)(ferry_task *task, size_t size, unsigned access, ferry_held *out);
    int (*opencl)(ferry_task *task, const char *device, ferry_cl_queue *queue);
};

/* Keeps task->bufs[index] beyond the call. If the caller's buffer was copied, this is the copy. */
static inline int ferry_task_keep(ferry_task *task, size_t index, ferry_held *out)
{
    return task->host->keep(task, index, out);
}

/* Allocates `size` zeroed bytes that can be returned without a copy. */
static inline int ferry_task_alloc(ferry_task *task, size_t size, ferry_held *out)
{
    return task->host->alloc(task, size, out);
}

/* Adds the first held->len bytes to the reply's buffers; lower `len` first to return less. The
 * function still owns `held`, and drops it now or later. */
static inline int ferry_task_return(ferry_task *task, const ferry_held *held)
{
    return task->host->give(task, held);
}

/* Lets go of a buffer and zeroes `held`; a zeroed one is left alone. Any thread, at any time. */
static inline void ferry_held_drop(ferry_held *held)
{
    if (held->host)
        held->host->drop(held);
}

/* Completes request->signals[index] now; `error` is 0, or a negative errno to fail it. */
static inline int ferry_task_signal(ferry_task *task, size_t index, int error)
{
    return task->host->signal(task, index, error);
}

/* Whether the caller has asked to cancel this call, or is gone. */
static inline bool ferry_task_cancelled(const ferry_task *task)
{
    return task->host->cancelled(task);
}

/* The `index` from the caller's ferry_worker_opts. */
static inline uint32_t ferry_task_worker_index(const ferry_task *task)
{
    return task->host->worker_index(task);
}

/* The worker's CLOCK_MONOTONIC in nanoseconds. */
static inline int64_t ferry_task_clock(const ferry_task *task)
{
    return task->host->now();
}

/* Makes this a call on a GPU: that of its first device buffer, else cuda:0. The device becomes the
 * thread's, each buffer gets its `device_data`, and the call completes when the work on `*stream`,
 * the queue's own, does. If this fails, so does the call. A call with a buffer on a GPU fails with
 * -ENOTSUP unless its function calls this. */
static inline int ferry_task_cuda(ferry_task *task, ferry_cuda_stream *stream)
{
    return task->host->cuda(task, stream);
}

/* ferry_task_alloc on that GPU. It lasts at least until the call completes. `access` is what those
 * it is returned to may do. */
static inline int ferry_task_cuda_alloc(ferry_task *task, size_t size, unsigned access,
                                        ferry_held *out)
{
    return task->host->cuda_alloc(task, size, access, out);
}

/* As ferry_task_cuda, on an OpenCL device (NULL is "opencl:0"). Each `device_data` is a cl_mem, and
 * those that the call writes are synchronised to the host at its end. */
static inline int ferry_task_opencl(ferry_task *task, const char *device, ferry_cl_queue *queue)
{
    return task->host->opencl(task, device, queue);
}

#endif
