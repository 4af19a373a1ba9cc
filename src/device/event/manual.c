#include "device/event/manual.h"

#include "base/fork_lock.h"
#include "base/interrupt.h"
#include "base/status.h"

static pond_stripes_t manual_locks;
POND_STRIPES_AT_FORK(POND_RANK_MANUAL_EVENT, manual_locks)

/* Guards the condition and the watches of a manual event. */
static pond_mutex_t *lock_of(const pond_event_t *event) {
  POND_ASSERT(event->kind == POND_EVENT_MANUAL);
  return &manual_locks.at[pond_stripe_of(event)].mutex;
}

pond_status_t pond_event_create(pond_event_t **out_event) {
  POND_REQUIRE_OUT(out_event);
  pond_event_t *event = pond_leaf_create(POND_EVENT_MANUAL);
  if (!event) return POND_OUT_OF_MEMORY;
  event->serial = pond_event_next_serial();
  atomic_init(&event->manual.handles, 1);
  *out_event = event;
  return POND_OK;
}

/* Runs a list of watches in the order in which they were added. */
static void run_watches(pond_watch_t *latest) {
  pond_watch_t *earliest = NULL;
  for (pond_watch_t *next; latest; earliest = latest, latest = next) {
    next = latest->next;
    latest->next = earliest;
  }
  for (pond_watch_t *next; earliest; earliest = next) {
    next = earliest->next;
    earliest->run(earliest);
  }
}

/* False if it had an outcome already. */
static bool complete(pond_event_t *event, pond_status_t status, const char *message) {
  POND_ASSERT_NO_LOCKS_FROM(POND_RANK_POOL);
  pond_lock(lock_of(event));
  bool first = pond_leaf_settle(event, status, message);
  pond_watch_t *early = event->manual.early_watches, *others = event->manual.watches;
  event->manual.early_watches = event->manual.watches = NULL;
  pond_cond_wake(&event->manual.completed);
  pond_unlock(lock_of(event));
  run_watches(early);
  run_watches(others);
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

pond_status_t pond_manual_await(pond_event_t *leaf, uint64_t deadline) {
  POND_ASSERT_NOT_HOLDING(POND_RANK_POOL);
  pond_lock(lock_of(leaf));
  pond_status_t status = POND_OK;
  while (status == POND_OK && pond_leaf_peek(leaf) == POND_PENDING) {
    status = pond_wait_on(&leaf->manual.completed, lock_of(leaf), NULL, deadline);
  }
  pond_unlock(lock_of(leaf));
  return status;
}

bool pond_manual_watch(pond_event_t *leaf, pond_watch_t *watch, bool is_early) {
  pond_lock(lock_of(leaf));
  bool pending = pond_leaf_peek(leaf) == POND_PENDING;
  if (pending) {
    pond_watch_t **list = is_early ? &leaf->manual.early_watches : &leaf->manual.watches;
    watch->next = *list;
    *list = watch;
  }
  pond_unlock(lock_of(leaf));
  return pending;
}
