#include "device/event/event.h"

#include "base/bytes.h"
#include "base/fork_lock.h"
#include "base/heap.h"
#include "base/interrupt.h"
#include "base/status.h"
#include "device/core/device.h"

pond_event_t pond_event_succeeded = {.kind = POND_EVENT_JOIN};

static pond_stripes_t manual_locks;
POND_STRIPES_AT_FORK(POND_RANK_LEAF, manual_locks)

/* Guards the condition and the watches of a manual event. */
static pond_mutex_t *lock_of(const pond_event_t *event) {
  return &manual_locks.at[pond_stripe_of(event)].mutex;
}

/* ---- Making and ending ---- */

static pond_event_t *create_leaf(pond_event_kind_t kind) {
  pond_event_t *event = pond_heap_alloc(sizeof *event);
  if (!event) return NULL;
  event->kind = kind;
  atomic_init(&event->references, 1);
  atomic_init(&event->outcome, POND_PENDING);
  return event;
}

pond_event_t *pond_event_at(pond_point_t point) {
  pond_event_t *event = create_leaf(POND_EVENT_POINT);
  if (!event) {
    pond_point_unkeep(point);
    return NULL;
  }
  event->point = point;
  pond_timeline_retain_with_device(point.timeline);
  return event;
}

pond_status_t pond_event_create(pond_event_t **out_event) {
  static _Atomic uint64_t last_serial;
  POND_REQUIRE_OUT(out_event);
  pond_event_t *event = create_leaf(POND_EVENT_MANUAL);
  if (!event) return POND_OUT_OF_MEMORY;
  event->manual.serial = atomic_fetch_add(&last_serial, 1) + 1;
  atomic_init(&event->manual.handles, 1);
  *out_event = event;
  return POND_OK;
}

/* NOLINTNEXTLINE(misc-no-recursion): a join holds only leaves */
void pond_event_unref(pond_event_t *event) {
  if (!event || event == &pond_event_succeeded || !pond_count_down(&event->references)) return;
  if (event->kind == POND_EVENT_POINT) {
    pond_mark_t *lent = atomic_load(&event->lent);
    if (lent) pond_timeline_return_mark(event->point.timeline, lent);
    pond_point_unkeep(event->point);
    pond_timeline_release_with_device(event->point.timeline);
  } else if (event->kind == POND_EVENT_JOIN) {
    for (size_t i = 0; i < event->join.count; i++) pond_event_unref(event->join.leaves[i]);
  }
  if (event->message) pond_heap_free(event->message);
  pond_heap_free(event);
}

/* Gives a leaf its outcome unless it has one. Caller holds the lock that goes with its kind. */
static bool settle(pond_event_t *leaf, pond_status_t status, const char *message) {
  if (pond_leaf_peek(leaf) != POND_PENDING) return false;
  if (status != POND_OK && message) leaf->message = pond_heap_copy_text(message);
  atomic_store(&leaf->outcome, (int)status);
  return true;
}

static bool complete(pond_event_t *event, pond_status_t status, const char *message) {
  pond_lock(lock_of(event));
  bool first = settle(event, status, message);
  pond_watch_t *latest = event->manual.watches, *earliest = NULL;
  event->manual.watches = NULL;
  pond_cond_wake(&event->manual.completed);
  pond_unlock(lock_of(event));

  for (pond_watch_t *next; latest; earliest = latest, latest = next) {
    next = latest->next;
    latest->next = earliest;
  }
  for (pond_watch_t *next; earliest; earliest = next) {
    next = earliest->next;
    earliest->run(earliest);
  }
  return first;
}

pond_status_t pond_event_complete(pond_event_t *event, pond_status_t status, const char *message) {
  POND_REQUIRE(event);
  if ((int)status < 0) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "%s: %d is not a status.", __func__, (int)status);
  }
  if (event->kind != POND_EVENT_MANUAL) {
    return POND_FAIL(POND_FAILED_PRECONDITION,
                     "Only an event from pond_event_create() can be completed by hand.");
  }
  if (complete(event, status, message)) return POND_OK;
  return POND_FAIL(POND_FAILED_PRECONDITION, "The event has been completed already.");
}

pond_event_t *pond_event_retain(pond_event_t *event) {
  if (event && event->kind == POND_EVENT_MANUAL) pond_count_up(&event->manual.handles);
  return event ? pond_event_ref(event) : NULL;
}

void pond_event_release(pond_event_t *event) {
  if (event && event->kind == POND_EVENT_MANUAL && pond_count_down(&event->manual.handles)) {
    complete(event, POND_FAILED_PRECONDITION, "An event was released without being completed.");
  }
  pond_event_unref(event);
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

/* ---- Asking ---- */

/* Gives a point the failure that asking about it has just met, if that was the end of its device.
 * Returns what is left to report. */
static pond_status_t absorb(pond_event_t *leaf, pond_status_t status) {
  pond_timeline_t *timeline = leaf->point.timeline;
  if (status != POND_DEVICE_ERROR || !pond_device_is(timeline->device, POND_DEVICE_LOST))
    return status;
  pond_lock(&timeline->lock);
  settle(leaf, status, pond_last_error());
  pond_unlock(&timeline->lock);
  return POND_OK;
}

static pond_status_t ask(pond_event_t *leaf) {
  if (leaf->kind != POND_EVENT_POINT || pond_leaf_peek(leaf) != POND_PENDING) return POND_OK;
  return absorb(leaf, pond_timeline_poll(leaf->point.timeline, leaf->point.position));
}

int pond_leaf_poll(pond_event_t *leaf) {
  ask(leaf);
  return pond_leaf_peek(leaf);
}

pond_status_t pond_event_outcome(pond_event_t *event) {
  size_t count;
  pond_event_t *const *leaves = pond_event_leaves(&event, &count);
  for (size_t i = 0; i < count; i++) {
    int outcome = pond_leaf_peek(leaves[i]);
    if (outcome == POND_PENDING || outcome == POND_OK) continue;
    if (atomic_load(&leaves[i]->outcome) == POND_PENDING) return pond_refuse_inherited_stream();
    const char *message = leaves[i]->message;
    return POND_FAIL((pond_status_t)outcome, "%s", message ? message : "An event has failed.");
  }
  return POND_OK;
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

/* ---- Waiting ---- */

static pond_status_t await_leaf(pond_event_t *leaf, uint64_t deadline) {
  if (pond_leaf_peek(leaf) != POND_PENDING) return POND_OK;
  if (leaf->kind == POND_EVENT_POINT) return absorb(leaf, pond_point_wait(leaf->point, deadline));
  pond_lock(lock_of(leaf));
  pond_status_t status = POND_OK;
  while (status == POND_OK && pond_leaf_peek(leaf) == POND_PENDING) {
    status = pond_wait_on(&leaf->manual.completed, lock_of(leaf), NULL, deadline);
  }
  pond_unlock(lock_of(leaf));
  return status;
}

/* Points come first among the leaves. On `sim` that runs their work, which may complete the rest.
 */
pond_status_t pond_event_await(pond_event_t *event, uint64_t deadline) {
  size_t count;
  pond_event_t *const *leaves = pond_event_leaves(&event, &count);
  for (size_t i = 0; i < count; i++) POND_TRY(await_leaf(leaves[i], deadline));
  return POND_OK;
}

pond_status_t pond_event_wait_uninterrupted(pond_event_t *event) {
  pond_interrupt_check_t check = pond_interrupt_check_swap(NULL);
  pond_status_t status = pond_event_wait(event, POND_NO_TIMEOUT);
  pond_interrupt_check_swap(check);
  return status;
}

pond_status_t pond_event_wait(pond_event_t *event, uint64_t timeout_ns) {
  POND_REQUIRE(event);
  if (timeout_ns == 0) {
    bool done;
    pond_status_t status = pond_event_query(event, &done);
    if (done || status != POND_OK) return status;
  } else {
    uint64_t now = timeout_ns == POND_NO_TIMEOUT ? 0 : pond_time_now();
    pond_status_t status = pond_event_await(event, now + pond_min(timeout_ns, POND_NEVER - now));
    if (status != POND_TIMED_OUT) return status == POND_OK ? pond_event_outcome(event) : status;
  }
  return POND_FAIL(POND_TIMED_OUT, "The event was not done within %g ms.",
                   (double)timeout_ns / 1e6);
}

/* ---- Listening ---- */

/* Returns false, and lists nothing, if the event has been completed meanwhile. */
static bool watch_manual(pond_event_t *leaf, pond_watch_t *watch) {
  pond_lock(lock_of(leaf));
  bool pending = pond_leaf_peek(leaf) == POND_PENDING;
  if (pending) {
    watch->next = leaf->manual.watches;
    leaf->manual.watches = watch;
  }
  pond_unlock(lock_of(leaf));
  return pending;
}

static void resume(pond_watch_t *watch) {
  pond_listen(POND_CONTAINER(watch, pond_listener_t, watch));
}

/* One listener's end may bring about the next, without limit: a callback completes an event, or a
 * deleter releases a buffer. Past a modest depth they take turns instead of nesting. */
static void finish(pond_listener_t *listener) {
  enum { DEEPEST = 64 };
  static _Thread_local unsigned depth;
  static _Thread_local pond_watch_t *first_deferred, *last_deferred;
  if (depth == DEEPEST) {
    listener->watch.next = NULL;
    *(first_deferred ? &last_deferred->next : &first_deferred) = &listener->watch;
    last_deferred = &listener->watch;
    return;
  }
  depth++;
  listener->done(listener);
  while (first_deferred) {
    listener = POND_CONTAINER(first_deferred, pond_listener_t, watch);
    first_deferred = first_deferred->next;
    listener->done(listener);
  }
  depth--;
}

void pond_listen(pond_listener_t *listener) {
  listener->watch.run = resume;
  for (; listener->count > 0; listener->leaves++, listener->count--) {
    pond_event_t *leaf = *listener->leaves;
    if (pond_leaf_poll(leaf) != POND_PENDING) continue;
    bool listed = leaf->kind == POND_EVENT_POINT ? pond_watch_add(&listener->watch, leaf->point)
                                                 : watch_manual(leaf, &listener->watch);
    if (listed) return;
  }
  finish(listener);
}

typedef struct {
  pond_listener_t listener;
  pond_event_t *event;
  void (*function)(pond_status_t status, void *arg);
  void *arg;
} callback_t;

static void run_callback(pond_listener_t *listener) {
  callback_t *callback = POND_CONTAINER(listener, callback_t, listener);
  callback->function(pond_event_outcome(callback->event), callback->arg);
  pond_event_unref(callback->event);
  pond_heap_free(callback);
}

pond_status_t pond_event_on_done(pond_event_t *event,
                                 void (*callback)(pond_status_t status, void *arg), void *arg) {
  POND_REQUIRE(event);
  POND_REQUIRE(callback);
  callback_t *record = pond_heap_alloc(sizeof *record);
  if (!record) return POND_OUT_OF_MEMORY;
  *record = (callback_t){{.done = run_callback}, pond_event_ref(event), callback, arg};
  record->listener.leaves = pond_event_leaves(&record->event, &record->listener.count);
  pond_listen(&record->listener);
  return POND_OK;
}
