/* Host buffers and OpenCL. No OpenCL header is needed here, and the loader is found at run time.
 *
 * OpenCL cannot share memory between processes, so buffers stay on the host and a device is given
 * a view of them; the device "opencl:0" makes a host buffer, once that device is known to exist. A
 * device that shares the host's memory copies nothing. Any thread may make these calls.
 *
 * -ENODEV: there is no OpenCL device. -EIO: the driver failed. */
#ifndef FERRY_OPENCL_H
#define FERRY_OPENCL_H

#include <ferry/buf.h>
#include <ferry/handles.h>

typedef enum {
    FERRY_TO_DEVICE = 1,
    FERRY_TO_HOST,
} ferry_direction;

/* Makes a cl_mem of a host buffer, with its present bytes, in the caller's cl_context. The caller
 * releases it; until it is gone and its commands are done, the buffer is neither freed
 * nor reused. */
FERRY_API int ferry_opencl_mem(ferry_buf *buf, ferry_cl_context context, ferry_cl_mem *out);

/* Queues an update of a range on one side from the other; `mem` is from ferry_opencl_mem for `buf`.
 * The range is held as by ferry_cuda_copy, so ferry_buf_wait makes this blocking. */
FERRY_API int ferry_opencl_sync(ferry_buf *buf, ferry_cl_mem mem, size_t offset, size_t len,
                                ferry_direction direction, ferry_cl_queue queue);

#endif
