/* A pool's one lock, and the threads that work on the pool outside it.
 *
 * The pool's internal functions expect the lock held, unless they say otherwise. It is never held
 * across a driver call, a wait or the program's own code, so some of them drop it for a while.
 * Those that other files call have `_may_unlock` in their names, and hold the lock again when they
 * return.
 *
 * A thread that works on ranges without the lock is *busy*. It has claimed them, so that no other
 * thread touches them. Whoever needs to see the whole pool *quiesces* it first, which
 * is to wait until no thread is busy. */
#ifndef POND_POOL_LOCK_LOCK_H
#define POND_POOL_LOCK_LOCK_H

#include <millpond/device.h>

#include "base/lock.h"

typedef struct {
  pond_mutex_t mutex;
  pond_cond_t changed; /* a thread has stopped being busy, or quiescing, or freezing the pool */
  size_t busy_threads;
  size_t quiescers;      /* threads that are waiting until none is busy */
  uint64_t quiesces;     /* how many such waits have ended */
  bool is_frozen;        /* busy threads wait before they begin their work */
  pond_device_t *device; /* for the interrupt checks of those who wait */
} pond_pool_lock_t;

void pond_pool_lock_init(pond_pool_lock_t *lock, pond_device_t *device);

/* Bracket work on claimed ranges. The first drops the lock, and the second takes it again. */
void pond_unlock_as_busy(pond_pool_lock_t *lock);
void pond_relock_after_busy(pond_pool_lock_t *lock);

/* The same around a call that drops the lock by itself, and changes no pages. */
void pond_busy_begin(pond_pool_lock_t *lock);
void pond_busy_end(pond_pool_lock_t *lock);

/* Waits until no thread is busy, and says whether that is so. It is not if `deadline` has passed or
 * the wait is interrupted. Nor does a thread wait that is busy itself, in a visitor or a borrowed
 * allocator: it would be waiting for itself, or for one that waits for it. */
bool pond_quiesce_may_unlock(pond_pool_lock_t *lock, uint64_t deadline);

/* Lets the threads that are quiescing the pool go first. Call it before work that may make this
 * thread busy, or threads that took turns at being busy would keep them waiting for ever. */
void pond_yield_to_quiescers_may_unlock(pond_pool_lock_t *lock);

/* Quiesces the pool and, if that succeeds, keeps all its pages where they are until pond_thaw(),
 * even while the lock is dropped. */
bool pond_freeze_may_unlock(pond_pool_lock_t *lock);
void pond_thaw(pond_pool_lock_t *lock);

/* Forgets the threads that a fork has left behind. */
void pond_pool_lock_after_fork_child(pond_pool_lock_t *lock);

#endif
