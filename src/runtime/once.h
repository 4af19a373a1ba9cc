/* A counted value that is made once, however many threads ask for it: the core of a resource, and
 * of an entry of the cache.
 *
 * Its owner files it under its key before it is made, so that later callers find it and wait. The
 * outcome is handed to each waiter, with a reference or a message, and no waiter looks again. So
 * the owner may discard a failure at once, and a value may be evicted before its waiters wake.
 * Neither making nor waiting uses the heap. */
#ifndef POND_RUNTIME_ONCE_H
#define POND_RUNTIME_ONCE_H

#include <millpond/resources.h>

#include "base/count.h"
#include "base/thread.h"

typedef struct {
  pond_count_t references;
  /* While the creator runs, and under the owner's lock: its thread, and a list on that thread's
   * stack of those that wait for it. */
  const pond_thread_t *maker;
  struct pond_waiter_t **waiters;
  void *value;
  void (*destroy)(void *value);
} pond_once_t;

static inline bool pond_once_is_made(const pond_once_t *once) { return !once->maker; }

/* Runs the creator, with the owner's `lock` dropped. Success gives the caller a reference. The
 * waiters go on when the caller unlocks. `out_bytes` may be NULL. */
pond_status_t pond_once_make_may_unlock(pond_once_t *once, pond_mutex_t *lock,
                                        pond_creator_t create, void *arg, uint64_t *out_bytes);

/* Waits for the creator that is running, with the owner's `lock` dropped. Success gives the caller
 * a reference. After a failure `once` may be gone. */
pond_status_t pond_once_wait_may_unlock(pond_once_t *once, pond_mutex_t *lock);

/* In a forked child: forgets the waiters, and returns whether the creator's thread is gone too. The
 * owner then discards it, as after a failure. */
bool pond_once_is_orphaned(pond_once_t *once);

/* Call it after the last reference has gone. */
static inline void pond_once_destroy(pond_once_t *once) {
  POND_ASSERT_NO_LOCKS();
  if (once->destroy) once->destroy(once->value);
}

#endif
