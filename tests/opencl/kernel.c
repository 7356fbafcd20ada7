#include "kernel.h"

static const char *source = "kernel void increment(global uchar *dst, global const uchar *src)"
                            "{ dst[get_global_id(0)] = src[get_global_id(0)] + 1; }";

/* A process has one context, so the kernel is built once. */
static cl_kernel kernel_for(cl_command_queue queue)
{
    static cl_kernel kernel;
    cl_context context = NULL;

    if (kernel)
        return kernel;
    clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &context, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    clBuildProgram(program, 0, NULL, NULL, NULL, NULL);
    return kernel = clCreateKernel(program, "increment", NULL);
}

cl_int queue_increment(cl_command_queue queue, cl_mem dst, cl_mem src, size_t len)
{
    cl_kernel kernel = kernel_for(queue);

    return clSetKernelArg(kernel, 0, sizeof(cl_mem), &dst)
               ?: clSetKernelArg(kernel, 1, sizeof(cl_mem), &src)
               ?: clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &len, &(size_t){1}, 0, NULL, NULL);
}
