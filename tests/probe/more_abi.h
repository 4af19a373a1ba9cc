/* The parts of the drivers' APIs that probes use and the library does not. */
#ifndef POND_TESTS_PROBE_MORE_ABI_H
#define POND_TESTS_PROBE_MORE_ABI_H

#include "device/gpu/abi.h"

enum {
  ATTRIBUTE_EXPORTS_DESCRIPTORS = 103,
  ATTRIBUTE_RDMA_PAGES = 110,
  POINTER_IS_RDMA_CAPABLE = 15,
  HANDLE_DESCRIPTOR = 1,
  RDMA_FLAG_INDEX = 1, /* in pond_cu_allocation_t's flags */
  CAPTURE_GLOBAL = 0,
};

/* clang-format off */
#define MORE_FUNCTIONS(X)                                                                          \
  X(alloc_async, cuMemAllocAsync, hipMallocAsync, (uint64_t *, size_t, void *))                    \
  X(free_async, cuMemFreeAsync, hipFreeAsync, (uint64_t, void *))                                  \
  X(begin_capture, cuStreamBeginCapture_v2, hipStreamBeginCapture, (void *, int))                  \
  X(end_capture, cuStreamEndCapture, hipStreamEndCapture, (void *, void **))                       \
  X(instantiate, cuGraphInstantiateWithFlags, hipGraphInstantiateWithFlags,                        \
    (void **, void *, uint64_t))                                                                   \
  X(graph_launch, cuGraphLaunch, hipGraphLaunch, (void *, void *))                                 \
  X(graph_destroy, cuGraphDestroy, hipGraphDestroy, (void *))                                      \
  X(executable_destroy, cuGraphExecDestroy, hipGraphExecDestroy, (void *))

#define MORE_CU_FUNCTIONS(X)                                                                       \
  X(cuDriverGetVersion, (int *))                                                                   \
  X(cuCtxSetCurrent, (void *))                                                                     \
  X(cuMemGetAddressRange_v2, (uint64_t *, size_t *, uint64_t))                                     \
  X(cuMemExportToShareableHandle, (void *, uint64_t, int, uint64_t))                               \
  X(cuMemImportFromShareableHandle, (uint64_t *, void *, int))                                     \
  X(cuPointerGetAttribute, (void *, int, uint64_t))                                                \
  X(cuModuleLoadData, (void **, const void *))                                                     \
  X(cuModuleUnload, (void *))                                                                      \
  X(cuModuleGetFunction, (void **, void *, const char *))                                          \
  X(cuLaunchKernel, (void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, \
                     void *, void **, void **))

typedef struct {
  MORE_FUNCTIONS(POND_GPU_DECLARE_SHARED)
  MORE_CU_FUNCTIONS(POND_GPU_DECLARE)
} more_api_t;
/* clang-format on */

#endif
