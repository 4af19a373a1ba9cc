/* NVIDIA GPUs, through the driver's virtual-memory calls and the device's primary context. */
#include "base/bytes.h"
#include "base/heap.h"
#include "device/gpu/gpu.h"

enum { WORDS_AT_A_TIME = 512 };

typedef struct {
  pond_gpu_t gpu;
  void *context;
  pond_cu_allocation_t allocation;
  uint64_t retained; /* the peers whose contexts it retains, under the lock */
} cuda_t;

static cuda_t *cuda_of(void *device) { return device; }

#define DO(device, ...) POND_GPU_DO(pond_gpu_of(device), __VA_ARGS__)

static pond_status_t push_context(pond_gpu_t *gpu, int *out_before) {
  *out_before = 0;
  return POND_GPU_CALL(gpu, cuCtxPushCurrent_v2, cuda_of(gpu)->context);
}

static void pop_context(pond_gpu_t *gpu, int before, bool after_error) {
  (void)before, (void)after_error;
  void *ours;
  gpu->api.cuCtxPopCurrent_v2(&ours);
}

/* ---- Pages ---- */

static pond_status_t cuda_reserve(pond_device_t *device, uint64_t size, uint64_t alignment,
                                  uint64_t *out_address) {
  return DO(device, cuMemAddressReserve, out_address, size, alignment, 0, 0);
}

static void cuda_unreserve(pond_device_t *device, uint64_t address, uint64_t size) {
  (void)DO(device, cuMemAddressFree, address, size);
}

static pond_status_t cuda_page_create(pond_device_t *device, uint64_t size, pond_page_t *out_page) {
  return DO(device, cuMemCreate, out_page, size, &cuda_of(device)->allocation, 0);
}

static void cuda_page_destroy(pond_device_t *device, pond_page_t page, uint64_t size) {
  (void)size;
  (void)DO(device, cuMemRelease, page);
}

static pond_status_t cuda_map(pond_device_t *device, uint64_t address, uint64_t size,
                              pond_page_t *page) { /* NOLINT(*-non-const-parameter): the vtable's */
  return DO(device, cuMemMap, address, size, 0, *page, 0);
}

static pond_cu_access_t access_for(int ordinal) {
  return (pond_cu_access_t){{POND_CU_LOCATION_DEVICE, ordinal}, POND_CU_ACCESS_READ_WRITE};
}

static pond_status_t cuda_grant(pond_device_t *device, uint64_t address, uint64_t size) {
  pond_gpu_t *gpu = pond_gpu_of(device);
  pond_cu_access_t access[1 + POND_MOST_GPUS];
  size_t count = 0;
  access[count++] = access_for(gpu->ordinal);
  for (uint64_t left = atomic_load(&gpu->peers); left; left &= left - 1) {
    access[count++] = access_for(__builtin_ctzll(left));
  }
  return DO(device, cuMemSetAccess, address, size, access, count);
}

static pond_status_t cuda_unmap(pond_device_t *device, uint64_t address, uint64_t size) {
  return DO(device, cuMemUnmap, address, size);
}

/* ---- Peers ---- */

/* Within a visit to the peer. Retaining its context keeps that from being reset, access and all. */
static pond_status_t add_peer(cuda_t *cuda, pond_gpu_t *peer) {
  uint64_t bit = UINT64_C(1) << peer->ordinal;
  if (cuda->retained & bit) return POND_OK;
  int result = peer->api.cuCtxEnablePeerAccess(cuda->context, 0);
  if (result != POND_GPU_PEER_ALREADY_ENABLED) {
    POND_TRY(pond_gpu_check(peer, offsetof(pond_gpu_api_t, cuCtxEnablePeerAccess), result));
  }
  void *context;
  POND_TRY(POND_GPU_CALL(peer, cuDevicePrimaryCtxRetain, &context, peer->handle));
  cuda->retained |= bit;
  atomic_fetch_or(&cuda->gpu.peers, bit);
  return POND_OK;
}

static pond_status_t cuda_allow_peer(pond_device_t *device, pond_device_t *other) {
  pond_gpu_t *gpu = pond_gpu_of(device), *peer = pond_gpu_of(other);
  POND_TRY(pond_gpu_check_peer(gpu, peer));
  pond_lock(&gpu->lock);
  pond_status_t status = POND_GPU_VISIT(peer, add_peer(cuda_of(device), peer));
  pond_unlock(&gpu->lock);
  return status;
}

static pond_status_t drain_peer(pond_gpu_t *gpu, int ordinal, int handle) {
  (void)ordinal;
  void *context;
  POND_TRY(POND_GPU_CALL(gpu, cuDevicePrimaryCtxRetain, &context, handle));
  pond_status_t status = POND_GPU_CALL(gpu, cuCtxPushCurrent_v2, context);
  if (status == POND_OK) {
    status = pond_gpu_drain(gpu);
    gpu->api.cuCtxPopCurrent_v2(&context);
  }
  gpu->api.cuDevicePrimaryCtxRelease_v2(handle);
  return status;
}

/* ---- Streams ---- */

static pond_status_t cuda_stream_create(pond_device_t *device, void **out_stream) {
  return DO(device, stream_create, out_stream, POND_GPU_STREAM_NON_BLOCKING);
}

static void cuda_stream_destroy(pond_device_t *device, void *stream) {
  (void)DO(device, stream_destroy, stream);
}

static pond_status_t identify(pond_gpu_t *gpu, void *stream, uint64_t *out_id) {
  POND_TRY(pond_gpu_check_not_capturing(gpu, stream));
  void *context;
  POND_TRY(POND_GPU_CALL(gpu, cuStreamGetCtx, stream, &context));
  if (context != cuda_of(gpu)->context) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "Stream %p is not in the primary context of %s.",
                     stream, gpu->device.traits.name);
  }
  return POND_GPU_CALL(gpu, cuStreamGetId, stream, out_id);
}

static pond_status_t cuda_stream_identify(pond_device_t *device, void *stream, uint64_t *out_id) {
  pond_gpu_t *gpu = pond_gpu_of(device);
  return POND_GPU_VISIT(gpu, identify(gpu, stream, out_id));
}

static pond_status_t copy(pond_gpu_t *gpu, void *stream, void *to, const void *from, size_t size) {
  POND_TRY(pond_gpu_check_takes_work(gpu, stream));
  return POND_GPU_CALL(gpu, cuMemcpyAsync, to, from, size, stream);
}

static pond_status_t cuda_copy(pond_device_t *device, void *stream, void *to, const void *from,
                               size_t size) {
  pond_gpu_t *gpu = pond_gpu_of(device);
  return POND_GPU_VISIT(gpu, copy(gpu, stream, to, from, size));
}

static pond_status_t record(pond_gpu_t *gpu, void *event, void *stream) {
  POND_TRY(pond_gpu_check_not_capturing(gpu, stream));
  return POND_GPU_CALL(gpu, event_record, event, stream);
}

static pond_status_t cuda_event_record(pond_device_t *device, void *event, void *stream) {
  pond_gpu_t *gpu = pond_gpu_of(device);
  return POND_GPU_VISIT(gpu, record(gpu, event, stream));
}

/* Under unified addressing, the host's pointer to pinned memory is the device's too. */
static pond_status_t words_alloc(pond_gpu_t *gpu, uint64_t *out_address, size_t *out_count) {
  if (!gpu->api.cuStreamWaitValue32_v2) {
    return POND_FAIL(POND_UNAVAILABLE, "The CUDA driver cannot make a stream wait for the host.");
  }
  *out_count = WORDS_AT_A_TIME;
  return POND_GPU_CALL(gpu, alloc_pinned, out_address, WORDS_AT_A_TIME * sizeof(uint64_t),
                       POND_GPU_HOST_MAPPED);
}

static pond_status_t word_await(pond_gpu_t *gpu, void *stream, void *word, uint32_t at_least) {
  return POND_GPU_CALL(gpu, cuStreamWaitValue32_v2, stream, word, at_least, POND_GPU_WAIT_AT_LEAST);
}

/* ---- The device ---- */

static pond_status_t connect(pond_gpu_t *gpu) {
  cuda_t *cuda = cuda_of(gpu);
  pond_device_traits_t *traits = &gpu->device.traits;
  int has_virtual_memory;
  POND_TRY(POND_GPU_CALL(gpu, cuDeviceGetAttribute, &has_virtual_memory,
                         POND_CU_ATTRIBUTE_VIRTUAL_MEMORY, gpu->handle));
  POND_TRY(POND_GPU_CALL(gpu, cuDevicePrimaryCtxRetain, &cuda->context, gpu->handle));
  if (!has_virtual_memory) return POND_OK;

  cuda->allocation = (pond_cu_allocation_t){.type = POND_CU_ALLOCATION_PINNED,
                                            .location = access_for(gpu->ordinal).location};
  size_t granularity = 0;
  POND_TRY(POND_GPU_DO(gpu, cuMemGetAllocationGranularity, &granularity, &cuda->allocation,
                       POND_CU_GRANULARITY_MINIMUM));
  traits->page_size = pond_max(granularity, traits->page_size);
  traits->maps_pages = traits->aliases_pages = true;
  return POND_OK;
}

static void cuda_close(pond_device_t *device) {
  cuda_t *cuda = cuda_of(device);
  pond_gpu_gates_deinit(&cuda->gpu);
  if (cuda->context && pond_driver_enter(device) == POND_OK) {
    const pond_gpu_api_t *api = &cuda->gpu.api;
    for (uint64_t left = cuda->retained; left; left &= left - 1) {
      int handle;
      if (!api->device_get(&handle, __builtin_ctzll(left)))
        api->cuDevicePrimaryCtxRelease_v2(handle);
    }
    api->cuDevicePrimaryCtxRelease_v2(cuda->gpu.handle);
    pond_driver_leave();
  }
  pond_heap_free(cuda);
}

static const pond_device_ops_t ops = {
    POND_GPU_SHARED_OPS,
    .close = cuda_close,
    .allow_peer = cuda_allow_peer,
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
    .copy = cuda_copy,
    .event_record = cuda_event_record,
};

#define SHARED(name, cuda, hip, parameters) {#cuda, offsetof(pond_gpu_api_t, name), false},
#define OPTIONAL(name, parameters) {#name, offsetof(pond_gpu_api_t, name), true},
#define SHARED_OPTIONAL(name, cuda, hip, parameters) {#cuda, offsetof(pond_gpu_api_t, name), true},
/* clang-format off */
static const pond_symbol_t symbols[] = {
    POND_GPU_FUNCTIONS(SHARED)
    POND_GPU_OLDER_FUNCTIONS(SHARED)
    POND_GPU_OPTIONAL_FUNCTIONS(SHARED_OPTIONAL)
    POND_CU_FUNCTIONS(POND_GPU_SYMBOL)
    POND_CU_OPTIONAL_FUNCTIONS(OPTIONAL)
    {0}};
/* clang-format on */

static const pond_gpu_vendor_t nvidia = {
    .platform = POND_PLATFORM_CUDA,
    .library = {"NVIDIA's driver", "CUDA 12.0", {"libcuda.so.1"}, symbols},
    .size = sizeof(cuda_t),
    .ops = &ops,
    .connect = connect,
    .make_current = push_context,
    .restore = pop_context,
    .drain_peer = drain_peer,
    .words_alloc = words_alloc,
    .words_kind = POND_MEMORY_PINNED,
    .word_await = word_await,
};

pond_status_t pond_cuda_open(unsigned ordinal, pond_device_t **out_device) {
  return pond_gpu_open(&nvidia, ordinal, out_device);
}
