/* The driver table for OpenCL. It has no memory of its own, only views of the host's. A stream is a
 * command queue, which knows its own device and context. */
#include "base/log.h"
#include "device/device.h"

#include <dlfcn.h>
#include <stdio.h>

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

#define CALLS(X)                                                                                   \
    X(clCreateBuffer)                                                                              \
    X(clCreateCommandQueue)                                                                        \
    X(clCreateContext)                                                                             \
    X(clEnqueueBarrierWithWaitList)                                                                \
    X(clEnqueueMarkerWithWaitList)                                                                 \
    X(clEnqueueReadBuffer)                                                                         \
    X(clEnqueueWriteBuffer)                                                                        \
    X(clFinish)                                                                                    \
    X(clFlush)                                                                                     \
    X(clGetDeviceIDs)                                                                              \
    X(clGetDeviceInfo)                                                                             \
    X(clGetEventInfo)                                                                              \
    X(clGetMemObjectInfo)                                                                          \
    X(clGetPlatformIDs)                                                                            \
    X(clReleaseCommandQueue)                                                                       \
    X(clReleaseEvent)                                                                              \
    X(clReleaseMemObject)                                                                          \
    X(clSetMemObjectDestructorCallback)                                                            \
    X(clWaitForEvents)

static struct {
    CALLS(DECLARE_CALL)
} cl;

struct opencl_device {
    struct device device;
    cl_device_id id;
    cl_context context; /* ferry's own, made at first use under the mutex */
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct opencl_device found[MOST_DEVICES];
static struct roster roster;

static int check(cl_int result, const char *what)
{
    if (result == CL_MEM_OBJECT_ALLOCATION_FAILURE || result == CL_OUT_OF_HOST_MEMORY)
        return fail(-ENOMEM, "cannot %s: OpenCL is out of memory", what);
    return result ? fail(-EIO, "cannot %s: OpenCL error %d", what, result) : 0;
}

static void add_device(cl_device_id id)
{
    struct opencl_device *opencl = &found[roster.count];
    char model[128] = "", version[256] = "";
    cl_ulong bytes = 0;
    cl_bool unified = false;
    cl.clGetDeviceInfo(id, CL_DEVICE_NAME, sizeof model, model, NULL);
    cl.clGetDeviceInfo(id, CL_DEVICE_VERSION, sizeof version, version, NULL);
    cl.clGetDeviceInfo(id, CL_DEVICE_GLOBAL_MEM_SIZE, sizeof bytes, &bytes, NULL);
    cl.clGetDeviceInfo(id, CL_DEVICE_HOST_UNIFIED_MEMORY, sizeof unified, &unified, NULL);
    opencl->id = id;
    opencl->device.driver = &ferry__opencl;
    snprintf(opencl->device.name, sizeof opencl->device.name, "opencl:%u", roster.count % 100);
    snprintf(opencl->device.properties, sizeof opencl->device.properties, "%s, %zu MiB, %.10s; %s",
             model, (size_t)(bytes / MiB), version,
             unified ? "it shares the host's memory" : "host buffers are copied to it");
    roster.devices[roster.count++] = &opencl->device;
}

static int load(void)
{
#define ENTRY(name) {#name, (void **)&cl.name},
    static const struct call_slot slots[] = {CALLS(ENTRY)};
    void *loader = dlopen("libOpenCL.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!loader)
        return fail_plain(-ENODEV, "the OpenCL loader is missing; install ocl-icd-libopencl1");
    int err = ferry__find_calls(loader, "the OpenCL loader", slots, COUNT(slots));
    if (err)
        return err;
    cl_platform_id platforms[MOST_DEVICES];
    cl_uint platform_count = 0;
    cl.clGetPlatformIDs(COUNT(platforms), platforms, &platform_count);
    for (cl_uint i = 0; i < min_u64(platform_count, COUNT(platforms)); i++) {
        cl_device_id ids[MOST_DEVICES];
        cl_uint count = 0;
        cl.clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, COUNT(ids), ids, &count);
        for (cl_uint j = 0; j < count && roster.count < MOST_DEVICES; j++)
            add_device(ids[j]);
    }
    if (!roster.count)
        return fail_plain(-ENODEV, "the OpenCL loader finds no device; install its driver, or "
                                   "pocl-opencl-icd for the CPU");
    ferry__devices_starting();
    return 0;
}

static int start(struct device *const **devices, unsigned *count)
{
    return ferry__roster_call(&roster, load, devices, count);
}

static struct device *current(void)
{
    return roster.devices[0];
}

static void pass_message(const char *message, const void *detail, size_t len, void *user)
{
    (void)detail, (void)len, (void)user;
    ferry__log(FERRY_LOG_INFO, "OpenCL: %s", message);
}

static int own_context(struct device *device, cl_context *out)
{
    struct opencl_device *opencl = container_of(device, struct opencl_device, device);
    cl_int result = CL_SUCCESS;
    pthread_mutex_lock(&mutex);
    if (!opencl->context)
        opencl->context = cl.clCreateContext(NULL, 1, &opencl->id, pass_message, NULL, &result);
    *out = opencl->context;
    pthread_mutex_unlock(&mutex);
    return check(result, "make a context");
}

static int view(struct device *device, void *context, void *host, size_t size, bool writable,
                void **out)
{
    cl_int result;
    int err = context ? 0 : own_context(device, (cl_context *)&context);
    if (err)
        return err;
    *out = cl.clCreateBuffer(
        context, CL_MEM_USE_HOST_PTR | (writable ? CL_MEM_READ_WRITE : CL_MEM_READ_ONLY), size,
        host, &result);
    return check(result, "make a cl_mem");
}

static void call_back(cl_mem mem, void *arg)
{
    struct farewell *farewell = arg;
    (void)mem;
    farewell->run(farewell);
}

static int view_watch(void *mem, struct farewell *farewell)
{
    return check(cl.clSetMemObjectDestructorCallback(mem, call_back, farewell), "follow a cl_mem");
}

/* With the cl_mem's own host pointer, which a device that shares memory has no need to copy. */
static int view_sync(void *mem, void *host, size_t offset, size_t len, enum direction direction,
                     void *queue)
{
    char *start_of_view = NULL;
    cl.clGetMemObjectInfo(mem, CL_MEM_HOST_PTR, sizeof start_of_view, &start_of_view, NULL);
    if (start_of_view != host)
        return fail_plain(-EINVAL, "the cl_mem was not made of this buffer");
    char *at = start_of_view + offset;
    return check(direction == TO_DEVICE
                     ? cl.clEnqueueWriteBuffer(queue, mem, false, offset, len, at, 0, NULL, NULL)
                     : cl.clEnqueueReadBuffer(queue, mem, false, offset, len, at, 0, NULL, NULL),
                 "synchronise a cl_mem");
}

static void view_free(void *mem)
{
    cl.clReleaseMemObject(mem);
}

static int stream_open(struct device *device, void **queue)
{
    cl_context context;
    cl_int result;
    int err = own_context(device, &context);
    if (err)
        return err;
    *queue = cl.clCreateCommandQueue(
        context, container_of(device, struct opencl_device, device)->id, 0, &result);
    return check(result, "make a queue");
}

static void stream_close(struct device *device, void *queue)
{
    (void)device;
    cl.clReleaseCommandQueue(queue);
}

static int stream_finish(struct device *device, void *queue, bool wait)
{
    (void)device;
    return wait ? check(cl.clFinish(queue), "finish the device's work") : -EAGAIN;
}

static void mark_free(struct device *device, void *event)
{
    (void)device;
    cl.clReleaseEvent(event);
}

static int mark(struct device *device, void **event, void *queue)
{
    if (*event)
        mark_free(device, *event);
    *event = NULL;
    return check(cl.clEnqueueMarkerWithWaitList(queue, 0, NULL, (cl_event *)event)
                     ?: cl.clFlush(queue),
                 "follow the queue");
}

static int mark_reached(struct device *device, void *event, bool wait)
{
    cl_int status = CL_COMPLETE;
    cl_int result = wait ? cl.clWaitForEvents(1, (cl_event *)&event)
                         : cl.clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS,
                                             sizeof status, &status, NULL);
    (void)device;
    return !result && status > CL_COMPLETE ? -EAGAIN
                                           : check(result ?: status, "finish the device's work");
}

static int await_mark(struct device *device, void *event, void *queue)
{
    cl_int result = cl.clEnqueueBarrierWithWaitList(queue, 1, (cl_event *)&event, NULL);
    (void)device;
    return result == CL_INVALID_CONTEXT ? -EAGAIN : check(result, "order the queue");
}

const struct driver ferry__opencl = {
    .start = start,
    .current = current,
    .view = view,
    .view_watch = view_watch,
    .view_sync = view_sync,
    .view_free = view_free,
    .stream_open = stream_open,
    .stream_close = stream_close,
    .stream_finish = stream_finish,
    .mark = mark,
    .mark_reached = mark_reached,
    .await_mark = await_mark,
    .mark_free = mark_free,
};
