/* NVIDIA GPUs, through the driver's virtual-memory calls and the device's primary context. */
#include <stdio.h>

#include "base/bytes.h"
#include "base/heap.h"
#include "base/status.h"
#include "device/cuda/driver.h"
#include "device/device.h"

/* A gate is a word of pinned memory that a stream waits on, until the host adds one to it. Its
 * count never goes back, so it can be used again at once. A host function that blocked would do
 * too, but the driver may run those of all streams on one thread. */
typedef struct gate_t {
  _Atomic uint32_t openings;
  struct gate_t *next_spare;
} gate_t;

typedef struct gate_page_t {
  gate_t gates[255];
  struct gate_page_t *next;
} gate_page_t;

typedef struct {
  pond_device_t device;
  pond_cu_driver_t cu;
  int handle; /* the CUdevice */
  void *context;
  pond_cu_allocation_t allocation;

  pond_mutex_t gate_lock;
  gate_page_t *gate_pages;
  gate_t *spare_gates;
} gpu_t;

static gpu_t *gpu_of(pond_device_t *device) { return (gpu_t *)device; }

static pond_status_t check(gpu_t *gpu, const char *call, int result) {
  if (result == POND_CU_SUCCESS) return POND_OK;
  if (pond_cu_is_fatal(result)) pond_device_lose(&gpu->device);
  return POND_FAIL(result == POND_CU_ERROR_OUT_OF_MEMORY ? POND_OUT_OF_MEMORY : POND_DEVICE_ERROR,
                   "%s failed on %s: %s (error %d).", call, gpu->device.traits.name,
                   pond_cu_describe(&gpu->cu, result), result);
}

#define CALL(gpu, name, ...) check(gpu, #name, (gpu)->cu.name(__VA_ARGS__))

/* The caller's thread may have any context or none, so ours is pushed around each call. */
static bool push(gpu_t *gpu) { return CALL(gpu, cuCtxPushCurrent, gpu->context) == POND_OK; }

/* For a query, `out_ready` is set, and "not ready" is no failure. */
static pond_status_t pop(gpu_t *gpu, const char *call, int result, bool *out_ready) {
  void *ours;
  gpu->cu.cuCtxPopCurrent(&ours);
  if (out_ready) *out_ready = result == POND_CU_SUCCESS;
  return out_ready && result == POND_CU_ERROR_NOT_READY ? POND_OK : check(gpu, call, result);
}

#define QUERY(device, out_ready, name, ...)                                          \
  (push(gpu_of(device))                                                              \
       ? pop(gpu_of(device), #name, gpu_of(device)->cu.name(__VA_ARGS__), out_ready) \
       : POND_DEVICE_ERROR)
#define IN_CONTEXT(device, name, ...) QUERY(device, NULL, name, __VA_ARGS__)

/* ---- Memory ---- */

static pond_status_t cuda_reserve(pond_device_t *device, uint64_t size, uint64_t alignment,
                                  uint64_t *out_address) {
  return IN_CONTEXT(device, cuMemAddressReserve, out_address, size, alignment, 0, 0);
}

static void cuda_unreserve(pond_device_t *device, uint64_t address, uint64_t size) {
  (void)IN_CONTEXT(device, cuMemAddressFree, address, size);
}

static pond_status_t cuda_page_create(pond_device_t *device, uint64_t size, pond_page_t *out_page) {
  return IN_CONTEXT(device, cuMemCreate, out_page, size, &gpu_of(device)->allocation, 0);
}

static void cuda_page_destroy(pond_device_t *device, pond_page_t page, uint64_t size) {
  (void)size;
  (void)IN_CONTEXT(device, cuMemRelease, page);
}

static pond_status_t cuda_map(pond_device_t *device, uint64_t address, uint64_t size,
                              pond_page_t *page) { /* NOLINT(*-non-const-parameter): the vtable's */
  return IN_CONTEXT(device, cuMemMap, address, size, 0, *page, 0);
}

static pond_status_t cuda_grant(pond_device_t *device, uint64_t address, uint64_t size) {
  const pond_cu_access_t access = {gpu_of(device)->allocation.location, POND_CU_ACCESS_READ_WRITE};
  return IN_CONTEXT(device, cuMemSetAccess, address, size, &access, 1);
}

static pond_status_t cuda_unmap(pond_device_t *device, uint64_t address, uint64_t size) {
  return IN_CONTEXT(device, cuMemUnmap, address, size);
}

/* ---- Streams. These entry points take NULL for the legacy default stream. ---- */

static pond_status_t cuda_stream_create(pond_device_t *device, void **out_stream) {
  return IN_CONTEXT(device, cuStreamCreate, out_stream, POND_CU_STREAM_NON_BLOCKING);
}

static void cuda_stream_destroy(pond_device_t *device, void *stream) {
  (void)IN_CONTEXT(device, cuStreamDestroy, stream);
}

/* Caller has pushed the context. */
static pond_status_t identify(gpu_t *gpu, void *stream, uint64_t *out_id) {
  /* First, since the other questions may ruin a capture. */
  int capture;
  POND_TRY(CALL(gpu, cuStreamIsCapturing, stream, &capture));
  if (capture != POND_CU_CAPTURE_NONE) {
    return POND_FAIL(POND_FAILED_PRECONDITION, "Stream %p is capturing a graph.", stream);
  }
  void *context;
  POND_TRY(CALL(gpu, cuStreamGetCtx, stream, &context));
  if (context != gpu->context) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "Stream %p is not in the primary context of %s.",
                     stream, gpu->device.traits.name);
  }
  return CALL(gpu, cuStreamGetId, stream, out_id);
}

static pond_status_t cuda_stream_identify(pond_device_t *device, void *stream, uint64_t *out_id) {
  gpu_t *gpu = gpu_of(device);
  if (!push(gpu)) return POND_DEVICE_ERROR;
  pond_status_t status = identify(gpu, stream, out_id);
  void *ours;
  gpu->cu.cuCtxPopCurrent(&ours);
  return status;
}

static pond_status_t cuda_stream_query(pond_device_t *device, void *stream, bool *out_idle) {
  return QUERY(device, out_idle, cuStreamQuery, stream);
}

static pond_status_t cuda_stream_synchronize(pond_device_t *device, void *stream) {
  return IN_CONTEXT(device, cuStreamSynchronize, stream);
}

static pond_status_t cuda_stream_wait(pond_device_t *device, void *stream, void *event) {
  return IN_CONTEXT(device, cuStreamWaitEvent, stream, event, 0);
}

static pond_status_t cuda_launch(pond_device_t *device, void *stream, void (*function)(void *),
                                 void *arg) {
  return IN_CONTEXT(device, cuLaunchHostFunc, stream, function, arg);
}

static pond_status_t cuda_copy(pond_device_t *device, void *stream, void *to, const void *from,
                               size_t size) {
  return IN_CONTEXT(device, cuMemcpyAsync, (uintptr_t)to, (uintptr_t)from, size, stream);
}

static pond_status_t cuda_fill(pond_device_t *device, void *stream, void *to, uint8_t value,
                               size_t size) {
  return IN_CONTEXT(device, cuMemsetD8Async, (uintptr_t)to, value, size, stream);
}

/* ---- Events ---- */

static pond_status_t cuda_event_create(pond_device_t *device, void **out_event) {
  return IN_CONTEXT(device, cuEventCreate, out_event, POND_CU_EVENT_DISABLE_TIMING);
}

static void cuda_event_destroy(pond_device_t *device, void *event) {
  (void)IN_CONTEXT(device, cuEventDestroy, event);
}

static pond_status_t cuda_event_record(pond_device_t *device, void *event, void *stream) {
  return IN_CONTEXT(device, cuEventRecord, event, stream);
}

static pond_status_t cuda_event_query(pond_device_t *device, void *event, bool *out_done) {
  return QUERY(device, out_done, cuEventQuery, event);
}

static pond_status_t cuda_event_wait_any(pond_device_t *device, void *const *events, size_t count) {
  (void)count;
  return IN_CONTEXT(device, cuEventSynchronize, events[0]);
}

static pond_status_t cuda_event_wait_until(pond_device_t *device, void *event, uint64_t deadline) {
  for (uint64_t pause = POND_SHORTEST_PAUSE;; pause = pond_longer_pause(pause)) {
    bool done;
    POND_TRY(cuda_event_query(device, event, &done));
    uint64_t left = pond_excess(deadline, pond_time_now());
    if (done || left == 0) return done ? POND_OK : POND_TIMED_OUT;
    pond_sleep(pond_min(pause, left));
  }
}

/* ---- Gates ---- */

static void keep_gate(gpu_t *gpu, gate_t *gate) {
  gate->next_spare = gpu->spare_gates;
  gpu->spare_gates = gate;
}

/* Caller holds gate_lock, which is dropped meanwhile: pinning may wait for a stream behind a gate.
 */
static pond_status_t add_gates(gpu_t *gpu) {
  void *memory = NULL;
  pond_unlock(&gpu->gate_lock);
  pond_status_t status = IN_CONTEXT(&gpu->device, cuMemHostAlloc, &memory, sizeof(gate_page_t),
                                    POND_CU_HOST_ALLOC_DEVICE_MAP);
  pond_lock(&gpu->gate_lock);
  POND_TRY(status);
  gate_page_t *page = memory;
  *page = (gate_page_t){.next = gpu->gate_pages};
  gpu->gate_pages = page;
  for (size_t i = 0; i < sizeof page->gates / sizeof *page->gates; i++)
    keep_gate(gpu, &page->gates[i]);
  return POND_OK;
}

static void cuda_gate_open(pond_device_t *device, void *gate) {
  gpu_t *gpu = gpu_of(device);
  atomic_fetch_add(&((gate_t *)gate)->openings, 1);
  pond_lock(&gpu->gate_lock);
  keep_gate(gpu, gate);
  pond_unlock(&gpu->gate_lock);
}

static pond_status_t cuda_gate_close(pond_device_t *device, void *stream, void **out_gate) {
  gpu_t *gpu = gpu_of(device);
  if (!gpu->cu.cuMemHostAlloc || !gpu->cu.cuMemFreeHost || !gpu->cu.cuStreamWaitValue32) {
    return POND_FAIL(POND_UNAVAILABLE, "The CUDA driver cannot make a stream wait for the host.");
  }
  pond_lock(&gpu->gate_lock);
  pond_status_t status = gpu->spare_gates ? POND_OK : add_gates(gpu);
  gate_t *gate = gpu->spare_gates;
  if (status == POND_OK) gpu->spare_gates = gate->next_spare;
  pond_unlock(&gpu->gate_lock);
  POND_TRY(status);

  /* Under unified addressing, the host's pointer to pinned memory is the device's too. */
  status = IN_CONTEXT(device, cuStreamWaitValue32, stream, (uintptr_t)&gate->openings,
                      atomic_load(&gate->openings) + 1, POND_CU_WAIT_VALUE_AT_LEAST);
  if (status != POND_OK) cuda_gate_open(device, gate);
  *out_gate = gate;
  return status;
}

/* ---- The device ---- */

static void cuda_close(pond_device_t *device) {
  gpu_t *gpu = gpu_of(device);
  for (gate_page_t *page = gpu->gate_pages, *next; page; page = next) {
    next = page->next;
    (void)IN_CONTEXT(device, cuMemFreeHost, page); /* which waits for the streams that read it */
  }
  if (gpu->context) gpu->cu.cuDevicePrimaryCtxRelease(gpu->handle);
  pond_heap_free(gpu);
}

static const pond_device_ops_t cuda_ops = {
    .close = cuda_close,
    .reserve = cuda_reserve,
    .unreserve = cuda_unreserve,
    .page_create = cuda_page_create,
    .page_destroy = cuda_page_destroy,
    .map = cuda_map,
    .grant = cuda_grant,
    .unmap = cuda_unmap,
    .stream_create = cuda_stream_create,
    .stream_destroy = cuda_stream_destroy,
    .stream_identify = cuda_stream_identify,
    .stream_query = cuda_stream_query,
    .stream_synchronize = cuda_stream_synchronize,
    .stream_wait = cuda_stream_wait,
    .launch = cuda_launch,
    .copy = cuda_copy,
    .fill = cuda_fill,
    .event_create = cuda_event_create,
    .event_destroy = cuda_event_destroy,
    .event_record = cuda_event_record,
    .event_query = cuda_event_query,
    .event_wait_any = cuda_event_wait_any,
    .event_wait_until = cuda_event_wait_until,
    .gate_close = cuda_gate_close,
    .gate_open = cuda_gate_open,
};

static pond_status_t find_gpu(gpu_t *gpu, int ordinal) {
  const char *name = gpu->device.traits.name;
  int count, has_virtual_memory;
  POND_TRY(CALL(gpu, cuDeviceGetCount, &count));
  if (ordinal >= count) {
    return POND_FAIL(POND_NOT_FOUND, "There is no %s; the driver sees %d GPU%s.", name, count,
                     count == 1 ? "" : "s");
  }
  POND_TRY(CALL(gpu, cuDeviceGet, &gpu->handle, ordinal));
  POND_TRY(CALL(gpu, cuDeviceGetAttribute, &has_virtual_memory, POND_CU_ATTRIBUTE_VIRTUAL_MEMORY,
                gpu->handle));
  if (has_virtual_memory) return POND_OK;
  return POND_FAIL(POND_UNAVAILABLE, "%s does not support virtual memory management.", name);
}

static pond_status_t connect(gpu_t *gpu, int ordinal) {
  pond_device_traits_t *traits = &gpu->device.traits;
  POND_TRY(pond_cu_load(&gpu->cu));
  POND_TRY(find_gpu(gpu, ordinal));
  size_t capacity, granularity = 0;
  POND_TRY(
      CALL(gpu, cuDeviceGetName, traits->description, sizeof traits->description, gpu->handle));
  POND_TRY(CALL(gpu, cuDeviceTotalMem, &capacity, gpu->handle));
  void *context;
  POND_TRY(CALL(gpu, cuDevicePrimaryCtxRetain, &context, gpu->handle));
  gpu->context = context;
  gpu->allocation = (pond_cu_allocation_t){
      .type = POND_CU_ALLOCATION_PINNED,
      .location = {POND_CU_LOCATION_DEVICE, ordinal},
  };
  POND_TRY(IN_CONTEXT(&gpu->device, cuMemGetAllocationGranularity, &granularity, &gpu->allocation,
                      POND_CU_GRANULARITY_MINIMUM));
  traits->capacity = capacity;
  traits->page_size = pond_max(granularity, 2 * POND_MIB);
  return POND_OK;
}

pond_status_t pond_cuda_open(unsigned ordinal, pond_device_t **out_device) {
  gpu_t *gpu = pond_heap_alloc(sizeof *gpu);
  if (!gpu) return POND_OUT_OF_MEMORY;
  pond_device_t *device = &gpu->device;
  device->ops = &cuda_ops;
  device->traits = (pond_device_traits_t){
      .platform = POND_PLATFORM_CUDA,
      .maps_pages = true,
      .memory_kinds = 1,
      .alignment = 256,
      .pages_are_costly = true,
      .aliases_pages = true,
      .can_be_lost = true,
      .shares_events = true,
      .default_alias = POND_CU_STREAM_LEGACY,
      .per_thread = POND_CU_STREAM_PER_THREAD,
  };
  snprintf(device->traits.name, sizeof device->traits.name, "cuda:%u", ordinal);
  pond_status_t status = connect(gpu, (int)ordinal);
  if (status == POND_OK) {
    *out_device = device;
  } else {
    cuda_close(device);
  }
  return status;
}
