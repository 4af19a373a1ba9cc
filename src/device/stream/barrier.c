#include "device/stream/barrier.h"

#include "base/bytes.h"
#include "base/fork.h"
#include "base/heap.h"
#include "device/core/device_wait.h"
#include "device/core/driver.h"

/* A gate holds up a timeline from a position on. The barrier keeps the timeline and its device. */
typedef struct pond_barrier_t {
  pond_gate_t *gate;
  pond_timeline_t *timeline;
  uint64_t from;
  struct pond_barrier_t *next_of_gate, *next_of_timeline;
} barrier_t;

/* One lock guards all the lists, since they cross timelines and devices, and seldom change. */
static pond_mutex_t barrier_lock = POND_MUTEX(POND_RANK_BARRIERS);
static pond_gate_t *closed_gates;
POND_LOCK_AT_FORK(POND_RANK_BARRIERS, barrier_lock)

static pond_status_t add_barrier(pond_gate_t *gate, pond_timeline_t *timeline, uint64_t from) {
  POND_ASSERT_HELD(&barrier_lock);
  barrier_t *barrier = pond_heap_alloc(sizeof *barrier);
  if (!barrier) return POND_OUT_OF_MEMORY;
  *barrier = (barrier_t){gate, pond_timeline_retain_with_device(timeline), from, gate->barriers,
                         timeline->barriers};
  gate->barriers = timeline->barriers = barrier;
  pond_device_add_gate(timeline->device);
  atomic_store(&timeline->gated_from, pond_min(from, atomic_load(&timeline->gated_from)));
  return POND_OK;
}

static void unlist_barrier(barrier_t *barrier) {
  POND_ASSERT_HELD(&barrier_lock);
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

/* ---- A gate's life ---- */

pond_status_t pond_barriers_list_gate(pond_gate_t *gate, pond_timeline_t *timeline, uint64_t from) {
  pond_lock(&barrier_lock);
  gate->link = &closed_gates;
  gate->next = closed_gates;
  if (closed_gates) closed_gates->link = &gate->next;
  closed_gates = gate;
  pond_status_t status = add_barrier(gate, timeline, from);
  pond_unlock(&barrier_lock);
  return status;
}

void pond_barriers_note_closed(pond_gate_t *gate, pond_timeline_t *timeline, void *native) {
  pond_lock(&barrier_lock);
  gate->native = native;
  gate->closed_on = timeline;
  pond_unlock(&barrier_lock);
}

void *pond_barriers_unlist_gate(pond_gate_t *gate) {
  pond_lock(&barrier_lock);
  for (barrier_t *barrier = gate->barriers; barrier; barrier = barrier->next_of_gate) {
    unlist_barrier(barrier);
  }
  *gate->link = gate->next;
  if (gate->next) gate->next->link = gate->link;
  void *native = gate->native;
  pond_unlock(&barrier_lock);
  return native;
}

void pond_barriers_free(pond_gate_t *gate) {
  for (barrier_t *barrier = gate->barriers, *next; barrier; barrier = next) {
    next = barrier->next_of_gate;
    pond_device_remove_gate(barrier->timeline->device);
    pond_timeline_release_with_device(barrier->timeline);
    pond_heap_free(barrier);
  }
}

/* ---- Other streams ---- */

/* An inherited barrier does not count. It is listed before the wait that it stands for, and that
 * wait may fail. */
bool pond_barriers_has_own_gate(const pond_timeline_t *timeline, const pond_event_t *leaf) {
  pond_lock(&barrier_lock);
  const barrier_t *barrier = timeline->barriers;
  while (barrier && (barrier->gate->leaf != leaf || barrier->gate->closed_on != timeline)) {
    barrier = barrier->next_of_timeline;
  }
  pond_unlock(&barrier_lock);
  return barrier != NULL;
}

static bool is_behind(const pond_timeline_t *timeline, const pond_event_t *leaf) {
  const barrier_t *barrier = timeline->barriers;
  while (barrier && barrier->gate->leaf != leaf) barrier = barrier->next_of_timeline;
  return barrier != NULL;
}

pond_status_t pond_barriers_inherit(pond_timeline_t *timeline, uint64_t from, pond_point_t point) {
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

/* ---- For the watchdog ---- */

pond_device_t *pond_barriers_next_gpu(uintptr_t after) {
  pond_device_t *next = NULL;
  pond_lock(&barrier_lock);
  for (const pond_gate_t *gate = closed_gates; gate; gate = gate->next) {
    for (const barrier_t *barrier = gate->barriers; barrier; barrier = barrier->next_of_gate) {
      pond_device_t *device = barrier->timeline->device;
      if (!pond_device_can_be_held_up(device) || !pond_device_is_alive(device)) continue;
      if ((uintptr_t)device > after && (!next || (uintptr_t)device < (uintptr_t)next))
        next = device;
    }
  }
  if (next) pond_device_ref(next);
  pond_unlock(&barrier_lock);
  return next;
}

typedef struct {
  pond_event_t **events;
  size_t count, room;
} causes_t;

/* A gate for another platform's work has the causes of the gates that hold up that work.
 * NOLINTNEXTLINE(misc-no-recursion): each step goes to an older gate */
static void add_causes(causes_t *causes, const pond_gate_t *gate) {
  pond_event_t *leaf = gate->leaf;
  if (causes->count == causes->room || pond_leaf_peek(leaf) != POND_PENDING) return;
  if (leaf->kind == POND_EVENT_MANUAL) {
    causes->events[causes->count++] = pond_event_ref(leaf);
    return;
  }
  for (const barrier_t *barrier = leaf->point.timeline->barriers; barrier;
       barrier = barrier->next_of_timeline) {
    if (barrier->from <= leaf->point.position) add_causes(causes, barrier->gate);
  }
}

size_t pond_barriers_list_causes(uintptr_t device, pond_event_t **events, size_t room) {
  causes_t causes = {events, 0, room};
  pond_lock(&barrier_lock);
  for (const pond_gate_t *gate = closed_gates; gate; gate = gate->next) {
    const barrier_t *barrier = gate->barriers;
    while (barrier && (uintptr_t)barrier->timeline->device != device)
      barrier = barrier->next_of_gate;
    if (barrier) add_causes(&causes, gate);
  }
  pond_unlock(&barrier_lock);
  return causes.count;
}

static bool is_overdue(const pond_gate_t *gate) {
  return gate->native && pond_device_can_be_held_up(gate->device) &&
         pond_leaf_peek(gate->leaf) != POND_PENDING;
}

void pond_barriers_open_overdue(void) {
  pond_lock(&barrier_lock);
  for (pond_gate_t *gate = closed_gates; gate;) {
    if (!is_overdue(gate)) {
      gate = gate->next;
      continue;
    }
    pond_device_t *device = pond_device_ref(gate->device);
    void *native = gate->native;
    gate->native = NULL;
    pond_unlock(&barrier_lock);
    device->ops->gate_open(device, native);
    pond_device_unref(device);
    pond_lock(&barrier_lock);
    gate = closed_gates;
  }
  pond_unlock(&barrier_lock);
}
