#include "pool/lease.h"

#include <pthread.h>

#include "base/heap.h"
#include "base/plugin.h"

enum {
  SLOTS = 1 << 14,
  PROBES = 4,
  CLASSES = 36, /* of sizes: each of the first 8 units, and then 4 to a doubling */
  DEPTH = 32,
  BYTES_PER_CLASS = 128 << 10,
  CACHES_PER_THREAD = 8,
  CONTENTIONS = 8, /* each by another thread than the last, before leasing starts */
};
enum { HELD = 1, CACHED = 2 };

/* The word is set and cleared under the pool's lock. The rest belongs to whoever last set it. */
typedef struct {
  _Atomic uint64_t word; /* the block's address, plus HELD or CACHED; 0 in a free slot */
  pond_timeline_t *timeline;
  uint32_t size, requested;
  pond_tag_t tag;
  uint8_t library, class;
} lease_t;

typedef struct {
  unsigned count;
  lease_t *leases[DEPTH];
} shelf_t;

/* How the pool's figures differ from what the program holds. Each may wrap below zero. */
typedef struct {
  uint64_t extra_bytes, extra_blocks, allocations;
} balance_t;

typedef struct cache_t {
  pond_mutex_t lock;
  _Atomic(pond_pool_t *) pool; /* NULL once that has been released */
  pond_timeline_t *timeline;   /* retained until then */
  balance_t balance;
  struct cache_t *next;
  shelf_t shelves[CLASSES];
} cache_t;

struct pond_leases_t {
  lease_t slots[SLOTS];
  size_t count;
  cache_t *caches;
  balance_t balance;
  /* What one thread frees too much of, another may lack; so it waits here, still leased. */
  shelf_t depot[CLASSES];
};

pond_mutex_t pond_caches_lock; /* held to part a cache from its pool */
static _Thread_local cache_t *mine[CACHES_PER_THREAD];

static unsigned class_of(const pond_pool_t *pool, uint64_t requested, uint64_t *out_size) {
  unsigned unit = pond_lowest_bit(pool->alignment);
  uint64_t below = (requested - 1) >> unit;
  unsigned shift = below < 8 ? 0 : pond_highest_bit(below) - 2;
  *out_size = ((below >> shift) + 1) << (shift + unit);
  return 4 * shift + (unsigned)(below >> shift);
}

static unsigned depth_for(uint64_t size) {
  return (unsigned)pond_min(DEPTH, BYTES_PER_CLASS / size);
}

static uint64_t address_of(const lease_t *lease) {
  return atomic_load_explicit(&lease->word, memory_order_relaxed) & ~(uint64_t)(HELD | CACHED);
}

/* The slot near `address` whose word is `word`, or NULL. */
static lease_t *find(pond_leases_t *leases, uint64_t address, uint64_t word) {
  size_t first = (address * UINT64_C(0x9e3779b97f4a7c15)) >> 50;
  for (size_t i = 0; i < PROBES; i++) {
    lease_t *lease = &leases->slots[(first + i) % SLOTS];
    if (atomic_load_explicit(&lease->word, memory_order_relaxed) == word) return lease;
  }
  return NULL;
}

/* ---- The pool's side. The caller holds its lock. ---- */

static void take_back(pond_pool_t *pool, lease_t *lease) {
  pond_range_t **link = pond_table_find(&pool->blocks, address_of(lease));
  /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a leased block is in the table */
  pond_owner_t *owner = pool->owners[(*link)->owner];
  pond_range_t *block = pond_block_unpublish(pool, link, owner);
  block->position = 0;
  if (owner->index != POND_OWNER_NOBODY) {
    block->position = pond_timeline_now(owner->timeline);
    pond_owner_await(pool, owner, block->position, block->size);
  }
  if (block->position <= owner->reached) { /* its stream is gone, so no sweep would come for it */
    block->owner = POND_OWNER_NOBODY;
    block->position = 0;
  }
  pond_idle_put(pool, block);
  pool->leases->balance.extra_bytes -= lease->size;
  pool->leases->balance.extra_blocks--;
  pool->leases->count--;
  atomic_store_explicit(&lease->word, 0, memory_order_relaxed);
}

static void clear_shelves(pond_pool_t *pool, shelf_t *shelves) {
  for (shelf_t *shelf = shelves; shelf < shelves + CLASSES; shelf++) {
    while (shelf->count) take_back(pool, shelf->leases[--shelf->count]);
  }
}

bool pond_block_is_held(pond_pool_t *pool, pond_range_t *block) {
  if (!block || !block->leased) return block != NULL;
  uint64_t word = block->address | HELD;
  lease_t *lease = find(pool->leases, block->address, word);
  if (!lease || !atomic_compare_exchange_strong(&lease->word, &word, 0)) return false;
  block->leased = false;
  block->padding = (uint16_t)(lease->size - lease->requested);
  block->tag = lease->tag;
  block->library = lease->library;
  pool->stats.live_bytes -= block->padding;
  pool->leases->balance.extra_bytes -= block->padding;
  pool->leases->count--;
  return true;
}

void pond_leases_lock_caches(pond_pool_t *pool, void (*action)(pond_mutex_t *mutex)) {
  for (cache_t *cache = pool->leases ? pool->leases->caches : NULL; cache; cache = cache->next) {
    action(&cache->lock);
  }
}

bool pond_leases_revoke(pond_pool_t *pool) {
  pond_leases_t *leases = pool->leases;
  atomic_store_explicit(&pool->leasing, false, memory_order_relaxed);
  if (!leases || leases->count == 0) return false;
  pond_leases_lock_caches(pool, pond_lock);
  for (cache_t *cache = leases->caches; cache; cache = cache->next)
    clear_shelves(pool, cache->shelves);
  clear_shelves(pool, leases->depot);
  for (lease_t *lease = leases->slots; leases->count; lease++) {
    pond_block_is_held(pool, *pond_table_find(&pool->blocks, address_of(lease)));
  }
  pond_leases_lock_caches(pool, pond_unlock);
  return true;
}

static void add_balance(balance_t *sum, const balance_t *part) {
  sum->extra_bytes += part->extra_bytes;
  sum->extra_blocks += part->extra_blocks;
  sum->allocations += part->allocations;
}

void pond_leases_correct(pond_pool_t *pool, pond_pool_stats_t *stats) {
  if (!pool->leases) return;
  balance_t sum = pool->leases->balance;
  stats->bookkeeping_bytes += sizeof *pool->leases;
  pond_leases_lock_caches(pool, pond_lock);
  for (const cache_t *cache = pool->leases->caches; cache; cache = cache->next) {
    add_balance(&sum, &cache->balance);
    stats->bookkeeping_bytes += sizeof *cache;
  }
  pond_leases_lock_caches(pool, pond_unlock);
  stats->live_bytes -= sum.extra_bytes;
  stats->live_blocks -= sum.extra_blocks;
  stats->allocations += sum.allocations;
}

static bool may_lease(const pond_pool_t *pool) {
  return pool->plain && !pool->observed && !pool->pressed;
}

void pond_pool_lock_contended(pond_pool_t *pool) {
  pond_lock(&pool->lock);
  uint64_t thread = pond_thread_serial();
  if (thread == pool->last_contender || !may_lease(pool) || pool->leasing) return;
  pool->last_contender = thread;
  if (++pool->contentions < CONTENTIONS) return;
  pool->contentions = 0;
  if (!pool->leases) pool->leases = pond_heap_alloc(sizeof *pool->leases);
  atomic_store_explicit(&pool->leasing, pool->leases != NULL, memory_order_release);
}

/* Stocks a shelf for its cache, which is locked too. */
static void restock(pond_pool_t *pool, cache_t *cache, unsigned class, uint64_t size) {
  pond_leases_t *leases = pool->leases;
  shelf_t *shelf = &cache->shelves[class], *depot = &leases->depot[class];
  while (depot->count && depot->leases[depot->count - 1]->timeline == cache->timeline &&
         shelf->count < depth_for(size) / 2) {
    shelf->leases[shelf->count++] = depot->leases[--depot->count];
  }
  while (shelf->count < depth_for(size) / 2) {
    pond_range_t *block = pond_block_take_quickly(pool, size, cache->timeline, (pond_label_t){0});
    if (!block) return;
    pool->stats.allocations--;
    leases->balance.extra_bytes += size;
    leases->balance.extra_blocks++;
    leases->count++;
    lease_t spare = {0}, *lease = find(leases, block->address, 0);
    lease_t *filled = lease ? lease : &spare;
    filled->timeline = cache->timeline;
    filled->size = (uint32_t)size;
    filled->class = (uint8_t) class;
    atomic_store_explicit(&filled->word, block->address | CACHED, memory_order_relaxed);
    if (!lease) { /* the table is full around there */
      take_back(pool, filled);
      return;
    }
    block->leased = true;
    shelf->leases[shelf->count++] = lease;
  }
}

static void unload(pond_pool_t *pool, shelf_t *shelf, unsigned class, unsigned keep) {
  shelf_t *depot = &pool->leases->depot[class];
  while (shelf->count > keep) {
    lease_t *lease = shelf->leases[--shelf->count];
    if (depot->count < 2 * keep) {
      depot->leases[depot->count++] = lease;
    } else {
      take_back(pool, lease);
    }
  }
}

/* Caller holds pond_caches_lock too. */
static void part(pond_pool_t *pool, cache_t *cache) {
  cache_t **link = &pool->leases->caches;
  while (*link != cache) link = &(*link)->next;
  *link = cache->next;
  clear_shelves(pool, cache->shelves);
  add_balance(&pool->leases->balance, &cache->balance);
  pond_timeline_release(cache->timeline);
  atomic_store(&cache->pool, NULL);
}

void pond_leases_deinit(pond_pool_t *pool) {
  pond_lock(&pond_caches_lock);
  pond_lock(&pool->lock);
  while (pool->leases && pool->leases->caches) part(pool, pool->leases->caches);
  pond_heap_free(pool->leases);
  pool->leases = NULL;
  pond_unlock(&pool->lock);
  pond_unlock(&pond_caches_lock);
}

/* ---- The threads' side ---- */

static void destroy(cache_t *cache) {
  if (!cache) return;
  pond_lock(&pond_caches_lock);
  pond_pool_t *pool = atomic_load(&cache->pool);
  if (pool) {
    pond_lock(&pool->lock);
    part(pool, cache);
    pond_unlock(&pool->lock);
  }
  pond_unlock(&pond_caches_lock);
  pond_heap_free(cache);
}

static pthread_key_t thread_end;
static bool has_thread_end;
static _Thread_local void *plugin_hold; /* until end_thread() has run */

static void end_thread(void *unused) {
  (void)unused;
  for (size_t i = 0; i < CACHES_PER_THREAD; i++) {
    destroy(mine[i]);
    mine[i] = NULL;
  }
  pond_plugin_let_go_at_thread_end(plugin_hold);
  plugin_hold = NULL;
}

__attribute__((constructor)) static void watch_threads(void) {
  has_thread_end = pthread_key_create(&thread_end, end_thread) == 0;
}

__attribute__((destructor)) static void stop_watching_threads(void) {
  if (has_thread_end && pond_plugin_can_be_unloaded()) pthread_key_delete(thread_end);
}

/* A thread with more streams than caches replaces its oldest only now and then. */
static POND_NOINLINE cache_t *add_cache(pond_pool_t *pool, pond_timeline_t *timeline) {
  static _Thread_local unsigned misses;
  if (mine[CACHES_PER_THREAD - 1] && ++misses % 1024 != 0) return NULL;
  if (!has_thread_end || pthread_setspecific(thread_end, mine) != 0) return NULL;
  if (!plugin_hold) plugin_hold = pond_plugin_hold();
  cache_t *cache = pond_heap_alloc(sizeof *cache);
  if (!cache) return NULL;
  destroy(mine[CACHES_PER_THREAD - 1]);
  memmove(&mine[1], &mine[0], (CACHES_PER_THREAD - 1) * sizeof(cache_t *));
  cache->timeline = pond_timeline_retain(timeline);
  atomic_init(&cache->pool, pool);
  pond_lock(&pool->lock);
  cache->next = pool->leases->caches;
  pool->leases->caches = cache;
  pond_unlock(&pool->lock);
  return mine[0] = cache;
}

POND_INLINE cache_t *cache_for(pond_pool_t *pool, pond_timeline_t *timeline) {
  for (cache_t **at = mine; at < mine + CACHES_PER_THREAD && *at; at++) {
    if (atomic_load_explicit(&(*at)->pool, memory_order_relaxed) == pool &&
        (*at)->timeline == timeline) {
      return *at;
    }
  }
  return timeline->device == pool->device ? add_cache(pool, timeline) : NULL;
}

uint64_t pond_lease_alloc(pond_pool_t *pool, uint64_t requested, pond_timeline_t *timeline,
                          pond_label_t label) {
  cache_t *cache = cache_for(pool, timeline);
  if (!cache) return 0;
  uint64_t size, address = 0;
  unsigned class = class_of(pool, requested, &size);
  shelf_t *shelf = &cache->shelves[class];
  pond_lock(&cache->lock);
  if (POND_UNLIKELY(shelf->count == 0)) {
    pond_unlock(&cache->lock);
    pond_lock(&pool->lock);
    pond_lock(&cache->lock);
    if (pool->leasing) restock(pool, cache, class, size);
    pond_unlock(&pool->lock);
  }
  if (POND_LIKELY(shelf->count)) {
    lease_t *lease = shelf->leases[--shelf->count];
    lease->requested = (uint32_t)requested;
    lease->tag = label.tag;
    lease->library = (uint8_t)label.library;
    address = address_of(lease);
    atomic_store_explicit(&lease->word, address | HELD, memory_order_release);
    cache->balance.extra_bytes -= requested;
    cache->balance.extra_blocks--;
    cache->balance.allocations++;
  }
  pond_unlock(&cache->lock);
  return address;
}

bool pond_lease_free(pond_pool_t *pool, uint64_t address, pond_timeline_t *timeline) {
  uint64_t word = address | HELD;
  lease_t *lease = address % pool->alignment ? NULL : find(pool->leases, address, word);
  cache_t *cache = lease ? cache_for(pool, timeline) : NULL;
  if (!cache) return false;
  pond_lock(&cache->lock);
  bool ours = atomic_compare_exchange_strong(&lease->word, &word, address | CACHED);
  if (POND_UNLIKELY(!ours || lease->timeline != timeline)) {
    if (ours) atomic_store(&lease->word, word);
    pond_unlock(&cache->lock);
    return false;
  }
  unsigned class = lease->class, depth = depth_for(lease->size);
  shelf_t *shelf = &cache->shelves[class];
  shelf->leases[shelf->count++] = lease;
  cache->balance.extra_bytes += lease->requested;
  cache->balance.extra_blocks++;
  bool full = shelf->count >= depth;
  /* Once this block is freed the pool may end, unless this lock or the pool's keeps it from that.
   */
  if (POND_UNLIKELY(full)) {
    pond_unlock(&cache->lock);
    pond_lock(&pond_caches_lock);
    if (atomic_load(&cache->pool)) {
      pond_lock(&pool->lock);
      unload(pool, shelf, class, depth / 2);
      pond_unlock(&pool->lock);
    }
    pond_unlock(&pond_caches_lock);
  } else {
    pond_unlock(&cache->lock);
  }
  return true;
}
