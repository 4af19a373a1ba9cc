#include "pool/hook/uses.h"

#include <millpond/event.h>

#include "pool/hook/graphs.h"

bool pond_hook_follow(pond_hook_t *hook, void *ptr, void *native) {
  pond_device_t *device = hook->device;
  pond_stream_t stream = {device, native, NULL, NULL, 1}; /* it needs no heap */
  if (native == POND_HOOK_ANY_STREAM || pond_stream_graph(&stream)) return false;
  bool is_default = pond_native_is_default(device, native);
  return pond_pool_record_use(hook->pool, ptr, is_default ? NULL : &stream) == POND_OK;
}

/* A pool knows only its own device's streams, so a new one of those stands in. */
bool pond_hook_follow_other_gpu(pond_hook_t *hook, void *ptr, pond_device_t *gpu, void *native) {
  pond_event_t *end = pond_native_end_of_work(gpu, native);
  pond_stream_t *local = NULL;
  bool is_followed = end && pond_stream_create(hook->device, &local) == POND_OK &&
                     pond_stream_wait_event(local, end) == POND_OK &&
                     pond_hook_follow(hook, ptr, local->native);
  pond_stream_release(local);
  pond_event_release(end);
  return is_followed;
}

pond_status_t pond_hook_hold_for_graph(pond_hook_t *hook, void *ptr, void *native) {
  pond_found_graph_t *graph;
  pond_stream_t *imported;
  POND_TRY(pond_stream_import(hook->device, native, 0, &imported));
  pond_status_t status = pond_found_capture_begin(imported, &graph);
  if (status == POND_OK) status = pond_pool_record_use(hook->pool, ptr, imported);
  pond_found_capture_end(graph);
  pond_stream_release(imported);
  return status;
}

pond_event_t *pond_native_end_of_work(pond_device_t *device, void *native) {
  pond_stream_t *imported;
  if (pond_stream_import(device, native, 0, &imported) != POND_OK) return NULL;
  pond_event_t *event;
  pond_event_record(imported, &event);
  pond_stream_release(imported);
  return event;
}
