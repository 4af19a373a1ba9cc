#include "device/event/event.h"

#include "base/heap.h"
#include "base/status.h"
#include "device/event/bundle.h"
#include "device/timeline/point.h"
#include "device/timeline/position.h"

pond_event_t pond_event_succeeded = {.kind = POND_EVENT_JOIN};

pond_event_t *pond_leaf_create(pond_event_kind_t kind) {
  pond_event_t *event = pond_heap_alloc(sizeof *event);
  if (!event) return NULL;
  event->kind = kind;
  atomic_init(&event->references, 1);
  atomic_init(&event->outcome, POND_PENDING);
  return event;
}

uint64_t pond_event_next_serial(void) {
  static _Atomic uint64_t last_serial;
  return atomic_fetch_add(&last_serial, 1) + 1;
}

pond_event_t *pond_join_create(pond_event_kind_t kind, size_t room) {
  pond_event_t *join = pond_heap_alloc(sizeof *join + room * sizeof(pond_event_t *));
  if (!join) return NULL;
  join->kind = kind;
  atomic_init(&join->references, 1);
  atomic_init(&join->outcome, POND_PENDING);
  join->join.leaves = (pond_event_t **)(join + 1);
  return join;
}

pond_event_t *pond_event_at(pond_point_t point) {
  pond_event_t *event = pond_leaf_create(POND_EVENT_POINT);
  if (!event) {
    pond_point_unkeep(point);
    return NULL;
  }
  event->point = point;
  pond_timeline_retain_with_device(point.timeline);
  return event;
}

/* NOLINTNEXTLINE(misc-no-recursion): a join holds only leaves, and bundles have few levels */
void pond_event_unref(pond_event_t *event) {
  if (!event || event == &pond_event_succeeded || !pond_count_down(&event->references)) return;
  if (event->kind == POND_EVENT_POINT) {
    pond_mark_t *lent = atomic_load(&event->lent);
    if (lent) pond_timeline_return_mark(event->point.timeline, lent);
    pond_point_unkeep(event->point);
    pond_timeline_release_with_device(event->point.timeline);
  } else if (event->kind != POND_EVENT_MANUAL) {
    for (size_t i = 0; i < event->join.count; i++) pond_event_unref(event->join.leaves[i]);
  }
  if (event->message) pond_heap_free(event->message);
  pond_heap_free(event);
}

pond_status_t pond_event_native(pond_event_t *event, void **out_native) {
  POND_REQUIRE_OUT(out_native);
  POND_REQUIRE(event);
  if (event->kind == POND_EVENT_JOIN && event->join.recorded) event = event->join.leaves[0];
  if (event->kind != POND_EVENT_POINT) {
    return POND_FAIL(POND_FAILED_PRECONDITION,
                     "The event has no native handle, as no one stream recorded it. Make a stream "
                     "wait for it, and record another there.");
  }
  pond_mark_t *lent = atomic_load(&event->lent);
  if (!lent) {
    pond_mark_t *mark;
    POND_TRY(pond_point_lend_mark(event->point, &mark));
    if (atomic_compare_exchange_strong(&event->lent, &lent, mark)) {
      lent = mark;
    } else {
      pond_timeline_return_mark(event->point.timeline, mark);
    }
  }
  pond_device_t *device = event->point.timeline->device;
  if (device->ops->event_unwrap) return device->ops->event_unwrap(device, lent->event, out_native);
  *out_native = lent->event;
  return POND_OK;
}

/* ---- Outcomes ---- */

bool pond_leaf_settle(pond_event_t *leaf, pond_status_t status, const char *message) {
  if (pond_leaf_peek(leaf) != POND_PENDING) return false;
  if (status != POND_OK && message) leaf->message = pond_heap_copy_text(message);
  atomic_store(&leaf->outcome, (int)status);
  return true;
}

/* `status` is what asking the driver about a point gave. If the device is lost, that becomes the
 * point's outcome and this returns POND_OK. Otherwise it returns `status`. */
static pond_status_t settle_if_lost(pond_event_t *leaf, pond_status_t status) {
  pond_timeline_t *timeline = leaf->point.timeline;
  if (status != POND_DEVICE_ERROR || !pond_device_is(timeline->device, POND_DEVICE_LOST))
    return status;
  pond_lock(&timeline->lock);
  pond_leaf_settle(leaf, status, pond_last_error());
  pond_unlock(&timeline->lock);
  return POND_OK;
}

static pond_status_t ask(pond_event_t *leaf) {
  if (leaf->kind != POND_EVENT_POINT || pond_leaf_peek(leaf) != POND_PENDING) return POND_OK;
  return settle_if_lost(leaf, pond_timeline_poll(leaf->point.timeline, leaf->point.position));
}

int pond_leaf_poll(pond_event_t *leaf) {
  ask(leaf);
  return pond_leaf_peek(leaf);
}

pond_status_t pond_leaf_await_point(pond_event_t *leaf, uint64_t deadline) {
  POND_ASSERT(leaf->kind == POND_EVENT_POINT);
  return settle_if_lost(leaf, pond_point_wait(leaf->point, deadline));
}

static bool note_failure(pond_event_t *leaf, void *arg) {
  pond_event_t **oldest = arg;
  if (pond_leaf_peek(leaf) > POND_OK && (!*oldest || leaf->serial < (*oldest)->serial))
    *oldest = leaf;
  return true;
}

pond_status_t pond_event_outcome(pond_event_t *event) {
  size_t count;
  pond_event_t *const *leaves = pond_event_leaves(&event, &count);
  pond_event_t *oldest = NULL;
  for (size_t i = 0; i < count; i++) pond_leaf_visit(leaves[i], note_failure, (void *)&oldest);
  if (!oldest) return POND_OK;
  int outcome = atomic_load(&oldest->outcome);
  if (outcome == POND_PENDING) return pond_refuse_inherited_stream();
  return POND_FAIL((pond_status_t)outcome, "%s",
                   oldest->message ? oldest->message : "An event has failed.");
}

pond_status_t pond_event_query(pond_event_t *event, bool *out_done) {
  POND_REQUIRE_OUT(out_done);
  POND_REQUIRE(event);
  size_t count;
  pond_event_t *const *leaves = pond_event_leaves(&event, &count);
  for (size_t i = 0; i < count; i++) {
    POND_TRY(ask(leaves[i]));
    if (pond_leaf_peek(leaves[i]) == POND_PENDING) return POND_OK;
  }
  *out_done = true;
  return pond_event_outcome(event);
}
