#include "device/stream/gate.h"

#include "base/heap.h"
#include "base/status.h"
#include "device/core/device_wait.h"
#include "device/stream/barrier.h"
#include "device/stream/watchdog.h"
#include "device/timeline/position.h"

/* Readies the device, and records a mark that parts the positions before a gate from those behind
 * it. Gives the first of those. */
static pond_status_t prepare(pond_timeline_t *timeline, void *native, uint64_t *out_from) {
  pond_device_t *device = timeline->device;
  if (pond_device_can_be_held_up(device)) POND_TRY(device->ops->gate_prepare(device));
  pond_point_t point;
  POND_TRY(pond_timeline_mark(timeline, native, &point));
  *out_from = point.position + 1;
  return POND_OK;
}

static void open_gate(pond_listener_t *listener) {
  pond_gate_t *gate = POND_CONTAINER(listener, pond_gate_t, listener);
  void *native = pond_barriers_unlist_gate(gate);
  if (native) gate->device->ops->gate_open(gate->device, native);
  pond_barriers_free(gate);
  pond_event_unref(gate->leaf);
  pond_heap_free(gate);
}

pond_status_t pond_gate_add(pond_timeline_t *timeline, void *native, pond_event_t *leaf) {
  if (pond_barriers_has_own_gate(timeline, leaf)) return POND_OK;
  uint64_t from;
  POND_TRY(prepare(timeline, native, &from));
  pond_gate_t *gate = pond_heap_alloc(sizeof *gate);
  if (!gate) return POND_OUT_OF_MEMORY;
  gate->listener =
      (pond_listener_t){.done = open_gate, .leaves = &gate->leaf, .count = 1, .is_gate = true};
  gate->leaf = pond_event_ref(leaf);
  pond_device_t *device = gate->device = timeline->device;

  pond_status_t status = pond_barriers_list_gate(gate, timeline, from);
  pond_device_let_waits_begin(device);
  void *closed = NULL;
  if (status == POND_OK) status = device->ops->gate_close(device, native, &closed);
  if (status != POND_OK) {
    open_gate(&gate->listener);
    return status;
  }
  pond_barriers_note_closed(gate, closed);
  if (pond_device_can_be_held_up(device)) pond_watchdog_start();
  pond_listen(&gate->listener);
  return POND_OK;
}

pond_status_t pond_gates_inherit(pond_timeline_t *timeline, void *native, pond_point_t point) {
  if (point.position < atomic_load(&point.timeline->gated_from)) return POND_OK;
  uint64_t from;
  POND_TRY(prepare(timeline, native, &from));
  pond_status_t status = pond_barriers_inherit(timeline, from, point);
  if (timeline->device != point.timeline->device) pond_device_let_waits_begin(timeline->device);
  return status;
}
