/* Waiting for the threads that work on a pool outside its lock. */
#include "base/interrupt.h"
#include "pool/pool.h"

/* A busy thread may be in a visitor, or in a driver, that waits for the very thread that gives way.
 * So that goes on after this many nanoseconds. */
#define MOST_GIVING_WAY UINT64_C(1000000000)

_Thread_local unsigned pond_busy_here;

bool pond_pool_settle_until(pond_pool_t *pool, uint64_t deadline) {
  if (pool->busy_threads == 0 || pond_busy_here) return pool->busy_threads == 0;
  pool->settlers++;
  while (pool->busy_threads &&
         pond_wait_on(&pool->settled, &pool->lock, pool->device, deadline) == POND_OK) {
  }
  pool->settlers--;
  pool->settlements++;
  pond_cond_wake(&pool->settled);
  return pool->busy_threads == 0;
}

void pond_pool_give_way(pond_pool_t *pool) {
  if (POND_LIKELY(pool->settlers == 0) || pond_busy_here) return;
  uint64_t turn = pool->settlements + pool->settlers, deadline = pond_time_now() + MOST_GIVING_WAY;
  while (pool->settlements < turn && pond_cond_wait_until(&pool->settled, &pool->lock, deadline)) {
  }
}
