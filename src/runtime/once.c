#include "runtime/once.h"

#include <stdio.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/status.h"

/* Which thread waits for which, across all managers and caches. A wait that would close a cycle is
 * refused, so there is none. A thread that is pointed to is inside a creator, and so is alive. */
typedef struct pond_maker_t {
  const struct pond_maker_t *waits_for;
} thread_t;

static _Thread_local thread_t this_thread;
static pond_mutex_t waits_lock; /* guards every `waits_for`; taken after an owner's lock */
POND_LOCK_AT_FORK(POND_RANK_ONCE_WAITS, waits_lock)

/* It lives on its thread's stack, under the owner's lock. */
typedef struct pond_waiter_t {
  struct pond_waiter_t *next;
  thread_t *thread;
  pond_cond_t told;
  bool done;
  pond_status_t status;
  char message[sizeof(pond_creation_t){0}.message];
} waiter_t;

static pond_status_t begin_wait(const thread_t *maker) {
  if (maker == &this_thread) {
    return POND_FAIL(POND_FAILED_PRECONDITION,
                     "A creator or compiler asked for the very thing that it is making.");
  }
  pond_lock(&waits_lock);
  const thread_t *last = maker;
  while (last->waits_for) last = last->waits_for;
  if (last != &this_thread) this_thread.waits_for = maker;
  pond_unlock(&waits_lock);
  if (last != &this_thread) return POND_OK;
  return POND_FAIL(POND_FAILED_PRECONDITION,
                   "A creator or compiler asked for something whose maker is waiting for it.");
}

/* The maker ends the wait. Left to the waiter, it would seem to go on until that woke, and the
 * maker could meanwhile be refused a wait of its own. */
static void end_wait(thread_t *thread) {
  pond_lock(&waits_lock);
  thread->waits_for = NULL;
  pond_unlock(&waits_lock);
}

pond_status_t pond_once_wait(pond_once_t *once, pond_mutex_t *lock) {
  POND_TRY(begin_wait(once->maker));
  waiter_t waiter = {.next = *once->waiters, .thread = &this_thread};
  *once->waiters = &waiter;
  pond_status_t status = POND_OK;
  while (status == POND_OK && !waiter.done) {
    status = pond_wait_on(&waiter.told, lock, NULL, POND_NEVER);
  }
  if (!waiter.done) {
    waiter_t **link = once->waiters;
    while (*link != &waiter) link = &(*link)->next;
    *link = waiter.next;
    end_wait(&this_thread);
    return status;
  }
  return waiter.status == POND_OK ? POND_OK : POND_FAIL(waiter.status, "%s", waiter.message);
}

/* A failure leaves its cause as the last error, wherever the creator put it. */
static pond_status_t run(pond_creator_t create, void *arg, pond_creation_t *creation) {
  pond_error_set("%s", ""); /* or an older failure would pass for the creator's */
  pond_status_t status = create(arg, creation);
  if (status == POND_OK) return POND_OK;
  if (*creation->message) {
    return POND_FAIL(status, "%.*s", (int)sizeof creation->message - 1, creation->message);
  }
  if (*pond_last_error()) return status;
  return POND_FAIL(status, "A creator or compiler failed with status %d and gave no cause.",
                   (int)status);
}

static void tell(waiter_t *waiter, pond_status_t status) {
  if (status != POND_OK) snprintf(waiter->message, sizeof waiter->message, "%s", pond_last_error());
  waiter->status = status;
  waiter->done = true;
  end_wait(waiter->thread);
  pond_cond_wake(&waiter->told);
}

pond_status_t pond_once_make(pond_once_t *once, pond_mutex_t *lock, pond_creator_t create,
                             void *arg, uint64_t *out_bytes) {
  pond_creation_t creation = {.struct_size = sizeof creation};
  waiter_t *waiters = NULL;
  once->maker = &this_thread;
  once->waiters = &waiters;
  pond_unlock(lock);
  pond_status_t status = run(create, arg, &creation);
  pond_lock(lock);
  once->maker = NULL;
  once->waiters = NULL;

  size_t holders = 1;
  for (waiter_t *waiter = waiters; waiter; waiter = waiter->next, holders++) {
    tell(waiter, status);
  }
  if (status != POND_OK) return status;
  atomic_fetch_add_explicit(&once->references, holders, memory_order_relaxed);
  once->value = creation.value;
  once->destroy = creation.destroy;
  if (out_bytes) *out_bytes = creation.bytes;
  return POND_OK;
}

bool pond_once_is_orphaned(pond_once_t *once) {
  if (once->maker != &this_thread) return !pond_once_is_made(once);
  *once->waiters = NULL;
  return false;
}
