#include "pool/tide.h"

#include "base/status.h"
#include "pool/trim.h"

/* The thread looks four times in each idle time, and keeps what was needed in the last three parts.
 * So memory goes within the whole time, and a loop that takes less than 3/4 of it loses nothing. */
enum { LOOKS = 4 };

static bool is_needed(const pond_pool_t *pool) {
  return pool->idle_time && !pool->released && pool->stats.committed_bytes > 0;
}

static void *run(void *arg) {
  pond_pool_t *pool = arg;
  uint64_t needs[LOOKS - 1];
  pond_lock(&pool->lock);
  for (size_t i = 0; i < LOOKS - 1; i++) needs[i] = pool->stats.committed_bytes;
  for (size_t look = 0; is_needed(pool); look++) {
    uint64_t began = pond_time_now(), allocations = pool->stats.allocations;
    while (is_needed(pool) && pond_cond_wait_until(&pool->tide_changed, &pool->lock,
                                                   began + pool->idle_time / LOOKS)) {
    }
    /* A loop needs some room beyond its peak, for the gaps between its blocks. */
    bool busy = pool->stats.allocations != allocations || pool->leasing;
    needs[look % (LOOKS - 1)] =
        pool->recent_peak + (busy ? pool->recent_peak / 8 + 16 * POND_MIB : 0);
    pool->recent_peak = pool->stats.live_bytes;
    uint64_t goal = 0;
    for (size_t i = 0; i < LOOKS - 1; i++) goal = pond_max(goal, needs[i]);
    if (is_needed(pool) && pool->stats.committed_bytes > goal) pond_shrink(pool, goal);
  }
  pool->has_tide = false;
  pond_pool_leave(pool);
  return NULL;
}

/* If no thread can be started, the next growth tries again. */
void pond_tide_start(pond_pool_t *pool) {
  pool->plain |= pool->was_plain && !pool->released;
  pool->was_plain = false;
  if (pool->has_tide || !is_needed(pool)) return;
  pool->has_tide = pond_thread_start(run, pool) == POND_OK;
  pool->calls += pool->has_tide;
}

/* The child's first request takes the slow path, which starts the thread again. */
void pond_tide_disinherit(pond_pool_t *pool) {
  if (!pool->has_tide) return;
  pool->calls--;
  pool->was_plain = pool->plain;
  pool->has_tide = pool->plain = false;
}

pond_status_t pond_pool_set_idle_time(pond_pool_t *pool, uint64_t milliseconds) {
  POND_REQUIRE(pool);
  if (milliseconds && pool->device->traits.platform != POND_PLATFORM_HOST) {
    return POND_FAIL(POND_UNAVAILABLE,
                     "Only the host's pools give memory back by themselves. On %s that could stall "
                     "the device, or ruin a capture.",
                     pool->device->traits.name);
  }
  pond_lock(&pool->lock);
  pool->idle_time = pond_min(milliseconds, UINT64_C(1) << 40) * 1000000;
  pond_cond_wake(&pool->tide_changed);
  pond_tide_start(pool);
  pond_unlock(&pool->lock);
  return POND_OK;
}
