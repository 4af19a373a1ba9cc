#include "pool/roster.h"

#include "base/fork.h"
#include "pool/lease.h"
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

void pond_roster_remove(pond_pool_t *pool) {
  pond_lock(&roster_lock);
  *pool->link = pool->next;
  if (pool->next) pool->next->link = pool->link;
  pond_unlock(&roster_lock);
}

static bool keep_alive(pond_pool_t *pool) {
  pond_lock(&pool->lock);
  bool alive = !pond_pool_is_over(pool);
  pool->calls += alive;
  pond_unlock(&pool->lock);
  return alive;
}

pond_pool_t *pond_roster_next(const pond_device_t *device, pond_pool_t *pool) {
  if (pool) pond_unlock(&pool->lock);
  pond_lock(&roster_lock);
  pond_pool_t *next = pool ? pool->next : pools;
  while (next && ((device && next->device != device) || !keep_alive(next))) next = next->next;
  pond_unlock(&roster_lock);
  if (pool) {
    pond_lock(&pool->lock);
    pond_pool_leave(pool);
  }
  if (next) pond_lock(&next->lock);
  return next;
}

/* ---- Fork. It does not wait for busy threads, whose visitors may need what the forking thread
 * holds. The child does without the ranges that they had claimed. ---- */

static void lock_for_fork(void) {
  pond_lock(&pond_caches_lock);
  pond_lock(&roster_lock);
  for (pond_pool_t *pool = pools; pool; pool = pool->next) {
    pond_lock(&pool->lock);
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

static void resume_child(void) {
  for (pond_pool_t *pool = pools; pool; pool = pool->next) {
    if (!pond_busy_here) pool->busy_threads = pool->pressed = 0;
    pond_tide_disinherit(pool);
    pond_owners_disinherit(pool);
  }
  unlock_after_fork();
}

POND_AT_FORK(POND_RANK_POOL, lock_for_fork, unlock_after_fork, resume_child)
