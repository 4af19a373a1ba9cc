/* The parts of OpenCL 2.0 that we use. A test checks them against the Khronos headers. */
#ifndef POND_DEVICE_BACKENDS_OPENCL_ABI_H
#define POND_DEVICE_BACKENDS_OPENCL_ABI_H

#include <stddef.h>
#include <stdint.h>

/* X(name, value), for the constant CL_name, which we call POND_CL_name. */
#define POND_CL_CONSTANTS(X)                \
  X(SUCCESS, 0)                             \
  X(COMPLETE, 0)                            \
  X(MEM_OBJECT_ALLOCATION_FAILURE, -4)      \
  X(OUT_OF_RESOURCES, -5)                   \
  X(OUT_OF_HOST_MEMORY, -6)                 \
  X(DEVICE_MAX_MEM_ALLOC_SIZE, 0x1010)      \
  X(DEVICE_GLOBAL_MEM_SIZE, 0x101F)         \
  X(DEVICE_NAME, 0x102B)                    \
  X(DEVICE_SVM_CAPABILITIES, 0x1053)        \
  X(DEVICE_SVM_COARSE_GRAIN_BUFFER, 1)      \
  X(DEVICE_SVM_FINE_GRAIN_BUFFER, 2)        \
  X(QUEUE_CONTEXT, 0x1090)                  \
  X(QUEUE_PROPERTIES, 0x1093)               \
  X(QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, 1) \
  X(MEM_READ_WRITE, 1)                      \
  X(MEM_SVM_FINE_GRAIN_BUFFER, 0x400)       \
  X(EVENT_COMMAND_EXECUTION_STATUS, 0x11D3)

#define POND_CL_DEFINE(name, value) POND_CL_##name = (value),
enum { POND_CL_CONSTANTS(POND_CL_DEFINE) };
#define POND_CL_DEVICE_TYPE_ALL UINT64_C(0xFFFFFFFF)

/* clang-format off */

/* X(result, name, parameters) */
#define POND_CL_FUNCTIONS(X)                                                                       \
  X(int, clGetPlatformIDs, (unsigned, void **, unsigned *))                                        \
  X(int, clGetDeviceIDs, (void *, uint64_t, unsigned, void **, unsigned *))                        \
  X(int, clGetDeviceInfo, (void *, unsigned, size_t, void *, size_t *))                            \
  X(void *, clCreateContext, (const void *, unsigned, void *const *, void *, void *, int *))       \
  X(int, clReleaseContext, (void *))                                                               \
  X(void *, clSVMAlloc, (void *, uint64_t, size_t, unsigned))                                      \
  X(void, clSVMFree, (void *, void *))                                                             \
  X(void *, clCreateCommandQueueWithProperties, (void *, void *, const void *, int *))             \
  X(int, clRetainCommandQueue, (void *))                                                           \
  X(int, clReleaseCommandQueue, (void *))                                                          \
  X(int, clGetCommandQueueInfo, (void *, unsigned, size_t, void *, size_t *))                      \
  X(int, clFlush, (void *))                                                                        \
  X(int, clEnqueueMarkerWithWaitList, (void *, unsigned, void *const *, void **))                  \
  X(int, clEnqueueBarrierWithWaitList, (void *, unsigned, void *const *, void **))                 \
  X(int, clEnqueueSVMMemcpy,                                                                       \
    (void *, unsigned, void *, const void *, size_t, unsigned, void *const *, void **))            \
  X(int, clEnqueueSVMMemFill,                                                                      \
    (void *, void *, const void *, size_t, size_t, unsigned, void *const *, void **))              \
  X(void *, clCreateUserEvent, (void *, int *))                                                    \
  X(int, clSetUserEventStatus, (void *, int))                                                      \
  X(int, clSetEventCallback, (void *, int, void (*)(void *, int, void *), void *))                 \
  X(int, clGetEventInfo, (void *, unsigned, size_t, void *, size_t *))                             \
  X(int, clWaitForEvents, (unsigned, void *const *))                                               \
  X(int, clReleaseEvent, (void *))

/* NOLINTNEXTLINE(bugprone-macro-parentheses) */
#define POND_CL_DECLARE(result, name, parameters) result (*name) parameters;
typedef struct {
  POND_CL_FUNCTIONS(POND_CL_DECLARE)
} pond_cl_api_t;

/* clang-format on */

#endif
