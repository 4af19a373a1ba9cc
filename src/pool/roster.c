#include "pool/roster.h"

#include "base/fork.h"
#include "base/interrupt.h"
#include "pool/lease.h"
#include "pool/segment.h"
#include "pool/tide.h"

static pond_mutex_t roster_lock; /* taken before a pool's */
static pond_pool_t *pools;
static unsigned last_serial;

void pond_roster_add(pond_pool_t *pool) {
  pond_lock(&roster_lock);
  pool->next = pools;
  pool->link = &pools;
  if (pools) pools->link = &pool->next;
  pools = pool;
  pool->serial = ++last_serial;
  pond_lock(&pool->lock);
  pond_observer_meet(pool);
  pond_unlock(&pool->lock);
  pond_unlock(&roster_lock);
}

/* Calls that a fork has cut off still count in the child, so a closing device cannot go by them. */
bool pond_roster_remove(pond_pool_t *pool, bool closing) {
  pond_lock(&roster_lock);
  pond_lock(&pool->lock);
  bool unused = closing || pool->calls == 0;
  pond_unlock(&pool->lock);
  if (unused) *pool->link = pool->next;
  if (unused && pool->next) pool->next->link = pool->link;
  pond_unlock(&roster_lock);
  return unused;
}

/* A pool that is over no longer keeps its device open. */
static bool keep_alive(pond_pool_t *pool, const pond_device_t *held) {
  if (held && pool->device != held) return false;
  pond_lock(&pool->lock);
  bool alive = held || !pool->finished;
  pool->calls += alive;
  pond_unlock(&pool->lock);
  return alive;
}

pond_pool_t *pond_roster_next(const pond_device_t *device, pond_pool_t *pool) {
  if (pool) pond_unlock(&pool->lock);
  pond_lock(&roster_lock);
  pond_pool_t *next = pool ? pool->next : pools;
  while (next && !keep_alive(next, device)) next = next->next;
  pond_unlock(&roster_lock);
  if (pool) {
    pond_lock(&pool->lock);
    pond_pool_leave(pool);
  }
  if (next) pond_lock(&next->lock);
  return next;
}

/* ---- Fork ---- */

/* A visitor or a borrowed allocator may need what the forking thread holds, so a thread that may be
 * in one is waited for only this many nanoseconds. */
#define MOST_WAITING_FOR_THE_PROGRAM UINT64_C(200000000)

/* Only the host's pools are of use in a child. */
static void settle_for_fork(pond_pool_t *pool) {
  if (pool->device->traits.platform != POND_PLATFORM_HOST || pool->busy_threads == 0) return;
  bool runs_the_program = pool->source->lender || pool->source->visitor_count;
  pond_interrupt_check_t check = pond_interrupt_check_swap(NULL);
  pond_pool_settle_until(
      pool, runs_the_program ? pond_time_now() + MOST_WAITING_FOR_THE_PROGRAM : POND_NEVER);
  pond_interrupt_check_swap(check);
}

static void lock_for_fork(void) {
  pond_lock(&pond_caches_lock);
  pond_lock(&roster_lock);
  for (pond_pool_t *pool = pools; pool; pool = pool->next) {
    pond_lock(&pool->lock);
    settle_for_fork(pool);
    pond_leases_revoke(pool);
    pond_leases_lock_caches(pool, pond_lock);
  }
}

static void unlock_after_fork(void) {
  for (pond_pool_t *pool = pools; pool; pool = pool->next) {
    pond_leases_lock_caches(pool, pond_unlock);
    pond_unlock(&pool->lock);
  }
  pond_unlock(&roster_lock);
  pond_unlock(&pond_caches_lock);
}

/* What threads that are now gone had claimed can never be used, so it stops counting as held. */
static void write_off_claims(pond_pool_t *pool) {
  uint64_t held = 0;
  for (size_t i = 0; i < pool->segment_count; i++) {
    const pond_range_t *ends = pool->segments[i]->ends;
    for (const pond_range_t *range = ends->next; range != ends; range = range->next) {
      if (pond_range_state(range) != POND_RANGE_CLAIMED && range->owner != POND_OWNER_UNMAPPED)
        held += range->size;
    }
  }
  pool->stats.committed_bytes = held;
  pool->busy_threads = 0;
}

static void resume_child(void) {
  for (pond_pool_t *pool = pools; pool; pool = pool->next) {
    if (!pond_busy_here) {
      if (pool->busy_threads) write_off_claims(pool);
      pool->pressed = pool->next_limit = 0;
    }
    pool->settlers = 0;
    pond_tide_disinherit(pool);
    pond_owners_disinherit(pool);
  }
  unlock_after_fork();
}

POND_AT_FORK(POND_RANK_POOL, lock_for_fork, unlock_after_fork, resume_child)
