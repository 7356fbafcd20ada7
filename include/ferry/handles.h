/* CUDA's and OpenCL's own handle types, declared so that ferry needs neither's headers. */
#ifndef FERRY_HANDLES_H
#define FERRY_HANDLES_H

/* A cudaStream_t or a CUstream, of a primary context. NULL is the default stream. */
typedef struct CUstream_st *ferry_cuda_stream;

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): OpenCL's names */
typedef struct _cl_context *ferry_cl_context;
typedef struct _cl_command_queue *ferry_cl_queue; /* one that runs its commands in order */
typedef struct _cl_mem *ferry_cl_mem;
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

#endif
