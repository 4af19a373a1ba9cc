#include "pool/policy/decay.h"

#include "base/status.h"
#include "base/thread.h"
#include "pool/supply/shrink.h"

/* The thread looks four times in each idle time, and keeps what was needed in the last three parts.
 * So memory goes within the whole time, and a loop that takes less than 3/4 of it loses nothing. */
enum { LOOKS = 4 };

static bool is_needed(const pond_pool_t *pool) {
  return pool->decay.idle_time && !pond_pool_takes_only_frees(pool) &&
         pool->partition.limit.committed > 0;
}

/* Waits for one part of the idle time, and returns how much memory the program needed in it. */
static uint64_t watch_may_unlock(pond_pool_t *pool) {
  pond_usage_t *usage = &pool->partition.usage;
  uint64_t began = pond_time_now(), allocations = usage->allocations;
  while (is_needed(pool) && pond_cond_wait_until(&pool->decay.changed, &pool->lock.mutex,
                                                 began + pool->decay.idle_time / LOOKS)) {
  }
  uint64_t peak = usage->recent_peak;
  usage->recent_peak = usage->live_bytes;
  /* A loop needs some room beyond its peak, for the gaps between its blocks. */
  bool is_active = usage->allocations != allocations || pond_caches_are_on(&pool->caches);
  return is_active ? peak + peak / 8 + 16 * POND_MIB : peak;
}

/* The thread counts as one of the pool's calls. */
static void *run(void *arg) {
  pond_pool_t *pool = arg;
  pond_partition_t *partition = &pool->partition;
  uint64_t needs[LOOKS - 1];
  pond_lock(&pool->lock.mutex);
  for (size_t i = 0; i < LOOKS - 1; i++) needs[i] = partition->limit.committed;
  for (size_t look = 0; is_needed(pool); look++) {
    needs[look % (LOOKS - 1)] = watch_may_unlock(pool);
    uint64_t goal = 0;
    for (size_t i = 0; i < LOOKS - 1; i++) goal = pond_max(goal, needs[i]);
    if (is_needed(pool) && partition->limit.committed > goal)
      pond_shrink_may_unlock(&pool->supply, partition, goal);
  }
  pool->decay.is_running = false;
  pond_pool_leave(pool);
  return NULL;
}

/* If no thread can be started, the next growth tries again. */
void pond_decay_start_may_unlock(pond_pool_t *pool) {
  POND_ASSERT(pool->calls > 0);
  pool->slow &= ~(unsigned)POND_SLOW_RESTART_DECAY;
  if (pool->decay.is_running || !is_needed(pool)) return;
  pool->decay.is_running = true;
  pool->calls++;
  pond_unlock(&pool->lock.mutex);
  pond_status_t status = pond_thread_start(run, pool);
  pond_lock(&pool->lock.mutex);
  if (status == POND_OK) return;
  pool->decay.is_running = false;
  pool->calls--;
}

void pond_decay_after_fork_child(pond_pool_t *pool) {
  if (!pool->decay.is_running) return;
  pool->decay.is_running = false;
  pool->calls--;
  pool->slow |= POND_SLOW_RESTART_DECAY;
}

pond_status_t pond_pool_set_idle_time(pond_pool_t *pool, uint64_t milliseconds) {
  POND_REQUIRE(pool);
  if (milliseconds && pool->device->traits.platform != POND_PLATFORM_HOST) {
    return POND_FAIL(POND_UNAVAILABLE,
                     "Only the host's pools give memory back by themselves. On %s that could stall "
                     "the device, or ruin a capture.",
                     pool->device->traits.name);
  }
  pond_pool_enter(pool);
  pool->decay.idle_time = pond_min(milliseconds, UINT64_C(1) << 40) * 1000000;
  pond_cond_wake(&pool->decay.changed);
  pond_decay_start_may_unlock(pool);
  pond_pool_leave(pool);
  return POND_OK;
}
