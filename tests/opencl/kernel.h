#ifndef TESTS_OPENCL_KERNEL_H
#define TESTS_OPENCL_KERNEL_H

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>

/* Queues a kernel that makes each byte of `dst` one more than that of `src`. */
cl_int queue_increment(cl_command_queue queue, cl_mem dst, cl_mem src, size_t len);

#endif
