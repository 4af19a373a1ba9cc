#include "pool/cache/thread_cache.h"

#include "base/fork.h"
#include "base/heap.h"

enum {
  SLOT_BITS = 14,
  PROBES = 4,
  SIZES = 36, /* each of the first 8 units, and then 4 to a doubling */
  DEPTH = 32,
  BYTES_PER_SIZE = 128 << 10,
  CONTENTIONS = 8, /* each by another thread than the last, before the caches are turned on */
};
enum { HELD = 1, CACHED = 2 };

/* The word is set and cleared under the pool's lock. The rest belongs to whoever last changed it.
 */
typedef struct {
  _Atomic uint64_t word; /* the block's address, plus HELD or CACHED; 0 in a free slot */
  pond_timeline_t *timeline;
  uint32_t size, requested;
  pond_tag_t tag;
  uint8_t library, size_number;
} slot_t;

/* Cached blocks of one size. */
typedef struct {
  unsigned count;
  slot_t *slots[DEPTH];
} free_list_t;

/* How the pool's figures differ from what the program holds. Each may wrap below zero. */
typedef struct {
  uint64_t extra_bytes, extra_blocks, allocations;
} balance_t;

typedef struct pond_thread_cache_t {
  pond_mutex_t lock;
  _Atomic(pond_caches_t *) caches; /* NULL once it has been parted from them */
  pond_timeline_t *timeline;       /* retained, with its device, until then */
  balance_t balance;
  struct pond_thread_cache_t *next;
  free_list_t lists[SIZES];
} cache_t;

typedef struct pond_cache_store_t {
  slot_t slots[1 << SLOT_BITS];
  size_t slots_used;
  cache_t *first_cache;
  balance_t balance;
  /* What one thread frees too much of, another may lack. So it waits here, still cached. */
  free_list_t shared[SIZES];
} store_t;

/* Held to part a cache from its pool, so it also keeps a pool that has caches from ending. */
static pond_mutex_t parting_lock = POND_MUTEX(POND_RANK_THREAD_CACHES);
POND_LOCK_AT_FORK(POND_RANK_THREAD_CACHES, parting_lock)

void pond_caches_init(pond_caches_t *caches, pond_partition_t *partition) {
  *caches = (pond_caches_t){.alignment = partition->alignment,
                            .partition = partition,
                            .pool_lock = &partition->order->lock->mutex};
}

static unsigned size_number_of(const pond_caches_t *caches, uint64_t requested,
                               uint64_t *out_size) {
  unsigned unit = pond_lowest_bit(caches->alignment);
  uint64_t below = (requested - 1) >> unit;
  unsigned shift = below < 8 ? 0 : pond_highest_bit(below) - 2;
  *out_size = ((below >> shift) + 1) << (shift + unit);
  return 4 * shift + (unsigned)(below >> shift);
}

static unsigned depth_for(uint64_t size) {
  return (unsigned)pond_min(DEPTH, BYTES_PER_SIZE / size);
}

static uint64_t address_of(const slot_t *slot) {
  return atomic_load_explicit(&slot->word, memory_order_relaxed) & ~(uint64_t)(HELD | CACHED);
}

/* Of the few slots that may hold `address`, the one whose word is `word`, or NULL. */
static slot_t *find_slot(store_t *store, uint64_t address, uint64_t word) {
  size_t first = (address * UINT64_C(0x9e3779b97f4a7c15)) >> (64 - SLOT_BITS);
  for (size_t i = 0; i < PROBES; i++) {
    slot_t *slot = &store->slots[(first + i) % (1 << SLOT_BITS)];
    if (atomic_load_explicit(&slot->word, memory_order_relaxed) == word) return slot;
  }
  return NULL;
}

/* ---- The pool's side. The caller holds its lock. ---- */

static pond_range_t *block_in(const pond_caches_t *caches, const slot_t *slot) {
  pond_range_t *block = pond_table_find(&caches->partition->index->blocks, address_of(slot));
  POND_ASSERT(block);
  return block;
}

/* Makes a cached block idle. */
static void take_back(pond_caches_t *caches, slot_t *slot) {
  pond_order_t *order = caches->partition->order;
  pond_range_t *block = block_in(caches, slot);
  pond_owner_t *owner = pond_owner_of(order, block);
  pond_block_unpublish(caches->partition, block, owner);
  block->position = 0;
  if (owner->number != POND_OWNER_NOBODY) {
    block->position = pond_timeline_now(owner->timeline);
    pond_owner_await(order, owner, block->position, block->size);
  }
  if (block->position <= owner->reached) { /* its stream is gone, so no sweep would come for it */
    block->owner = POND_OWNER_NOBODY;
    block->position = 0;
  }
  pond_idle_put(order, block);
  caches->store->balance.extra_bytes -= slot->size;
  caches->store->balance.extra_blocks--;
  caches->store->slots_used--;
  atomic_store_explicit(&slot->word, 0, memory_order_relaxed);
}

static void take_all_back(pond_caches_t *caches, free_list_t *lists) {
  for (free_list_t *list = lists; list < lists + SIZES; list++) {
    while (list->count) take_back(caches, list->slots[--list->count]);
  }
}

bool pond_caches_give_up(pond_caches_t *caches, pond_range_t *block) {
  POND_ASSERT_HELD(caches->pool_lock);
  POND_ASSERT(block->is_cached);
  uint64_t word = block->address | HELD;
  slot_t *slot = find_slot(caches->store, block->address, word);
  if (!slot || !atomic_compare_exchange_strong(&slot->word, &word, 0)) return false;
  block->is_cached = false;
  block->padding = (uint16_t)(slot->size - slot->requested);
  pond_block_set_tags(block, slot->tag, slot->library);
  caches->partition->usage.live_bytes -= block->padding;
  caches->store->balance.extra_bytes -= block->padding;
  caches->store->slots_used--;
  return true;
}

static cache_t *first_cache(const pond_caches_t *caches) {
  POND_ASSERT_HELD(caches->pool_lock);
  return caches->store ? caches->store->first_cache : NULL;
}

/* No other thread takes more than one of these, as that needs the pool's lock. */
void pond_caches_lock_each(pond_caches_t *caches) {
  for (cache_t *cache = first_cache(caches); cache; cache = cache->next) {
    pond_lock_same_rank(&cache->lock);
  }
}

void pond_caches_unlock_each(pond_caches_t *caches) {
  for (cache_t *cache = first_cache(caches); cache; cache = cache->next) pond_unlock(&cache->lock);
}

bool pond_caches_drain(pond_caches_t *caches) {
  store_t *store = caches->store;
  if (!store) return false;
  atomic_store_explicit(&caches->are_on, false, memory_order_relaxed);
  if (store->slots_used == 0) return false;
  pond_caches_lock_each(caches);
  for (cache_t *cache = store->first_cache; cache; cache = cache->next) {
    take_all_back(caches, cache->lists);
  }
  take_all_back(caches, store->shared);
  for (slot_t *slot = store->slots; store->slots_used; slot++) {
    if (address_of(slot)) pond_caches_give_up(caches, block_in(caches, slot));
  }
  pond_caches_unlock_each(caches);
  return true;
}

static void add_balance(balance_t *sum, const balance_t *part) {
  sum->extra_bytes += part->extra_bytes;
  sum->extra_blocks += part->extra_blocks;
  sum->allocations += part->allocations;
}

void pond_caches_correct(pond_caches_t *caches, pond_pool_stats_t *stats) {
  if (!caches->store) return;
  balance_t sum = caches->store->balance;
  stats->bookkeeping_bytes += sizeof *caches->store;
  pond_caches_lock_each(caches);
  for (const cache_t *cache = first_cache(caches); cache; cache = cache->next) {
    add_balance(&sum, &cache->balance);
    stats->bookkeeping_bytes += sizeof *cache;
  }
  pond_caches_unlock_each(caches);
  stats->live_bytes -= sum.extra_bytes;
  stats->live_blocks -= sum.extra_blocks;
  stats->allocations += sum.allocations;
}

void pond_caches_note_contention(pond_caches_t *caches) {
  POND_ASSERT_HELD(caches->pool_lock);
  uint64_t thread = pond_thread_serial();
  if (thread == caches->last_contender || pond_caches_are_on(caches)) return;
  caches->last_contender = thread;
  if (++caches->contentions < CONTENTIONS) return;
  caches->contentions = 0;
  if (!caches->store) caches->store = pond_heap_alloc(sizeof *caches->store);
  atomic_store_explicit(&caches->are_on, caches->store != NULL, memory_order_release);
}

/* Takes one more block from the pool for a cache. NULL if there is none, or no slot for it. */
static slot_t *take_new(pond_caches_t *caches, const cache_t *cache, unsigned size_number,
                        uint64_t size) {
  store_t *store = caches->store;
  pond_range_t *block =
      pond_block_take_quickly(caches->partition, size, cache->timeline, (pond_label_t){0});
  if (!block) return NULL;
  caches->partition->usage.allocations--;
  store->balance.extra_bytes += size;
  store->balance.extra_blocks++;
  store->slots_used++;
  slot_t stand_in = {0}, *slot = find_slot(store, block->address, 0);
  slot_t *filled = slot ? slot : &stand_in;
  filled->timeline = cache->timeline;
  filled->size = (uint32_t)size;
  filled->size_number = (uint8_t)size_number;
  atomic_store_explicit(&filled->word, block->address | CACHED, memory_order_relaxed);
  block->is_cached = true;
  if (!slot) take_back(caches, filled);
  return slot;
}

/* Fills half of one of a cache's lists, from the shared list first. */
static void refill(pond_caches_t *caches, cache_t *cache, unsigned size_number, uint64_t size) {
  POND_ASSERT_HELD(&cache->lock);
  free_list_t *list = &cache->lists[size_number], *shared = &caches->store->shared[size_number];
  while (list->count < depth_for(size) / 2) {
    bool can_share = shared->count && shared->slots[shared->count - 1]->timeline == cache->timeline;
    slot_t *slot =
        can_share ? shared->slots[--shared->count] : take_new(caches, cache, size_number, size);
    if (!slot) return;
    list->slots[list->count++] = slot;
  }
}

/* Empties one of a cache's lists down to `keep` blocks, into the shared list first. */
static void spill(pond_caches_t *caches, free_list_t *list, unsigned size_number, unsigned keep) {
  free_list_t *shared = &caches->store->shared[size_number];
  while (list->count > keep) {
    slot_t *slot = list->slots[--list->count];
    if (shared->count < 2 * keep) {
      shared->slots[shared->count++] = slot;
    } else {
      take_back(caches, slot);
    }
  }
}

/* ---- Parting ---- */

/* Returns the cache's timeline, for the caller to release once it holds no lock. */
static pond_timeline_t *part(pond_caches_t *caches, cache_t *cache) {
  POND_ASSERT_HELD(&parting_lock);
  POND_ASSERT_HELD(caches->pool_lock);
  cache_t **link = &caches->store->first_cache;
  while (*link != cache) link = &(*link)->next;
  *link = cache->next;
  take_all_back(caches, cache->lists);
  add_balance(&caches->store->balance, &cache->balance);
  atomic_store(&cache->caches, NULL);
  return cache->timeline;
}

void pond_caches_deinit(pond_caches_t *caches) {
  for (;;) {
    pond_lock(&parting_lock);
    pond_lock(caches->pool_lock);
    cache_t *cache = first_cache(caches);
    pond_timeline_t *timeline = cache ? part(caches, cache) : NULL;
    if (!cache) {
      pond_heap_free(caches->store);
      caches->store = NULL;
    }
    pond_unlock(caches->pool_lock);
    pond_unlock(&parting_lock);
    if (!timeline) return;
    pond_timeline_release_with_device(timeline);
  }
}

static void destroy(cache_t *cache) {
  if (!cache) return;
  pond_timeline_t *timeline = NULL;
  pond_lock(&parting_lock);
  pond_caches_t *caches = atomic_load(&cache->caches);
  if (caches) {
    pond_lock(caches->pool_lock);
    timeline = part(caches, cache);
    pond_unlock(caches->pool_lock);
  }
  pond_unlock(&parting_lock);
  pond_heap_free(cache);
  if (timeline) pond_timeline_release_with_device(timeline);
}

/* ---- The threads' side ---- */

/* Destroying a cache may run code that allocates, so the thread lets go of it first. */
static void destroy_mine(size_t place) {
  cache_t *cache = pond_thread()->caches[place];
  pond_thread()->caches[place] = NULL;
  destroy(cache);
}

static void end_thread(void) {
  for (size_t place = POND_CACHES_PER_THREAD; place-- > 0;) destroy_mine(place);
}

/* A thread with more streams than caches replaces its oldest only now and then. */
static POND_NOINLINE cache_t *add_cache(pond_caches_t *caches, pond_timeline_t *timeline) {
  enum { OLDEST = POND_CACHES_PER_THREAD - 1 };
  pond_thread_t *thread = pond_thread();
  if (timeline->device != caches->partition->source->device) return NULL;
  if (thread->caches[OLDEST] && ++thread->cache_misses % 1024 != 0) return NULL;
  destroy_mine(OLDEST);
  if (thread->caches[OLDEST] || !pond_thread_at_end(end_thread)) return NULL;
  cache_t *cache = pond_heap_alloc(sizeof *cache);
  if (!cache) return NULL;
  pond_mutex_init(&cache->lock, POND_RANK_THREAD_CACHE);
  cache->timeline = pond_timeline_retain_with_device(timeline);
  atomic_init(&cache->caches, caches);
  pond_lock(caches->pool_lock);
  cache->next = caches->store->first_cache;
  caches->store->first_cache = cache;
  pond_unlock(caches->pool_lock);
  memmove(&thread->caches[1], &thread->caches[0], OLDEST * sizeof(cache_t *));
  return thread->caches[0] = cache;
}

POND_INLINE cache_t *cache_for(pond_caches_t *caches, pond_timeline_t *timeline) {
  cache_t **mine = pond_thread()->caches;
  for (cache_t **at = mine; at < mine + POND_CACHES_PER_THREAD && *at; at++) {
    if (atomic_load_explicit(&(*at)->caches, memory_order_relaxed) == caches &&
        (*at)->timeline == timeline) {
      return *at;
    }
  }
  return add_cache(caches, timeline);
}

uint64_t pond_cache_alloc(pond_caches_t *caches, uint64_t requested, pond_timeline_t *timeline,
                          pond_label_t label) {
  cache_t *cache = cache_for(caches, timeline);
  if (!cache) return 0;
  uint64_t size, address = 0;
  unsigned size_number = size_number_of(caches, requested, &size);
  free_list_t *list = &cache->lists[size_number];
  pond_lock(&cache->lock);
  if (POND_UNLIKELY(list->count == 0)) {
    pond_unlock(&cache->lock);
    pond_lock(caches->pool_lock);
    pond_order_do_chores_may_unlock(caches->partition->order); /* a spill may have left some */
    pond_lock(&cache->lock);
    if (pond_caches_are_on(caches)) refill(caches, cache, size_number, size);
    pond_unlock(caches->pool_lock);
  }
  if (POND_LIKELY(list->count)) {
    slot_t *slot = list->slots[--list->count];
    slot->requested = (uint32_t)requested;
    slot->tag = label.tag;
    slot->library = (uint8_t)label.library;
    address = address_of(slot);
    atomic_store_explicit(&slot->word, address | HELD, memory_order_release);
    cache->balance.extra_bytes -= requested;
    cache->balance.extra_blocks--;
    cache->balance.allocations++;
  }
  pond_unlock(&cache->lock);
  return address;
}

bool pond_cache_free(pond_caches_t *caches, uint64_t address, pond_timeline_t *timeline) {
  uint64_t word = address | HELD;
  slot_t *slot = address & (caches->alignment - 1) ? NULL : find_slot(caches->store, address, word);
  cache_t *cache = slot ? cache_for(caches, timeline) : NULL;
  if (!cache) return false;
  pond_lock(&cache->lock);
  bool is_ours = atomic_compare_exchange_strong(&slot->word, &word, address | CACHED);
  if (POND_UNLIKELY(!is_ours || slot->timeline != timeline)) {
    if (is_ours) atomic_store(&slot->word, word);
    pond_unlock(&cache->lock);
    return false;
  }
  unsigned size_number = slot->size_number, depth = depth_for(slot->size);
  free_list_t *list = &cache->lists[size_number];
  list->slots[list->count++] = slot;
  cache->balance.extra_bytes += slot->requested;
  cache->balance.extra_blocks++;
  bool is_full = list->count >= depth;
  pond_unlock(&cache->lock);
  if (POND_LIKELY(!is_full)) return true;

  /* That may have been the pool's last block, so the pool may have ended by now. */
  pond_lock(&parting_lock);
  if (atomic_load(&cache->caches)) {
    pond_lock(caches->pool_lock);
    spill(caches, list, size_number, depth / 2);
    pond_unlock(caches->pool_lock);
  }
  pond_unlock(&parting_lock);
  return true;
}
