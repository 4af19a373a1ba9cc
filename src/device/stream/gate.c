#include "device/stream/gate.h"

#include "base/bytes.h"
#include "base/fork.h"
#include "base/heap.h"
#include "base/status.h"
#include "device/core/device.h"
#include "device/stream/watchdog.h"

typedef struct gate_t {
  pond_listener_t listener;
  pond_event_t *leaf;
  pond_device_t *device;
  void *native; /* the back end's gate; NULL unless it is closed */
  struct pond_barrier_t *barriers;
  _Atomic(pond_timeline_t *) closed_on; /* set once that stream's wait has been queued */
  struct gate_t *next_closed, **link_closed;
} gate_t;

/* A gate holds up a timeline from a position on. The barrier keeps the timeline and its device. */
typedef struct pond_barrier_t {
  gate_t *gate;
  pond_timeline_t *timeline;
  uint64_t from;
  struct pond_barrier_t *next_of_gate, *next_of_timeline;
} barrier_t;

/* Guards every list of barriers and of gates. They cross timelines and devices, and change seldom.
 */
static pond_mutex_t barrier_lock;
static gate_t *closed_gates;
POND_LOCK_AT_FORK(POND_RANK_LEAF, barrier_lock)

/* ---- Calls that wait for a whole device ---- */

static atomic_size_t waits[POND_PLATFORM_COUNT]; /* in progress */

static bool can_be_held_up(const pond_device_t *device) { return device->ops->gate_prepare; }

static bool holds_up_any(pond_platform_t platform, uint64_t ordinals) {
  bool found = false;
  pond_lock(&barrier_lock);
  for (const gate_t *gate = closed_gates; gate; gate = gate->next_closed) {
    for (const barrier_t *barrier = gate->barriers; barrier; barrier = barrier->next_of_gate) {
      const pond_device_t *device = barrier->timeline->device;
      found |= device->traits.platform == platform && (ordinals >> (device->ordinal % 64) & 1);
    }
  }
  pond_unlock(&barrier_lock);
  return found;
}

bool pond_device_try_begin_wait(const pond_device_t *device, uint64_t others) {
  if (!can_be_held_up(device)) return true;
  pond_platform_t platform = device->traits.platform;
  atomic_fetch_add(&waits[platform], 1);
  if (!atomic_load(&device->blocking_gates) && !(others && holds_up_any(platform, others))) {
    return true;
  }
  pond_device_end_wait(device);
  return false;
}

void pond_device_end_wait(const pond_device_t *device) {
  if (can_be_held_up(device)) atomic_fetch_sub(&waits[device->traits.platform], 1);
}

/* Another thread may have just seen no gate, and be on its way into the driver. It gets a moment to
 * arrive, since such a call waits only for the work that was queued before it. */
static void let_waits_begin(const pond_device_t *device) {
  enum { MOMENT = 20000000 };
  if (!can_be_held_up(device)) return;
  uint64_t deadline = pond_time_now() + MOMENT;
  while (atomic_load(&waits[device->traits.platform]) && pond_time_now() < deadline) {
    pond_sleep(POND_SHORTEST_PAUSE);
  }
}

/* ---- Gates and barriers ---- */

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

/* Readies the device, and records an event that parts the positions before a gate from those
 * behind it. */
static pond_status_t part(pond_timeline_t *timeline, void *native, uint64_t *out_from) {
  pond_device_t *device = timeline->device;
  if (can_be_held_up(device)) POND_TRY(device->ops->gate_prepare(device));
  pond_point_t point;
  POND_TRY(pond_timeline_mark(timeline, native, &point));
  *out_from = point.position + 1;
  return POND_OK;
}

/* Caller holds barrier_lock. */
static pond_status_t add_barrier(gate_t *gate, pond_timeline_t *timeline, uint64_t from) {
  barrier_t *barrier = pond_heap_alloc(sizeof *barrier);
  if (!barrier) return POND_OUT_OF_MEMORY;
  *barrier = (barrier_t){gate, pond_timeline_retain_with_device(timeline), from, gate->barriers,
                         timeline->barriers};
  gate->barriers = timeline->barriers = barrier;
  if (can_be_held_up(timeline->device)) atomic_fetch_add(&timeline->device->blocking_gates, 1);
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
  *gate->link_closed = gate->next_closed;
  if (gate->next_closed) gate->next_closed->link_closed = gate->link_closed;
  void *native = gate->native;
  pond_unlock(&barrier_lock);
  if (native) gate->device->ops->gate_open(gate->device, native);

  for (barrier_t *barrier = gate->barriers, *next; barrier; barrier = next) {
    next = barrier->next_of_gate;
    pond_device_t *device = barrier->timeline->device;
    if (can_be_held_up(device)) atomic_fetch_sub(&device->blocking_gates, 1);
    pond_timeline_release_with_device(barrier->timeline);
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
  pond_device_t *device = gate->device = timeline->device;
  pond_lock(&barrier_lock);
  gate->link_closed = &closed_gates;
  gate->next_closed = closed_gates;
  if (closed_gates) closed_gates->link_closed = &gate->next_closed;
  closed_gates = gate;
  pond_status_t status = add_barrier(gate, timeline, from);
  pond_unlock(&barrier_lock);
  let_waits_begin(device);
  void *closed = NULL;
  if (status == POND_OK) status = device->ops->gate_close(device, native, &closed);
  if (status != POND_OK) {
    open_gate(&gate->listener);
    return status;
  }
  pond_lock(&barrier_lock);
  gate->native = closed;
  pond_unlock(&barrier_lock);
  atomic_store(&gate->closed_on, timeline);
  if (can_be_held_up(device)) pond_watchdog_start();
  pond_listen(&gate->listener);
  return POND_OK;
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
  if (timeline->device != point.timeline->device) let_waits_begin(timeline->device);
  return status;
}

/* ---- For the watchdog ---- */

pond_device_t *pond_gates_next_gpu(uintptr_t after) {
  pond_device_t *next = NULL;
  pond_lock(&barrier_lock);
  for (const gate_t *gate = closed_gates; gate; gate = gate->next_closed) {
    for (const barrier_t *barrier = gate->barriers; barrier; barrier = barrier->next_of_gate) {
      pond_device_t *device = barrier->timeline->device;
      if (!can_be_held_up(device) || !pond_device_is_alive(device)) continue;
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
static void add_causes(causes_t *causes, const gate_t *gate) {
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

size_t pond_gates_list_causes(uintptr_t device, pond_event_t **events, size_t room) {
  causes_t causes = {events, 0, room};
  pond_lock(&barrier_lock);
  for (const gate_t *gate = closed_gates; gate; gate = gate->next_closed) {
    const barrier_t *barrier = gate->barriers;
    while (barrier && (uintptr_t)barrier->timeline->device != device)
      barrier = barrier->next_of_gate;
    if (barrier) add_causes(&causes, gate);
  }
  pond_unlock(&barrier_lock);
  return causes.count;
}

static bool is_overdue(const gate_t *gate) {
  return gate->native && can_be_held_up(gate->device) && pond_leaf_peek(gate->leaf) != POND_PENDING;
}

void pond_gates_open_overdue(void) {
  pond_lock(&barrier_lock);
  for (gate_t *gate = closed_gates; gate;) {
    if (!is_overdue(gate)) {
      gate = gate->next_closed;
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
