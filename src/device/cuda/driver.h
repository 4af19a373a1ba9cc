/* The parts of the CUDA driver's ABI that we use, and their loading at run time. */
#ifndef POND_DEVICE_CUDA_DRIVER_H
#define POND_DEVICE_CUDA_DRIVER_H

#include <millpond/status.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
  POND_CU_SUCCESS = 0,
  POND_CU_ERROR_OUT_OF_MEMORY = 2,
  POND_CU_ERROR_NOT_READY = 600,
  POND_CU_ATTRIBUTE_VIRTUAL_MEMORY = 102,
  POND_CU_ALLOCATION_PINNED = 1,
  POND_CU_LOCATION_DEVICE = 1,
  POND_CU_ACCESS_READ_WRITE = 3,
  POND_CU_GRANULARITY_MINIMUM = 0,
  POND_CU_STREAM_NON_BLOCKING = 1,
  POND_CU_EVENT_DISABLE_TIMING = 2,
  POND_CU_CAPTURE_NONE = 0,
  POND_CU_HOST_ALLOC_DEVICE_MAP = 2,
  POND_CU_WAIT_VALUE_AT_LEAST = 0,
};
#define POND_CU_STREAM_LEGACY ((void *)1)
#define POND_CU_STREAM_PER_THREAD ((void *)2)

typedef struct {
  int type, id;
} pond_cu_location_t;

typedef struct {
  int type, handle_types;
  pond_cu_location_t location;
  void *win32_metadata;
  uint8_t flags[8];
} pond_cu_allocation_t;

typedef struct {
  pond_cu_location_t location;
  int flags;
} pond_cu_access_t;

/* X(name, suffix of the exported version, parameters). Each returns a CUresult. A bare name is the
 * oldest ABI of a function, so some need a suffix. */
#define POND_CU_FUNCTIONS(X)                                                          \
  X(cuInit, "", (unsigned))                                                           \
  X(cuGetErrorString, "", (int, const char **))                                       \
  X(cuDeviceGetCount, "", (int *))                                                    \
  X(cuDeviceGet, "", (int *, int))                                                    \
  X(cuDeviceGetName, "", (char *, int, int))                                          \
  X(cuDeviceGetAttribute, "", (int *, int, int))                                      \
  X(cuDeviceTotalMem, "_v2", (size_t *, int))                                         \
  X(cuDevicePrimaryCtxRetain, "", (void **, int))                                     \
  X(cuDevicePrimaryCtxRelease, "_v2", (int))                                          \
  X(cuCtxPushCurrent, "_v2", (void *))                                                \
  X(cuCtxPopCurrent, "_v2", (void **))                                                \
  X(cuMemGetAllocationGranularity, "", (size_t *, const pond_cu_allocation_t *, int)) \
  X(cuMemAddressReserve, "", (uint64_t *, size_t, size_t, uint64_t, uint64_t))        \
  X(cuMemAddressFree, "", (uint64_t, size_t))                                         \
  X(cuMemCreate, "", (uint64_t *, size_t, const pond_cu_allocation_t *, uint64_t))    \
  X(cuMemRelease, "", (uint64_t))                                                     \
  X(cuMemMap, "", (uint64_t, size_t, size_t, uint64_t, uint64_t))                     \
  X(cuMemUnmap, "", (uint64_t, size_t))                                               \
  X(cuMemSetAccess, "", (uint64_t, size_t, const pond_cu_access_t *, size_t))         \
  X(cuMemcpyAsync, "", (uint64_t, uint64_t, size_t, void *))                          \
  X(cuMemsetD8Async, "", (uint64_t, unsigned char, size_t, void *))                   \
  X(cuLaunchHostFunc, "", (void *, void (*)(void *), void *))                         \
  X(cuStreamCreate, "", (void **, unsigned))                                          \
  X(cuStreamDestroy, "_v2", (void *))                                                 \
  X(cuStreamGetCtx, "", (void *, void **))                                            \
  X(cuStreamGetId, "", (void *, uint64_t *))                                          \
  X(cuStreamIsCapturing, "", (void *, int *))                                         \
  X(cuStreamQuery, "", (void *))                                                      \
  X(cuStreamSynchronize, "", (void *))                                                \
  X(cuStreamWaitEvent, "", (void *, void *, unsigned))                                \
  X(cuEventCreate, "", (void **, unsigned))                                           \
  X(cuEventDestroy, "_v2", (void *))                                                  \
  X(cuEventRecord, "", (void *, void *))                                              \
  X(cuEventQuery, "", (void *))                                                       \
  X(cuEventSynchronize, "", (void *))

/* Those that only gates need. Without them the rest still works. */
#define POND_CU_OPTIONAL_FUNCTIONS(X)                \
  X(cuMemHostAlloc, "", (void **, size_t, unsigned)) \
  X(cuMemFreeHost, "", (void *))                     \
  X(cuStreamWaitValue32, "_v2", (void *, uint64_t, uint32_t, unsigned))

typedef struct {
#define POND_CU_DECLARE(name, suffix, parameters) \
  int(*name) parameters; /* NOLINT(*-parentheses) \
                          */
  POND_CU_FUNCTIONS(POND_CU_DECLARE)
  POND_CU_OPTIONAL_FUNCTIONS(POND_CU_DECLARE)
#undef POND_CU_DECLARE
} pond_cu_driver_t;

/* Loads and initialises the driver, which then stays loaded. POND_UNAVAILABLE says what is missing.
 */
pond_status_t pond_cu_load(pond_cu_driver_t *out_driver);

/* Whether a CUresult leaves the context unusable, with none of its work running. */
bool pond_cu_is_fatal(int result);

/* The driver's own words for a CUresult. */
const char *pond_cu_describe(const pond_cu_driver_t *driver, int result);

#endif
