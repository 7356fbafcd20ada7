/* Calls that use a GPU. Until a function asks for it, ranges on a device look empty, so a function
 * that knows only the host cannot follow a device's pointer and bring the worker down. */
#include "buf/transfer.h"
#include "worker/serve.h"

#include <stdio.h>
#include <stdlib.h>

/* That of the first range on a device, or NULL. */
static struct device_memory *first_memory(const struct runner *runner)
{
    for (unsigned i = 0; i < runner->arrival.count; i++)
        if (runner->arrival.views[i].region->memory)
            return runner->arrival.views[i].region->memory;
    return NULL;
}

static int open_stream(struct runner *runner, struct device *device)
{
    struct gpu_state *gpu = &runner->gpu;
    if (device == gpu->device)
        return 0;
    ferry__gpu_close(runner);
    int err = device->driver->stream_open(device, &gpu->stream);
    if (!err)
        gpu->device = device;
    return err;
}

static int enter_cuda(struct runner *runner, const char *name)
{
    struct device_memory *memory = first_memory(runner);
    struct device *device;
    int err = memory ? ferry__memory_reach(memory) : ferry__device_find(&device, name);
    if (err)
        return err;
    device = memory ? memory->device : device;
    if ((err = device->driver->adopt_thread(device)) || (err = open_stream(runner, device)))
        return err;
    for (unsigned i = 0; i < runner->arrival.count; i++) {
        const struct view *view = &runner->arrival.views[i];
        char *address = NULL;
        err = ferry__region_reach(view->region, view->data, &address);
        if (err && view->region->memory)
            return err;
        runner->bufs[i].device_data = address;
        runner->bufs[i].len = view->len;
    }
    return 0;
}

static int enter_opencl(struct runner *runner, const char *name)
{
    struct device *device;
    if (first_memory(runner))
        return fail_plain(-ENOTSUP, "OpenCL cannot use a buffer on a CUDA device");
    int err = ferry__device_find(&device, name);
    if (!err)
        err = device->driver == &ferry__opencl
                  ? open_stream(runner, device)
                  : fail(-EINVAL, "%s is not an OpenCL device", device->name);
    for (unsigned i = 0; !err && i < runner->arrival.count; i++) {
        const struct view *view = &runner->arrival.views[i];
        if (view->len)
            err = device->driver->view(device, NULL, view->data, view->len,
                                       view->access & FERRY_WRITE, &runner->bufs[i].device_data);
    }
    return err;
}

static int enter(ferry_task *task, const struct driver *driver, const char *name, void **stream)
{
    struct runner *runner = runner_of(task);
    struct gpu_state *gpu = &runner->gpu;
    if (gpu->stage == GPU_REFUSED)
        return fail_plain(gpu->error, gpu->why);
    if (gpu->stage == GPU_ENTERED && gpu->device->driver != driver)
        return fail_plain(-EINVAL, "a call cannot use both CUDA and OpenCL");
    if (gpu->stage != GPU_ENTERED &&
        (gpu->error = (driver == &ferry__cuda ? enter_cuda : enter_opencl)(runner, name))) {
        snprintf(gpu->why, sizeof gpu->why, "%s", ferry_error());
        gpu->stage = GPU_REFUSED;
        return gpu->error;
    }
    gpu->stage = GPU_ENTERED;
    *stream = gpu->stream;
    return 0;
}

int ferry__task_cuda(ferry_task *task, ferry_cuda_stream *stream)
{
    return enter(task, &ferry__cuda, "cuda:0", (void **)stream);
}

int ferry__task_opencl(ferry_task *task, const char *device, ferry_cl_queue *queue)
{
    return enter(task, &ferry__opencl, device ? device : "opencl:0", (void **)queue);
}

int ferry__gpu_alloc(ferry_task *task, size_t size, unsigned access, ferry_buf **out)
{
    struct gpu_state *gpu = &runner_of(task)->gpu;
    int err = ferry__task_cuda(task, &(ferry_cuda_stream){0});
    if (err)
        return err;
    ferry_buf **grown = reallocarray(gpu->allocated, gpu->allocated_count + 1, sizeof(ferry_buf *));
    if (!grown)
        return fail_memory();
    gpu->allocated = grown;
    ferry_buf_opts opts = {.device = gpu->device->name, .read_only = !(access & FERRY_WRITE)};
    err = ferry_buf_new(out, size, &opts);
    if (!err)
        grown[gpu->allocated_count++] = ferry_buf_ref(*out);
    return err;
}

/* Waits for the stream, and for what it wrote in views to be back on the host. */
static int finish_work(struct runner *runner)
{
    struct gpu_state *gpu = &runner->gpu;
    const struct driver *driver = gpu->device->driver;
    int err = 0;
    for (unsigned i = 0; driver->view && !err && i < runner->arrival.count; i++) {
        const ferry_task_buf *buf = &runner->bufs[i];
        if (buf->device_data && (buf->access & FERRY_WRITE))
            err = driver->view_sync(buf->device_data, buf->data, 0, buf->len, FROM_DEVICE,
                                    gpu->stream);
    }
    return driver->stream_finish(gpu->device, gpu->stream, true) ?: err;
}

int ferry__gpu_finish(struct runner *runner, int err)
{
    struct gpu_state *gpu = &runner->gpu;
    if (gpu->stage == GPU_ENTERED)
        err = finish_work(runner);
    else if (gpu->stage == GPU_REFUSED)
        err = fail(gpu->error, "in the worker: %s", gpu->why);
    else if (!err)
        err = fail_plain(-ENOTSUP, "the call has a buffer on a GPU, and the function works only on "
                                   "the host: it did not call ferry_task_cuda");
    for (unsigned i = 0; i < runner->arrival.count; i++) {
        if (runner->bufs[i].device_data && gpu->device->driver->view)
            gpu->device->driver->view_free(runner->bufs[i].device_data);
        runner->bufs[i].device_data = NULL;
    }
    while (gpu->allocated_count)
        ferry_buf_unref(gpu->allocated[--gpu->allocated_count]);
    free(gpu->allocated);
    gpu->allocated = NULL;
    gpu->stage = GPU_UNUSED;
    return err;
}

void ferry__gpu_close(struct runner *runner)
{
    struct gpu_state *gpu = &runner->gpu;
    if (gpu->device)
        gpu->device->driver->stream_close(gpu->device, gpu->stream);
    gpu->device = NULL;
}
