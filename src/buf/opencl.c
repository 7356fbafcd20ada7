/* The calls of <ferry/opencl.h>. */
#include "buf/pending.h"

#include <ferry/opencl.h>
#include <stdlib.h>

/* A view's reference to its buffer. */
struct viewer {
    struct farewell farewell;
    ferry_buf *buf;
};

static void let_go(struct farewell *farewell)
{
    struct viewer *viewer = container_of(farewell, struct viewer, farewell);
    ferry_buf_unref(viewer->buf);
    free(viewer);
}

/* Any of OpenCL's devices will do, since the user's handles know their own. */
static int begin(const ferry_buf *buf, struct device **device)
{
    if (buf_memory(buf))
        return fail_plain(-ENOTSUP, "OpenCL cannot use a buffer on a CUDA device; copy it");
    return ferry__device_current(device, &ferry__opencl);
}

int ferry_opencl_mem(ferry_buf *buf, ferry_cl_context context, ferry_cl_mem *out)
{
    struct device *device;
    void *mem;
    int err = begin(buf, &device);
    if (!err && (!context || !buf->size))
        err = fail_plain(-EINVAL, "a cl_mem needs a context, and a buffer that is not empty");
    if (err || (err = pending_await(buf, 0, buf->size, FERRY_READ)) ||
        (err = device->driver->view(device, context, buf->data, buf->size,
                                    !(buf->flags & BUF_READ_ONLY), &mem)))
        return err;
    struct viewer *viewer = malloc(sizeof *viewer);
    err = viewer ? device->driver->view_watch(mem, &viewer->farewell) : fail_memory();
    if (err) {
        free(viewer);
        device->driver->view_free(mem);
        return err;
    }
    *viewer = (struct viewer){{let_go}, ferry_buf_ref(buf)};
    *out = mem;
    return 0;
}

int ferry_opencl_sync(ferry_buf *buf, ferry_cl_mem mem, size_t offset, size_t len,
                      ferry_direction direction, ferry_cl_queue queue)
{
    if (direction != FERRY_TO_DEVICE && direction != FERRY_TO_HOST)
        return fail_plain(-EINVAL, "the direction must be FERRY_TO_DEVICE or FERRY_TO_HOST");
    bool upward = direction == FERRY_TO_DEVICE;
    struct work work = {.uses = {{buf, offset, len, upward ? FERRY_READ : FERRY_WRITE}}};
    struct device *device;
    int err = begin(buf, &device);
    if (err || (err = ferry__buf_check_access(buf, offset, len, work.uses->access)) || !len ||
        (err = ferry__pending_order(work.uses, device, queue)))
        return err;
    err = device->driver->view_sync(mem, buf->data, offset, len, upward ? TO_DEVICE : FROM_DEVICE,
                                    queue);
    return err ? err : ferry__pending_add(device, queue, &work);
}
