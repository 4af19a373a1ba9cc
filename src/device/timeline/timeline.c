#include "device/timeline/timeline.h"

#include "base/bytes.h"
#include "base/heap.h"
#include "base/status.h"
#include "device/core/device.h"
#include "device/event/event.h"
#include "device/stream/capture.h"
#include "device/timeline/fence.h"

enum {
  FEW_MARKS = 4,   /* past this many events, a stream looks for finished ones to use again */
  MAX_MARKS = 256, /* and past this many it thins those that are not kept */
};

static pond_timeline_t **find(pond_device_t *device, uint64_t id) {
  pond_timeline_t **link = &device->timelines[id % POND_TIMELINE_BUCKETS];
  while (*link && (*link)->id != id) link = &(*link)->next_in_bucket;
  return link;
}

static pond_timeline_t *create(pond_device_t *device, uint64_t id) {
  pond_timeline_t *timeline = pond_heap_alloc(sizeof *timeline);
  if (!timeline) return NULL;
  timeline->device = device;
  timeline->id = id;
  timeline->forks = pond_forks;
  timeline->thin_at = MAX_MARKS;
  atomic_init(&timeline->next, 1);
  atomic_init(&timeline->gated_from, UINT64_MAX);
  atomic_init(&timeline->suspended_from, UINT64_MAX);
  return timeline;
}

static void forget(pond_device_t *device, uint64_t id) {
  if (device->ops->stream_forget && id <= INT64_MAX) device->ops->stream_forget(device, id);
}

pond_status_t pond_timeline_acquire(pond_device_t *device, void *native,
                                    pond_timeline_t **out_timeline) {
  uint64_t id = POND_DEFAULT_STREAM_ID;
  if (native) POND_TRY(device->ops->stream_identify(device, native, &id));
  pond_lock(&device->lock);
  pond_timeline_t **link = find(device, id);
  bool known = *link != NULL;
  if (!known) *link = create(device, id);
  pond_timeline_t *timeline = *link;
  if (timeline) pond_timeline_retain(timeline);
  pond_unlock(&device->lock);
  if (known || !timeline) forget(device, id);
  *out_timeline = timeline;
  return timeline ? POND_OK : POND_OUT_OF_MEMORY;
}

static pond_timeline_t *create_apart(pond_device_t *device, pond_timeline_t *home, bool of_graph) {
  static _Atomic uint64_t next_id = (uint64_t)INT64_MAX + 1;
  pond_timeline_t *timeline = create(device, atomic_fetch_add(&next_id, 1));
  if (!timeline) return NULL;
  timeline->of_graph = of_graph;
  timeline->home = home ? pond_timeline_retain(home) : NULL;
  timeline->last_named = POND_GRAPH_POSITION;
  atomic_init(&timeline->gated_from, 0);
  pond_lock(&device->lock);
  *find(device, timeline->id) = pond_timeline_retain(timeline);
  pond_unlock(&device->lock);
  return timeline;
}

pond_timeline_t *pond_timeline_create(pond_device_t *device, pond_timeline_t *home) {
  return create_apart(device, home, false);
}

pond_timeline_t *pond_timeline_create_for_graph(pond_device_t *device, pond_timeline_t *home) {
  return create_apart(device, home, true);
}

pond_status_t pond_refuse_inherited_stream(void) {
  return POND_FAIL(POND_FAILED_PRECONDITION,
                   "The stream is from before this process was forked, so its work does not run "
                   "here.");
}

pond_timeline_t *pond_timeline_find(pond_device_t *device, uint64_t id) {
  pond_lock(&device->lock);
  pond_timeline_t *timeline = *find(device, id);
  if (timeline) pond_timeline_retain(timeline);
  pond_unlock(&device->lock);
  return timeline;
}

pond_timeline_t *pond_timeline_next(pond_device_t *device, pond_timeline_t *timeline) {
  pond_lock(&device->lock);
  pond_timeline_t *next = timeline ? timeline->next_in_bucket : NULL;
  size_t bucket = timeline ? timeline->id % POND_TIMELINE_BUCKETS + 1 : 0;
  while (!next && bucket < POND_TIMELINE_BUCKETS) next = device->timelines[bucket++];
  if (next) pond_timeline_retain(next);
  pond_unlock(&device->lock);
  if (timeline) pond_timeline_release(timeline);
  return next;
}

static void destroy_marks(pond_device_t *device, pond_mark_t *mark) {
  for (pond_mark_t *next; mark; mark = next) {
    next = mark->next;
    device->ops->event_destroy(device, mark->event);
    pond_heap_free(mark);
  }
}

/* NOLINTNEXTLINE(misc-no-recursion): homes are at most two deep */
void pond_timeline_release(pond_timeline_t *timeline) {
  pond_device_t *device = timeline->device;
  if (pond_count_down_unless_last(&timeline->references)) return;
  pond_lock(&device->lock);
  bool last = pond_count_down(&timeline->references);
  if (last) *find(device, timeline->id) = timeline->next_in_bucket;
  pond_unlock(&device->lock);
  if (!last) return;
  destroy_marks(device, timeline->oldest);
  destroy_marks(device, timeline->spare);
  pond_event_unref(atomic_load(&timeline->poison));
  if (timeline->home) pond_timeline_release(timeline->home);
  forget(device, timeline->id);
  pond_heap_free(timeline);
}

pond_timeline_t *pond_timeline_retain_with_device(pond_timeline_t *timeline) {
  if (atomic_fetch_add(&timeline->holds, 1) == 0)
    pond_device_ref(pond_timeline_retain(timeline)->device);
  return timeline;
}

void pond_timeline_release_with_device(pond_timeline_t *timeline) {
  if (!pond_count_down(&timeline->holds)) return;
  pond_device_t *device = timeline->device;
  pond_timeline_release(timeline);
  pond_device_unref(device);
}

/* ---- Marks. The caller of these holds the timeline's lock. ---- */

static void mark_release(pond_timeline_t *timeline, pond_mark_t *mark) {
  if (--mark->references > 0) return;
  mark->next = timeline->spare;
  timeline->spare = mark;
}

static void mark_unlink(pond_timeline_t *timeline, pond_mark_t **link) {
  pond_mark_t *mark = *link;
  *link = mark->next;
  timeline->mark_count--;
  mark_release(timeline, mark);
}

static void advance(pond_timeline_t *timeline, uint64_t position) {
  if (position <= pond_timeline_reached(timeline)) return;
  atomic_store_explicit(&timeline->reached, position, memory_order_release);
  while (timeline->oldest && timeline->oldest->position <= position) {
    mark_unlink(timeline, &timeline->oldest);
  }
  if (!timeline->oldest) timeline->newest = NULL;
}

/* If the newest is done so are the rest, which is the usual case for a stream that keeps up. */
static pond_status_t query_marks(pond_timeline_t *timeline) {
  pond_device_t *device = timeline->device;
  bool done = false;
  if (timeline->mark_count > 1) {
    POND_TRY(device->ops->event_query(device, timeline->newest->event, &done));
    if (done) advance(timeline, timeline->newest->position);
  }
  for (done = true; done && timeline->oldest;) {
    POND_TRY(device->ops->event_query(device, timeline->oldest->event, &done));
    if (done) advance(timeline, timeline->oldest->position);
  }
  return POND_OK;
}

/* Drops every second mark. Its positions fall to the next one: later, and so still safe. */
static void thin_marks(pond_timeline_t *timeline) {
  for (pond_mark_t *mark = timeline->oldest; mark && mark->next != timeline->newest && mark->next;
       mark = mark->next) {
    if (atomic_load(&mark->next->kept_for) != mark->next->position)
      mark_unlink(timeline, &mark->next);
  }
}

static pond_status_t create_mark(pond_device_t *device, pond_mark_t **out_mark) {
  pond_mark_t *mark = pond_heap_alloc(sizeof *mark);
  if (!mark) return POND_OUT_OF_MEMORY;
  pond_status_t status = device->ops->event_create(device, &mark->event);
  if (status == POND_OK) {
    *out_mark = mark;
  } else {
    pond_heap_free(mark);
  }
  return status;
}

static pond_status_t ensure_spare_mark(pond_timeline_t *timeline) {
  if (!timeline->spare && timeline->mark_count >= FEW_MARKS) POND_TRY(query_marks(timeline));
  if (timeline->mark_count >= timeline->thin_at) {
    thin_marks(timeline);
    timeline->thin_at = pond_max(MAX_MARKS, timeline->mark_count * 3 / 2);
  }
  return timeline->spare ? POND_OK : create_mark(timeline->device, &timeline->spare);
}

/* Ends the handing out of the present position. It must come before the driver call that stands
 * for the position: a thread that still noted it had then queued its work before that call. */
static uint64_t close_position(pond_timeline_t *timeline) {
  atomic_store_explicit(&timeline->noted, false, memory_order_relaxed);
  return atomic_fetch_add(&timeline->next, 1);
}

static pond_status_t record_spare(pond_timeline_t *timeline, void *native) {
  POND_TRY(ensure_spare_mark(timeline));
  return timeline->device->ops->event_record(timeline->device, timeline->spare->event, native);
}

static void list_spare(pond_timeline_t *timeline, uint64_t position) {
  pond_mark_t *mark = timeline->spare;
  timeline->spare = mark->next;
  mark->position = position;
  mark->references = 1;
  mark->next = NULL;
  *(timeline->newest ? &timeline->newest->next : &timeline->oldest) = mark;
  timeline->newest = mark;
  timeline->mark_count++;
}

static pond_status_t record_at(pond_timeline_t *timeline, void *native, uint64_t position) {
  POND_TRY(record_spare(timeline, native));
  list_spare(timeline, position);
  return POND_OK;
}

static uint64_t backed(pond_timeline_t *timeline) {
  return timeline->newest ? timeline->newest->position : pond_timeline_reached(timeline);
}

/* Makes `position` either reached or backed by an event, if the stream can still be named.
 * POND_FAILED_PRECONDITION if that has to wait until a capture has ended. */
static pond_status_t back(pond_timeline_t *timeline, uint64_t position) {
  if (pond_timeline_is_fenced(timeline)) {
    uint64_t ended = atomic_load(&timeline->device->fences_ended);
    if (ended >= atomic_load(&timeline->first_fence)) advance(timeline, ended);
    return POND_OK;
  }
  if (position <= backed(timeline) || timeline->pins == 0) return POND_OK;
  if (timeline->mutes) {
    return POND_FAIL(POND_FAILED_PRECONDITION, "That work cannot be awaited during a capture.");
  }

  /* A GPU takes microseconds to complete even an event on an idle stream, so ask first. */
  uint64_t present = close_position(timeline);
  bool idle;
  POND_TRY(timeline->device->ops->stream_query(timeline->device, timeline->native, &idle));
  if (!idle) return record_at(timeline, timeline->native, present);
  advance(timeline, present);
  return POND_OK;
}

/* ---- Taking positions ---- */

void pond_timeline_bind_stream(pond_timeline_t *timeline, void *native, bool owns_native) {
  pond_lock(&timeline->lock);
  timeline->pins++;
  timeline->native = native;
  timeline->owns_native |= owns_native;
  pond_unlock(&timeline->lock);
}

void pond_timeline_unbind_stream(pond_timeline_t *timeline) {
  pond_lock(&timeline->lock);
  void *native = timeline->native;
  bool last = --timeline->pins == 0, recorded = true;
  bool destroy = last && timeline->owns_native;
  if (last && !pond_timeline_is_fenced(timeline)) {
    timeline->last_named = close_position(timeline);
    recorded = record_at(timeline, native, timeline->last_named) == POND_OK;
  }
  pond_unlock(&timeline->lock);
  /* With no last event, only waiting now can ever show that the noted positions are reached. */
  if (!recorded) pond_timeline_synchronize(timeline, native);
  if (destroy) timeline->device->ops->stream_destroy(timeline->device, native);
}

void pond_timeline_suspend_recording(pond_timeline_t *timeline, void *native) {
  pond_timeline_bind_stream(timeline, native, false);
  pond_lock(&timeline->lock);
  if (timeline->mutes == 0) {
    back(timeline, UINT64_MAX);
    atomic_store(&timeline->suspended_from, backed(timeline) + 1);
  }
  timeline->mutes++;
  pond_unlock(&timeline->lock);
}

void pond_timeline_resume_recording(pond_timeline_t *timeline) {
  pond_lock(&timeline->lock);
  if (--timeline->mutes == 0) atomic_store(&timeline->suspended_from, UINT64_MAX);
  pond_unlock(&timeline->lock);
  pond_timeline_unbind_stream(timeline);
}

pond_status_t pond_timeline_prepare_end(pond_timeline_t *timeline, void *native) {
  pond_lock(&timeline->lock);
  pond_status_t status = record_spare(timeline, native);
  pond_unlock(&timeline->lock);
  return status;
}

void pond_timeline_end(pond_timeline_t *timeline, bool gated) {
  pond_lock(&timeline->lock);
  list_spare(timeline, POND_GRAPH_POSITION);
  if (!gated) atomic_store(&timeline->gated_from, UINT64_MAX);
  pond_unlock(&timeline->lock);
}

void pond_timeline_finish(pond_timeline_t *timeline) {
  pond_lock(&timeline->lock);
  advance(timeline, POND_GRAPH_POSITION);
  atomic_store(&timeline->gated_from, UINT64_MAX);
  pond_unlock(&timeline->lock);
}

bool pond_timeline_has_stream(pond_timeline_t *timeline) {
  pond_lock(&timeline->lock);
  bool pinned = timeline->pins > 0;
  pond_unlock(&timeline->lock);
  return pinned;
}

uint64_t pond_timeline_handle(pond_timeline_t *timeline) {
  pond_lock(&timeline->lock);
  uint64_t handle = (uintptr_t)timeline->native;
  pond_unlock(&timeline->lock);
  return handle;
}

uint64_t pond_timeline_now(pond_timeline_t *timeline) {
  if (pond_timeline_is_fenced(timeline)) return pond_timeline_note(timeline);
  pond_lock(&timeline->lock);
  uint64_t position = timeline->pins ? pond_timeline_note(timeline) : timeline->last_named;
  pond_unlock(&timeline->lock);
  return position;
}

static pond_status_t record_now(pond_timeline_t *timeline, void *native) {
  uint64_t position = close_position(timeline);
  POND_TRY(record_at(timeline, native, position));
  timeline->last_named = position;
  if (!timeline->pins) timeline->native = native;
  return POND_OK;
}

pond_status_t pond_timeline_record(pond_timeline_t *timeline, void *native,
                                   uint64_t *out_position) {
  pond_lock(&timeline->lock);
  pond_status_t status = record_now(timeline, native);
  *out_position = timeline->last_named;
  pond_unlock(&timeline->lock);
  return status;
}

pond_status_t pond_timeline_mark(pond_timeline_t *timeline, void *native, pond_point_t *out_point) {
  pond_lock(&timeline->lock);
  pond_status_t status = record_now(timeline, native);
  if (status == POND_OK)
    atomic_store_explicit(&timeline->newest->kept_for, timeline->last_named, memory_order_relaxed);
  *out_point = (pond_point_t){timeline, timeline->last_named, timeline->newest};
  pond_unlock(&timeline->lock);
  return status;
}

void pond_point_unkeep(pond_point_t point) {
  if (!point.mark || point.position <= pond_timeline_reached(point.timeline)) return;
  atomic_compare_exchange_strong(&point.mark->kept_for, &point.position, 0);
}

void pond_timeline_flush(pond_timeline_t *timeline) {
  if (!atomic_load_explicit(&timeline->noted, memory_order_relaxed) ||
      pond_timeline_is_fenced(timeline)) {
    return;
  }
  pond_lock(&timeline->lock);
  if (timeline->pins && !timeline->mutes) {
    record_at(timeline, timeline->native, close_position(timeline));
  }
  pond_unlock(&timeline->lock);
}

/* ---- Reaching them ---- */

pond_status_t pond_timeline_poll(pond_timeline_t *timeline, uint64_t position) {
  if (position <= pond_timeline_reached(timeline)) return POND_OK;
  pond_lock(&timeline->lock);
  pond_status_t status = pond_timeline_poll_locked(timeline, position);
  pond_unlock(&timeline->lock);
  return status;
}

pond_status_t pond_timeline_poll_locked(pond_timeline_t *timeline, uint64_t position) {
  POND_TRY(pond_timeline_check(timeline));
  pond_status_t status = back(timeline, position);
  return status == POND_OK || status == POND_FAILED_PRECONDITION ? query_marks(timeline) : status;
}

pond_status_t pond_timeline_synchronize(pond_timeline_t *timeline, void *native) {
  pond_lock(&timeline->lock);
  uint64_t position = atomic_fetch_add(&timeline->next, 1);
  pond_unlock(&timeline->lock);
  POND_TRY(timeline->device->ops->stream_synchronize(timeline->device, native));
  pond_lock(&timeline->lock);
  advance(timeline, position);
  pond_unlock(&timeline->lock);
  return POND_OK;
}

static pond_status_t reach_by_fence(pond_point_t point) {
  POND_TRY(pond_timeline_poll(point.timeline, point.position));
  if (point.position <= pond_timeline_reached(point.timeline)) return POND_OK;
  POND_TRY(pond_fence(point.timeline->device, 0));
  return pond_timeline_poll(point.timeline, point.position);
}

/* Lends the first mark that answers for `point`, or NULL if the point has been reached. A fenced
 * timeline has no marks, so there it blocks until then. */
static pond_status_t borrow_mark(pond_point_t point, pond_mark_t **out_mark) {
  pond_timeline_t *timeline = point.timeline;
  pond_mark_t *mark = *out_mark = NULL;
  if (pond_timeline_is_fenced(timeline)) return reach_by_fence(point);
  if (point.position > pond_timeline_reached(timeline)) POND_TRY(pond_timeline_check(timeline));
  pond_lock(&timeline->lock);
  pond_status_t status = back(timeline, point.position);
  if (status == POND_OK && point.position > pond_timeline_reached(timeline)) {
    mark = point.mark ? point.mark : timeline->oldest;
    while (mark && mark->position < point.position) mark = mark->next;
    if (mark) {
      mark->references++;
    } else if (timeline->of_graph) {
      status = POND_FAIL(POND_FAILED_PRECONDITION, "A graph that has not been released holds it.");
    } else {
      status = POND_FAIL(POND_DEVICE_ERROR,
                         "A stream of %s failed as it was released, so its work cannot be awaited.",
                         timeline->device->traits.name);
    }
  }
  pond_unlock(&timeline->lock);
  *out_mark = mark;
  return status;
}

pond_status_t pond_point_lend_mark(pond_point_t point, pond_mark_t **out_mark) {
  POND_TRY(borrow_mark(point, out_mark));
  if (*out_mark) return POND_OK;
  /* The point has been reached, and an event that was never recorded counts as done. */
  POND_TRY(create_mark(point.timeline->device, out_mark));
  (*out_mark)->references = 1;
  return POND_OK;
}

void pond_timeline_return_mark(pond_timeline_t *timeline, pond_mark_t *mark) {
  pond_lock(&timeline->lock);
  mark_release(timeline, mark);
  pond_unlock(&timeline->lock);
}

pond_status_t pond_point_order_before(pond_point_t point, pond_device_t *device, void *native) {
  pond_mark_t *mark;
  POND_TRY(borrow_mark(point, &mark));
  if (!mark) return POND_OK;
  pond_status_t status = device->ops->stream_wait(device, native, mark->event);
  pond_timeline_return_mark(point.timeline, mark);
  return status;
}

pond_status_t pond_point_wait(pond_point_t point, uint64_t deadline) {
  pond_mark_t *mark;
  POND_TRY(borrow_mark(point, &mark));
  if (!mark) return POND_OK;
  pond_timeline_t *timeline = point.timeline;
  pond_device_t *device = timeline->device;
  pond_status_t status = deadline == POND_NEVER
                             ? device->ops->event_wait_any(device, &mark->event, 1)
                             : device->ops->event_wait_until(device, mark->event, deadline);
  pond_lock(&timeline->lock);
  if (status == POND_OK) advance(timeline, mark->position);
  mark_release(timeline, mark);
  pond_unlock(&timeline->lock);
  return status;
}

pond_status_t pond_point_wait_any(const pond_point_t *points, size_t count) {
  void **events = pond_heap_alloc(2 * count * sizeof *events);
  if (!events) return POND_OUT_OF_MEMORY;
  void **marks = events + count;

  pond_status_t status = POND_OK;
  size_t borrowed = 0;
  for (pond_mark_t *mark; borrowed < count; borrowed++) {
    status = borrow_mark(points[borrowed], &mark);
    if (!mark) break;
    marks[borrowed] = mark;
    events[borrowed] = mark->event;
  }
  pond_device_t *device = points[0].timeline->device;
  if (borrowed == count) status = device->ops->event_wait_any(device, events, count);
  for (size_t i = 0; i < borrowed; i++) pond_timeline_return_mark(points[i].timeline, marks[i]);
  pond_heap_free(events);
  return status;
}
