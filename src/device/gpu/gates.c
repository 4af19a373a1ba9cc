/* A gate is a word that a stream waits on, until the host adds one to it. Its count never goes
 * back, so it can be used again at once. A host function that blocked would do too, but a driver
 * may run those of all streams on one thread. */
#include "base/heap.h"
#include "device/gpu/gpu.h"

typedef struct pond_gpu_gate_t {
  _Atomic uint32_t *openings;
  struct pond_gpu_gate_t *next_spare;
} gate_t;

typedef struct pond_gate_batch_t {
  uint64_t words;
  struct pond_gate_batch_t *next;
  gate_t gates[];
} batch_t;

static void keep(pond_gpu_t *gpu, gate_t *gate) {
  gate->next_spare = gpu->spare_gates;
  gpu->spare_gates = gate;
}

static gate_t *take(pond_gpu_t *gpu) {
  pond_lock(&gpu->lock);
  gate_t *gate = gpu->spare_gates;
  if (gate) gpu->spare_gates = gate->next_spare;
  pond_unlock(&gpu->lock);
  return gate;
}

static pond_status_t add_batch(pond_gpu_t *gpu) {
  uint64_t words = 0;
  size_t count = 0;
  POND_TRY(POND_GPU_VISIT(gpu, gpu->vendor->words_alloc(gpu, &words, &count)));
  batch_t *batch = pond_heap_alloc(sizeof *batch + count * sizeof(gate_t));
  if (!batch) {
    pond_gpu_region_free(&gpu->device, gpu->vendor->words_kind, words, 0);
    return POND_OUT_OF_MEMORY;
  }
  pond_lock(&gpu->lock);
  batch->words = words;
  batch->next = gpu->gate_batches;
  gpu->gate_batches = batch;
  for (size_t i = 0; i < count; i++) {
    batch->gates[i].openings = (_Atomic uint32_t *)(words + i * sizeof(uint64_t));
    atomic_init(batch->gates[i].openings, 0);
    keep(gpu, &batch->gates[i]);
  }
  pond_unlock(&gpu->lock);
  return POND_OK;
}

void pond_gpu_gate_open(pond_device_t *device, void *gate) {
  pond_gpu_t *gpu = pond_gpu_of(device);
  if (pond_driver_enter(device) == POND_OK) { /* the word is the driver's memory */
    atomic_fetch_add(((gate_t *)gate)->openings, 1);
    pond_driver_leave();
  }
  atomic_fetch_sub(&device->blocking_gates, 1);
  pond_lock(&gpu->lock);
  keep(gpu, gate);
  pond_unlock(&gpu->lock);
}

static pond_status_t await_opening(pond_gpu_t *gpu, void *stream, gate_t *gate) {
  POND_TRY(pond_gpu_check_not_capturing(gpu, stream));
  return gpu->vendor->word_await(gpu, stream, (void *)gate->openings,
                                 atomic_load(gate->openings) + 1);
}

pond_status_t pond_gpu_gate_close(pond_device_t *device, void *stream, void **out_gate) {
  pond_gpu_t *gpu = pond_gpu_of(device);
  gate_t *gate;
  while (!(gate = take(gpu))) POND_TRY(add_batch(gpu));
  atomic_fetch_add(&device->blocking_gates, 1);
  pond_status_t status = POND_GPU_VISIT(gpu, await_opening(gpu, stream, gate));
  if (status != POND_OK) pond_gpu_gate_open(device, gate);
  *out_gate = gate;
  return status;
}

static pond_status_t synchronize(pond_gpu_t *gpu) {
  return pond_gpu_check(gpu, offsetof(pond_gpu_api_t, synchronize), gpu->api.synchronize());
}

/* Streams may have yet to read the words, and freeing them does not always wait for that. */
void pond_gpu_gates_deinit(pond_gpu_t *gpu) {
  bool unread = gpu->gate_batches && POND_GPU_VISIT(gpu, synchronize(gpu)) != POND_OK &&
                pond_device_is_alive(&gpu->device);
  for (batch_t *batch = gpu->gate_batches, *next; batch; batch = next) {
    next = batch->next;
    if (!unread) pond_gpu_region_free(&gpu->device, gpu->vendor->words_kind, batch->words, 0);
    pond_heap_free(batch);
  }
}
