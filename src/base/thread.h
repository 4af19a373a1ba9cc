/* Locks and threads.
 *
 * The locks are bare futexes. Taking one is a single inlined instruction where glibc's is two
 * calls, which is a tenth of an allocation. All zeros is an unlocked mutex and a fresh condition,
 * and neither needs teardown. */
#ifndef POND_BASE_THREAD_H
#define POND_BASE_THREAD_H

#include <millpond/status.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/compiler.h"

enum { POND_UNLOCKED, POND_LOCKED, POND_CONTENDED };

typedef struct {
  _Atomic uint32_t state;
} pond_mutex_t;

void pond_lock_contended(pond_mutex_t *mutex);
void pond_unlock_contended(pond_mutex_t *mutex);

static inline bool pond_try_lock(pond_mutex_t *mutex) {
  uint32_t state = POND_UNLOCKED;
  return atomic_compare_exchange_strong_explicit(&mutex->state, &state, POND_LOCKED,
                                                 memory_order_acquire, memory_order_relaxed);
}

static inline void pond_lock(pond_mutex_t *mutex) {
  if (POND_UNLIKELY(!pond_try_lock(mutex))) pond_lock_contended(mutex);
}

static inline void pond_unlock(pond_mutex_t *mutex) {
  if (POND_UNLIKELY(atomic_exchange_explicit(&mutex->state, POND_UNLOCKED, memory_order_release) ==
                    POND_CONTENDED)) {
    pond_unlock_contended(mutex);
  }
}

/* A condition always goes with the same mutex, which is held to wait on it and to wake it. */
typedef struct {
  _Atomic uint32_t generation;
  uint32_t sleepers;
} pond_cond_t;

/* Times are nanoseconds on a clock that never goes back. */
#define POND_NEVER UINT64_MAX
uint64_t pond_time_now(void);
void pond_sleep(uint64_t nanoseconds);

/* Set whenever a signal's handler breaks one of this thread's sleeps. */
extern _Thread_local bool pond_signalled;

/* The pauses of a loop that polls a driver: short at first, and never more than a millisecond. */
enum { POND_SHORTEST_PAUSE = 16000, POND_LONGEST_PAUSE = 1000000 };
static inline uint64_t pond_longer_pause(uint64_t pause) {
  return pause < POND_LONGEST_PAUSE / 2 ? 2 * pause : POND_LONGEST_PAUSE;
}

/* Each may return without having been woken. The first gives false once `deadline` has passed. */
bool pond_cond_wait_until(pond_cond_t *cond, pond_mutex_t *mutex, uint64_t deadline);
static inline void pond_cond_wait(pond_cond_t *cond, pond_mutex_t *mutex) {
  pond_cond_wait_until(cond, mutex, POND_NEVER);
}
/* Wakes every waiter. */
void pond_cond_wake(pond_cond_t *cond);

/* A number, never 0, that no other thread ever has. */
uint64_t pond_thread_serial(void);

/* Starts a detached thread that receives none of the program's asynchronous signals. A plugin
 * that the library is part of stays loaded until it has ended. */
pond_status_t pond_thread_start(void *(*function)(void *), void *arg);

#endif
