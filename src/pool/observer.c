#include "pool/observer.h"

#include <stdio.h>

#include "base/fork.h"
#include "pool/lease.h"
#include "pool/roster.h"

static _Atomic(void (*)(const pond_observation_t *)) hear;
static _Atomic(pond_tag_t (*)(void)) origin_of;
static _Atomic(void (*)(void)) keep_pace;
static _Thread_local pond_tag_t origin;

/* Each observer, and each forked child, has a new era, in which pools introduce themselves. */
static _Atomic uint64_t era = 1;
static void start_era(void) { atomic_fetch_add(&era, 1); }
POND_AT_FORK(POND_RANK_LEAF, NULL, NULL, start_era)

/* "cuda:0", "cuda:0/pinned"; and "host#2" for a pool that is not a device's default one. */
static pond_tag_t name_of(const pond_pool_t *pool) {
  static const char *const kinds[] = {"", "/unified", "/pinned"};
  char name[64];
  int length =
      snprintf(name, sizeof name, "%s%s", pool->device->traits.name, kinds[pool->source->kind]);
  if (!pool->kept) snprintf(name + length, sizeof name - (size_t)length, "#%u", pool->serial);
  pond_tag_t tag;
  pond_tag_create(0, name, &tag); /* without memory for that, it has no name */
  return tag;
}

static void tell(const pond_pool_t *pool, pond_deed_t deed, const pond_range_t *block,
                 const pond_timeline_t *timeline, pond_tag_t from) {
  void (*listener)(const pond_observation_t *) = atomic_load_explicit(&hear, memory_order_relaxed);
  if (!listener) return;
  if (timeline) timeline = pond_timeline_root(timeline);
  bool is_default = !timeline || timeline->id == POND_DEFAULT_STREAM_ID;
  listener(&(pond_observation_t){deed, pool->name, block->address, pond_block_requested(block),
                                 is_default ? 0 : timeline->id, block->tag, block->library, from});
}

static void introduce(pond_pool_t *pool, const pond_range_t *except) {
  pool->era = atomic_load(&era);
  pool->name = name_of(pool);
  for (size_t i = 0; i < pool->blocks.size; i++) {
    for (const pond_range_t *block = pool->blocks.buckets[i]; block; block = block->link) {
      if (block != except)
        tell(pool, POND_DID_ALLOC, block, pool->owners[block->owner]->timeline, 0);
    }
  }
}

void pond_observer_tell(pond_pool_t *pool, pond_deed_t deed, const pond_range_t *block,
                        const pond_timeline_t *timeline) {
  if (POND_UNLIKELY(pool->era != atomic_load_explicit(&era, memory_order_relaxed))) {
    introduce(pool, deed == POND_DID_ALLOC ? block : NULL);
  }
  bool asked = atomic_load_explicit(&origin_of, memory_order_relaxed) != NULL;
  tell(pool, deed, block, timeline,
       asked && (deed == POND_DID_ALLOC || deed == POND_DID_FAIL) ? origin : 0);
}

void pond_observer_keep_pace(void) {
  void (*wait)(void) = atomic_load_explicit(&keep_pace, memory_order_relaxed);
  if (wait) wait();
}

void pond_observer_before_request(void) {
  pond_observer_keep_pace();
  pond_tag_t (*ask)(void) = atomic_load_explicit(&origin_of, memory_order_relaxed);
  if (ask) origin = ask();
}

void pond_observer_meet(pond_pool_t *pool) {
  bool observed = atomic_load(&hear) != NULL;
  atomic_store(&pool->observed, observed);
  if (!observed) return;
  pond_leases_revoke(pool);
  if (pool->blocks.count && pool->era != atomic_load(&era)) introduce(pool, NULL);
}

void pond_observe(const pond_observer_t *observer) {
  if (observer) start_era();
  atomic_store(&origin_of, observer ? observer->origin : NULL);
  atomic_store(&keep_pace, observer ? observer->keep_pace : NULL);
  atomic_store(&hear, observer ? observer->hear : NULL);
  for (pond_pool_t *pool = NULL; (pool = pond_roster_next(NULL, pool));) pond_observer_meet(pool);
}
