#include "pool/lock/lock.h"

#include "base/interrupt.h"

/* A busy thread may be in a visitor, or in a driver, that waits for the very thread that yields.
 * So a thread yields for at most this many nanoseconds. */
#define LONGEST_YIELD UINT64_C(1000000000)

void pond_pool_lock_init(pond_pool_lock_t *lock, pond_device_t *device) {
  *lock = (pond_pool_lock_t){.device = device};
  pond_mutex_init(&lock->mutex, POND_RANK_POOL);
}

void pond_busy_begin(pond_pool_lock_t *lock) {
  POND_ASSERT_HELD(&lock->mutex);
  lock->busy_threads++;
  pond_thread()->busy_pools++;
}

void pond_busy_end(pond_pool_lock_t *lock) {
  POND_ASSERT(lock->busy_threads > 0 && pond_thread()->busy_pools > 0);
  pond_thread()->busy_pools--;
  lock->busy_threads--;
  pond_cond_wake(&lock->changed);
}

void pond_unlock_as_busy(pond_pool_lock_t *lock) {
  pond_busy_begin(lock);
  while (lock->is_frozen) pond_cond_wait(&lock->changed, &lock->mutex);
  pond_unlock(&lock->mutex);
}

void pond_relock_after_busy(pond_pool_lock_t *lock) {
  pond_lock(&lock->mutex);
  pond_busy_end(lock);
}

bool pond_quiesce_may_unlock(pond_pool_lock_t *lock, uint64_t deadline) {
  POND_ASSERT_HELD(&lock->mutex);
  if (lock->busy_threads == 0 || pond_thread()->busy_pools) return lock->busy_threads == 0;
  lock->quiescers++;
  while (lock->busy_threads &&
         pond_wait_on(&lock->changed, &lock->mutex, lock->device, deadline) == POND_OK) {
  }
  lock->quiescers--;
  lock->quiesces++;
  pond_cond_wake(&lock->changed);
  return lock->busy_threads == 0;
}

void pond_yield_to_quiescers_may_unlock(pond_pool_lock_t *lock) {
  POND_ASSERT_HELD(&lock->mutex);
  if (POND_LIKELY(lock->quiescers == 0) || pond_thread()->busy_pools) return;
  uint64_t turn = lock->quiesces + lock->quiescers, deadline = pond_time_now() + LONGEST_YIELD;
  while (lock->quiesces < turn && pond_cond_wait_until(&lock->changed, &lock->mutex, deadline)) {
  }
}

bool pond_freeze_may_unlock(pond_pool_lock_t *lock) {
  for (;;) {
    if (!pond_quiesce_may_unlock(lock, POND_NEVER)) return false;
    if (!lock->is_frozen) break;
    pond_cond_wait(&lock->changed, &lock->mutex);
  }
  lock->is_frozen = true;
  return true;
}

void pond_thaw(pond_pool_lock_t *lock) {
  POND_ASSERT_HELD(&lock->mutex);
  POND_ASSERT(lock->is_frozen);
  lock->is_frozen = false;
  pond_cond_wake(&lock->changed);
}

/* A visitor may have forked, and then its thread is still busy. */
void pond_pool_lock_after_fork_child(pond_pool_lock_t *lock) {
  if (!pond_thread()->busy_pools) lock->busy_threads = 0;
  lock->quiescers = 0;
  lock->is_frozen = false;
}
