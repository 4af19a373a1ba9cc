#include "pool/core/registry.h"

static pond_mutex_t registry_lock = POND_MUTEX(POND_RANK_REGISTRY);
static pond_pool_t *pools;
static unsigned last_serial;

void pond_registry_lock(void) { pond_lock(&registry_lock); }
void pond_registry_unlock(void) { pond_unlock(&registry_lock); }

pond_pool_t *pond_registry_first(void) {
  POND_ASSERT_HELD(&registry_lock);
  return pools;
}

void pond_registry_add(pond_pool_t *pool) {
  pond_lock(&registry_lock);
  pool->next = pools;
  pool->link = &pools;
  if (pools) pools->link = &pool->next;
  pools = pool;
  pool->serial = ++last_serial;
  pond_unlock(&registry_lock);
}

/* Calls that a fork has cut off still count in the child, so a closing device cannot go by them. */
bool pond_registry_remove(pond_pool_t *pool, bool closing) {
  pond_lock(&registry_lock);
  pond_lock(&pool->lock.mutex);
  bool is_unused = closing || pool->calls == 0;
  pond_unlock(&pool->lock.mutex);
  if (is_unused) {
    *pool->link = pool->next;
    if (pool->next) pool->next->link = pool->link;
  }
  pond_unlock(&registry_lock);
  return is_unused;
}

/* A pool that is over no longer keeps its device open, so only a caller that does may have it. */
static bool keep_alive(pond_pool_t *pool, const pond_device_t *held) {
  if (held && pool->device != held) return false;
  pond_lock(&pool->lock.mutex);
  bool is_alive = held || !pool->is_finished;
  if (is_alive) pool->calls++;
  pond_unlock(&pool->lock.mutex);
  return is_alive;
}

pond_pool_t *pond_registry_next(const pond_device_t *device, pond_pool_t *pool) {
  if (pool) pond_unlock(&pool->lock.mutex);
  pond_lock(&registry_lock);
  pond_pool_t *next = pool ? pool->next : pools;
  while (next && !keep_alive(next, device)) next = next->next;
  pond_unlock(&registry_lock);
  if (pool) {
    pond_lock(&pool->lock.mutex);
    pond_pool_leave(pool);
  }
  if (next) pond_lock(&next->lock.mutex);
  return next;
}
