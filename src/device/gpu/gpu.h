/* What the `cuda` and `hip` back ends share: all that their two APIs agree on.
 *
 * Every driver call is made within a *visit*, which makes our device current whatever the caller's
 * thread had, and lifts the ban that another thread's capture puts on allocating and querying. */
#ifndef POND_DEVICE_GPU_GPU_H
#define POND_DEVICE_GPU_GPU_H

#include "base/status.h"
#include "device/device.h"
#include "device/gpu/abi.h"
#include "device/loader.h"

typedef struct pond_gpu_t pond_gpu_t;

enum { POND_MOST_GPUS = 64 }; /* of those that can be peers */

typedef struct {
  pond_platform_t platform;
  pond_library_t library;
  size_t size; /* of its device, which begins with a pond_gpu_t */
  const pond_device_ops_t *ops;
  /* Optional. Completes the traits, outside any visit. */
  pond_status_t (*connect)(pond_gpu_t *gpu);
  /* Make our device current on this thread, and put back what was. */
  pond_status_t (*make_current)(pond_gpu_t *gpu, int *out_before);
  void (*restore)(pond_gpu_t *gpu, int before, bool after_error);
  /* Within a visit: pond_gpu_drain() with another GPU current, which the process has started. */
  pond_status_t (*drain_peer)(pond_gpu_t *gpu, int ordinal, int handle);
  /* Within a visit: memory for the words of gates, 8 bytes each, and a stream's wait for one. */
  pond_status_t (*words_alloc)(pond_gpu_t *gpu, uint64_t *out_address, size_t *out_count);
  pond_memory_kind_t words_kind;
  pond_status_t (*word_await)(pond_gpu_t *gpu, void *stream, void *word, uint32_t at_least);
} pond_gpu_vendor_t;

struct pond_gpu_t {
  pond_device_t device;
  const pond_gpu_vendor_t *vendor;
  pond_gpu_api_t api;
  int ordinal, handle;
  _Atomic uint64_t peers; /* a bit for the ordinal of each GPU that may use its memory */
  pond_mutex_t lock;      /* guards these, and the vendor's own lists */
  struct pond_gate_batch_t *gate_batches;
  struct pond_gpu_gate_t *spare_gates;
};

static inline pond_gpu_t *pond_gpu_of(pond_device_t *device) { return (pond_gpu_t *)device; }

#define POND_GPU_SYMBOL(name, parameters) {#name, offsetof(pond_gpu_api_t, name), false},

pond_status_t pond_gpu_open(const pond_gpu_vendor_t *vendor, unsigned ordinal,
                            pond_device_t **out_device);

/* Turns the result of the function at `offset` of the table into a status. */
pond_status_t pond_gpu_check(pond_gpu_t *gpu, size_t offset, int result);
/* The same for a query, to which "not ready" is an answer. */
pond_status_t pond_gpu_check_query(pond_gpu_t *gpu, size_t offset, int result, bool *out_ready);

#define POND_GPU_CALL(gpu, name, ...) \
  pond_gpu_check(gpu, offsetof(pond_gpu_api_t, name), (gpu)->api.name(__VA_ARGS__))
#define POND_GPU_QUERY(gpu, name, handle, out_ready) \
  pond_gpu_check_query(gpu, offsetof(pond_gpu_api_t, name), (gpu)->api.name(handle), out_ready)

/* Evaluates an expression of type pond_status_t within a visit. Visits do not nest. */
#define POND_GPU_VISIT(gpu, expression) \
  (pond_gpu_enter(gpu) ? pond_gpu_leave(gpu, expression) : pond_gpu_refusal())
#define POND_GPU_DO(gpu, name, ...) POND_GPU_VISIT(gpu, POND_GPU_CALL(gpu, name, __VA_ARGS__))
bool pond_gpu_enter(pond_gpu_t *gpu);
pond_status_t pond_gpu_leave(pond_gpu_t *gpu, pond_status_t status);
pond_status_t pond_gpu_refusal(void);

/* Within a visit: refuses a stream that any other call would ruin a capture by naming. */
pond_status_t pond_gpu_check_not_capturing(pond_gpu_t *gpu, void *stream);
/* The same before queueing work, which a capturing stream takes, but the default one does not. */
pond_status_t pond_gpu_check_takes_work(pond_gpu_t *gpu, void *stream);

/* POND_UNAVAILABLE unless the hardware lets `peer` reach this GPU's memory. */
pond_status_t pond_gpu_check_peer(pond_gpu_t *gpu, pond_gpu_t *peer);

/* Within a visit: waits for all the work of whichever GPU is current. */
pond_status_t pond_gpu_drain(pond_gpu_t *gpu);

void pond_gpu_gates_deinit(pond_gpu_t *gpu);

/* ---- Entries for the vtables ---- */

pond_status_t pond_gpu_region_alloc(pond_device_t *device, pond_memory_kind_t kind, uint64_t size,
                                    uint64_t *out_address);
pond_status_t pond_gpu_region_free(pond_device_t *device, pond_memory_kind_t kind, uint64_t address,
                                   uint64_t size);
pond_status_t pond_gpu_memory_left(pond_device_t *device, uint64_t *out_bytes);
pond_status_t pond_gpu_allow_peers(pond_device_t *device);
pond_status_t pond_gpu_synchronize(pond_device_t *device);
pond_status_t pond_gpu_capture_of(pond_device_t *device, void *stream, uint64_t *out_id);
pond_status_t pond_gpu_capture_attach(pond_device_t *device, void *stream,
                                      void (*destroyed)(void *), void *arg);
pond_status_t pond_gpu_stream_query(pond_device_t *device, void *stream, bool *out_idle);
pond_status_t pond_gpu_stream_synchronize(pond_device_t *device, void *stream);
pond_status_t pond_gpu_stream_wait(pond_device_t *device, void *stream, void *event);
pond_status_t pond_gpu_launch(pond_device_t *device, void *stream, void (*function)(void *),
                              void *arg);
pond_status_t pond_gpu_fill(pond_device_t *device, void *stream, void *to, uint8_t value,
                            size_t size);
pond_status_t pond_gpu_event_create(pond_device_t *device, void **out_event);
void pond_gpu_event_destroy(pond_device_t *device, void *event);
pond_status_t pond_gpu_event_query(pond_device_t *device, void *event, bool *out_done);
pond_status_t pond_gpu_event_wait_any(pond_device_t *device, void *const *events, size_t count);
pond_status_t pond_gpu_gate_close(pond_device_t *device, void *stream, void **out_gate);
void pond_gpu_gate_open(pond_device_t *device, void *gate);

#define POND_GPU_SHARED_OPS                                                                \
  .region_alloc = pond_gpu_region_alloc, .region_free = pond_gpu_region_free,              \
  .memory_left = pond_gpu_memory_left, .stream_query = pond_gpu_stream_query,              \
  .stream_synchronize = pond_gpu_stream_synchronize, .stream_wait = pond_gpu_stream_wait,  \
  .launch = pond_gpu_launch, .fill = pond_gpu_fill, .event_create = pond_gpu_event_create, \
  .event_destroy = pond_gpu_event_destroy, .event_query = pond_gpu_event_query,            \
  .event_wait_any = pond_gpu_event_wait_any, .event_wait_until = pond_device_poll_event,   \
  .gate_close = pond_gpu_gate_close, .gate_open = pond_gpu_gate_open,                      \
  .allow_peers = pond_gpu_allow_peers, .synchronize = pond_gpu_synchronize,                \
  .capture_of = pond_gpu_capture_of, .capture_attach = pond_gpu_capture_attach

#endif
