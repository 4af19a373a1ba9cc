#include "device/gate.h"

#include "base/bytes.h"
#include "base/fork.h"
#include "base/heap.h"
#include "base/status.h"
#include "device/device.h"

typedef struct {
  pond_listener_t listener;
  pond_event_t *leaf;
  pond_device_t *device;
  void *native; /* the back end's gate; NULL if closing it failed */
  struct pond_barrier_t *barriers;
  _Atomic(pond_timeline_t *) closed_on; /* set once that stream's wait has been queued */
} gate_t;

/* A gate holds up a timeline from a position on. The barrier keeps the timeline and its device. */
typedef struct pond_barrier_t {
  gate_t *gate;
  pond_timeline_t *timeline;
  uint64_t from;
  struct pond_barrier_t *next_of_gate, *next_of_timeline;
} barrier_t;

/* Guards every list of barriers. They cross timelines and devices, and change seldom. */
static pond_mutex_t barrier_lock;
POND_LOCK_AT_FORK(POND_RANK_LEAF, barrier_lock)

static bool is_behind(const pond_timeline_t *timeline, const pond_event_t *leaf) {
  const barrier_t *barrier = timeline->barriers;
  while (barrier && barrier->gate->leaf != leaf) barrier = barrier->next_of_timeline;
  return barrier != NULL;
}

/* Stricter: an inherited barrier is listed before the wait that it stands for, which may fail. */
static bool has_own_gate(const pond_timeline_t *timeline, const pond_event_t *leaf) {
  pond_lock(&barrier_lock);
  const barrier_t *barrier = timeline->barriers;
  while (barrier &&
         (barrier->gate->leaf != leaf || atomic_load(&barrier->gate->closed_on) != timeline)) {
    barrier = barrier->next_of_timeline;
  }
  pond_unlock(&barrier_lock);
  return barrier != NULL;
}

/* Records an event that parts the positions before a gate from those behind it. */
static pond_status_t part(pond_timeline_t *timeline, void *native, uint64_t *out_from) {
  pond_point_t point;
  POND_TRY(pond_timeline_mark(timeline, native, &point));
  *out_from = point.position + 1;
  return POND_OK;
}

/* Caller holds barrier_lock. */
static pond_status_t add_barrier(gate_t *gate, pond_timeline_t *timeline, uint64_t from) {
  barrier_t *barrier = pond_heap_alloc(sizeof *barrier);
  if (!barrier) return POND_OUT_OF_MEMORY;
  *barrier =
      (barrier_t){gate, pond_timeline_hold(timeline), from, gate->barriers, timeline->barriers};
  gate->barriers = timeline->barriers = barrier;
  atomic_store(&timeline->gated_from, pond_min(from, atomic_load(&timeline->gated_from)));
  return POND_OK;
}

/* Caller holds barrier_lock. */
static void unlist_barrier(barrier_t *barrier) {
  pond_timeline_t *timeline = barrier->timeline;
  uint64_t gated_from = UINT64_MAX;
  for (barrier_t **link = &timeline->barriers; *link;) {
    if (*link == barrier) {
      *link = barrier->next_of_timeline;
    } else {
      gated_from = pond_min(gated_from, (*link)->from);
      link = &(*link)->next_of_timeline;
    }
  }
  atomic_store(&timeline->gated_from, gated_from);
}

static void open_gate(pond_listener_t *listener) {
  gate_t *gate = POND_CONTAINER(listener, gate_t, listener);
  pond_lock(&barrier_lock);
  for (barrier_t *barrier = gate->barriers; barrier; barrier = barrier->next_of_gate) {
    unlist_barrier(barrier);
  }
  pond_unlock(&barrier_lock);
  if (gate->native) gate->device->ops->gate_open(gate->device, gate->native);

  for (barrier_t *barrier = gate->barriers, *next; barrier; barrier = next) {
    next = barrier->next_of_gate;
    pond_timeline_let_go(barrier->timeline);
    pond_heap_free(barrier);
  }
  pond_event_unref(gate->leaf);
  pond_heap_free(gate);
}

pond_status_t pond_gate_add(pond_timeline_t *timeline, void *native, pond_event_t *leaf) {
  if (has_own_gate(timeline, leaf)) return POND_OK;
  uint64_t from;
  POND_TRY(part(timeline, native, &from));
  gate_t *gate = pond_heap_alloc(sizeof *gate);
  if (!gate) return POND_OUT_OF_MEMORY;
  gate->listener = (pond_listener_t){.done = open_gate, .leaves = &gate->leaf, .count = 1};
  gate->leaf = pond_event_ref(leaf);
  gate->device = timeline->device;
  pond_lock(&barrier_lock);
  pond_status_t status = add_barrier(gate, timeline, from);
  pond_unlock(&barrier_lock);
  pond_device_t *device = gate->device;
  if (status == POND_OK) status = device->ops->gate_close(device, native, &gate->native);
  if (status == POND_OK) {
    atomic_store(&gate->closed_on, timeline);
    pond_listen(&gate->listener);
  } else {
    gate->native = NULL;
    open_gate(&gate->listener);
  }
  return status;
}

pond_status_t pond_gates_inherit(pond_timeline_t *timeline, void *native, pond_point_t point) {
  if (point.position < atomic_load(&point.timeline->gated_from)) return POND_OK;
  uint64_t from;
  POND_TRY(part(timeline, native, &from));
  pond_status_t status = POND_OK;
  pond_lock(&barrier_lock);
  for (barrier_t *barrier = point.timeline->barriers; barrier && status == POND_OK;
       barrier = barrier->next_of_timeline) {
    if (barrier->from <= point.position && !is_behind(timeline, barrier->gate->leaf)) {
      status = add_barrier(barrier->gate, timeline, from);
    }
  }
  pond_unlock(&barrier_lock);
  return status;
}
