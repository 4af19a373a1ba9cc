/* The compile cache.
 *
 * An entry is in both maps from before its compiler runs until its last reference goes. The limits
 * cap only the ring of kept entries, which holds one reference to each; eviction drops that.
 *
 * The maps can hand out a new reference to any entry, so the last is dropped under the lock. The
 * others, and so all those to a kept entry, need no lock. Since entries need that lock, the cache's
 * record outlives its last release until they have gone too. */
#include "runtime/cache.h"

#include <inttypes.h>
#include <string.h>

#include "base/abi.h"
#include "base/fork_lock.h"
#include "base/heap.h"
#include "base/map.h"
#include "base/status.h"
#include "runtime/hash.h"
#include "runtime/once.h"

typedef struct link_t {
  struct link_t *older, *newer;
} link_t;

/* What a hit touches comes last, beside the key. */
struct pond_cache_entry_t {
  pond_cache_t *cache;
  pond_map_node_t by_id;
  uint64_t id, bytes;
  size_t retains_by_id; /* calls of pond_cache_retain_id() not yet undone; each has a reference */
  pond_once_t once;
  link_t link; /* its place in the ring of kept entries, or NULLs */
  pond_map_node_t by_key;
  size_t key_size;
  unsigned char key[];
};

struct pond_cache_t {
  pond_count_t references; /* of those who opened it, and the manager; not of entries */
  pond_cache_options_t limits;
  pond_fork_lock_t at_fork;

  pond_mutex_t lock; /* guards the rest, and the entries */
  pond_map_t by_key, by_id;
  link_t kept;           /* a ring: `newer` is the oldest entry, and `older` the newest */
  pond_map_node_t *dead; /* entries for unlock() to destroy, through their `by_key` */
  size_t compiling;
  bool closed;
  pond_cache_stats_t stats;
};

/* One series for the process, so that an id taken to the wrong cache finds nothing. */
static _Atomic uint64_t last_id;

static POND_NOINLINE void unlock_and_destroy(pond_cache_t *cache) {
  pond_map_node_t *dead = cache->dead;
  bool finished = cache->closed && cache->by_key.count == 0;
  cache->dead = NULL;
  pond_map_shrink(&cache->by_key);
  pond_map_shrink(&cache->by_id);
  pond_unlock(&cache->lock);
  if (finished) {
    pond_fork_lock_remove(&cache->at_fork);
    pond_map_deinit(&cache->by_key);
    pond_map_deinit(&cache->by_id);
    pond_heap_free(cache);
  }
  while (dead) {
    pond_cache_entry_t *entry = POND_CONTAINER(dead, pond_cache_entry_t, by_key);
    dead = dead->next;
    pond_once_destroy(&entry->once);
    pond_heap_free(entry);
  }
}

/* Unlocks, and then destroys whatever ended under the lock. */
POND_INLINE void unlock(pond_cache_t *cache) {
  if (POND_UNLIKELY(cache->dead || cache->closed)) {
    unlock_and_destroy(cache);
  } else {
    pond_unlock(&cache->lock);
  }
}

/* ---- Entries ---- */

static void forget(pond_cache_t *cache, pond_cache_entry_t *entry) {
  POND_ASSERT_HELD(&cache->lock);
  pond_map_remove(&cache->by_key, &entry->by_key);
  pond_map_remove(&cache->by_id, &entry->by_id);
  entry->by_key.next = cache->dead;
  cache->dead = &entry->by_key;
}

static void drop(pond_cache_t *cache, pond_cache_entry_t *entry) {
  POND_ASSERT_HELD(&cache->lock);
  if (pond_count_down(&entry->once.references)) forget(cache, entry);
}

static void link_as_newest(pond_cache_t *cache, link_t *link) {
  link_t *newest = cache->kept.older;
  *link = (link_t){.older = newest, .newer = &cache->kept};
  newest->newer = cache->kept.older = link;
}

static void unlink_from_ring(const link_t *link) {
  link->older->newer = link->newer;
  link->newer->older = link->older;
}

static void evict_oldest(pond_cache_t *cache) {
  POND_ASSERT_HELD(&cache->lock);
  pond_cache_entry_t *entry = POND_CONTAINER(cache->kept.newer, pond_cache_entry_t, link);
  unlink_from_ring(&entry->link);
  entry->link = (link_t){0};
  cache->stats.entries--;
  cache->stats.bytes -= entry->bytes;
  cache->stats.evictions++;
  drop(cache, entry);
}

static POND_NOINLINE void keep(pond_cache_t *cache, pond_cache_entry_t *entry) {
  POND_ASSERT_HELD(&cache->lock);
  uint64_t max_bytes = cache->limits.max_bytes ? cache->limits.max_bytes : UINT64_MAX;
  if (entry->bytes > max_bytes) return;
  while (cache->stats.entries == cache->limits.max_entries ||
         cache->stats.bytes > max_bytes - entry->bytes) {
    evict_oldest(cache);
  }
  pond_count_up(&entry->once.references);
  link_as_newest(cache, &entry->link);
  cache->stats.entries++;
  cache->stats.bytes += entry->bytes;
}

/* Gives the caller a reference, and makes the entry the last to be evicted. */
POND_INLINE void use(pond_cache_t *cache, pond_cache_entry_t *entry) {
  POND_ASSERT_HELD(&cache->lock);
  if (POND_LIKELY(entry->link.newer)) {
    unlink_from_ring(&entry->link);
    link_as_newest(cache, &entry->link);
  } else {
    keep(cache, entry);
  }
  pond_count_up(&entry->once.references);
}

POND_INLINE pond_cache_entry_t *find_key(pond_cache_t *cache, uint64_t hash, const void *key,
                                         size_t key_size) {
  POND_ASSERT_HELD(&cache->lock);
  for (pond_map_node_t *node = NULL; (node = pond_map_find(&cache->by_key, hash, node));) {
    pond_cache_entry_t *entry = POND_CONTAINER(node, pond_cache_entry_t, by_key);
    if (entry->key_size == key_size && memcmp(entry->key, key, key_size) == 0) return entry;
  }
  return NULL;
}

/* Returns NULL with the last error set. No two ids have the same hash, so only that is compared. */
static pond_cache_entry_t *find_id(pond_cache_t *cache, uint64_t id) {
  POND_ASSERT_HELD(&cache->lock);
  pond_map_node_t *node = pond_map_find(&cache->by_id, pond_hash_number(id), NULL);
  pond_cache_entry_t *entry = node ? POND_CONTAINER(node, pond_cache_entry_t, by_id) : NULL;
  if (entry && pond_once_is_made(&entry->once)) return entry;
  bool issued = !entry && id != 0 && id <= atomic_load_explicit(&last_id, memory_order_relaxed);
  pond_error_set("The cache has no entry %" PRIu64 ": %s.", id,
                 issued ? "it has been evicted, or is of another cache" : "no such id was issued");
  return NULL;
}

/* Adds an entry that has no program and no references yet. Returns NULL if there is no memory. */
static pond_cache_entry_t *add(pond_cache_t *cache, uint64_t hash, const void *key,
                               size_t key_size) {
  POND_ASSERT_HELD(&cache->lock);
  if (!pond_map_reserve(&cache->by_key, 1) || !pond_map_reserve(&cache->by_id, 1)) return NULL;
  pond_cache_entry_t *entry = pond_heap_alloc(sizeof *entry + key_size);
  if (!entry) return NULL;
  entry->cache = cache;
  entry->id = atomic_fetch_add_explicit(&last_id, 1, memory_order_relaxed) + 1;
  entry->key_size = key_size;
  memcpy(entry->key, key, key_size);
  entry->by_key.hash = hash;
  entry->by_id.hash = pond_hash_number(entry->id);
  pond_map_insert(&cache->by_key, &entry->by_key);
  pond_map_insert(&cache->by_id, &entry->by_id);
  return entry;
}

static POND_NOINLINE pond_status_t compile_may_unlock(pond_cache_t *cache,
                                                      pond_cache_entry_t *entry,
                                                      pond_creator_t compile, void *arg) {
  cache->stats.compilations++;
  cache->compiling++;
  pond_status_t status =
      pond_once_make_may_unlock(&entry->once, &cache->lock, compile, arg, &entry->bytes);
  cache->compiling--;
  if (status == POND_OK) {
    keep(cache, entry);
  } else {
    cache->stats.failures++;
    forget(cache, entry);
  }
  return status;
}

static void resume_child(pond_fork_lock_t *at_fork) {
  pond_cache_t *cache = POND_CONTAINER(at_fork, pond_cache_t, at_fork);
  for (pond_map_node_t *node = pond_map_next(&cache->by_id, NULL), *next; node && cache->compiling;
       node = next) {
    next = pond_map_next(&cache->by_id, node);
    pond_cache_entry_t *entry = POND_CONTAINER(node, pond_cache_entry_t, by_id);
    if (!pond_once_is_orphaned(&entry->once)) continue;
    cache->compiling--;
    forget(cache, entry);
  }
}

/* ---- The cache ---- */

pond_cache_t *pond_cache_create(const pond_cache_options_t *limits) {
  pond_cache_t *cache = pond_heap_alloc(sizeof *cache);
  if (!cache) return NULL;
  atomic_init(&cache->references, 1);
  cache->limits = *limits;
  cache->kept = (link_t){&cache->kept, &cache->kept};
  pond_fork_lock_add(&cache->at_fork, &cache->lock, resume_child);
  return cache;
}

const pond_cache_options_t *pond_cache_limits(const pond_cache_t *cache) { return &cache->limits; }

pond_cache_t *pond_cache_retain(pond_cache_t *cache) {
  pond_count_up(&cache->references);
  return cache;
}

void pond_cache_release(pond_cache_t *cache) {
  if (!cache || !pond_count_down(&cache->references)) return;
  pond_lock(&cache->lock);
  while (cache->stats.entries) evict_oldest(cache);
  for (pond_map_node_t *node = pond_map_next(&cache->by_id, NULL), *next; node; node = next) {
    next = pond_map_next(&cache->by_id, node);
    pond_cache_entry_t *entry = POND_CONTAINER(node, pond_cache_entry_t, by_id);
    for (; entry->retains_by_id; entry->retains_by_id--) drop(cache, entry);
  }
  cache->closed = true;
  unlock(cache);
}

pond_status_t pond_cache_lookup_or_compile(pond_cache_t *cache, const void *key, size_t key_size,
                                           pond_creator_t compile, void *arg,
                                           pond_cache_entry_t **out_entry) {
  POND_REQUIRE_OUT(out_entry);
  POND_REQUIRE(cache);
  if (key_size == 0) key = "";
  POND_REQUIRE(key);
  POND_REQUIRE(compile);
  if (POND_UNLIKELY(key_size > PTRDIFF_MAX)) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "A key of %zu bytes is more than memory can hold.",
                     key_size);
  }
  uint64_t hash = pond_hash_bytes(0, key, key_size);
  pond_status_t status = POND_OK;
  pond_lock(&cache->lock);
  pond_cache_entry_t *entry = find_key(cache, hash, key, key_size);
  if (POND_UNLIKELY(!entry)) {
    entry = add(cache, hash, key, key_size);
    status = entry ? compile_may_unlock(cache, entry, compile, arg) : POND_OUT_OF_MEMORY;
  } else if (POND_UNLIKELY(!pond_once_is_made(&entry->once))) {
    cache->stats.waits++;
    status = pond_once_wait_may_unlock(&entry->once, &cache->lock);
  } else {
    cache->stats.hits++;
    use(cache, entry);
  }
  unlock(cache);
  if (status == POND_OK) *out_entry = entry;
  return status;
}

void *pond_cache_entry_program(const pond_cache_entry_t *entry) {
  return entry ? entry->once.value : NULL;
}

uint64_t pond_cache_entry_id(const pond_cache_entry_t *entry) { return entry ? entry->id : 0; }

void pond_cache_entry_release(pond_cache_entry_t *entry) {
  if (!entry || pond_count_down_unless_last(&entry->once.references)) return;
  pond_cache_t *cache = entry->cache;
  pond_lock(&cache->lock);
  drop(cache, entry);
  unlock(cache);
}

pond_status_t pond_cache_lookup_id(pond_cache_t *cache, uint64_t id,
                                   pond_cache_entry_t **out_entry) {
  POND_REQUIRE_OUT(out_entry);
  POND_REQUIRE(cache);
  pond_lock(&cache->lock);
  pond_cache_entry_t *entry = find_id(cache, id);
  if (entry) use(cache, entry);
  unlock(cache);
  *out_entry = entry;
  return entry ? POND_OK : POND_NOT_FOUND;
}

pond_status_t pond_cache_retain_id(pond_cache_t *cache, uint64_t id) {
  POND_REQUIRE(cache);
  pond_lock(&cache->lock);
  pond_cache_entry_t *entry = find_id(cache, id);
  if (entry) {
    entry->retains_by_id++;
    pond_count_up(&entry->once.references);
  }
  unlock(cache);
  return entry ? POND_OK : POND_NOT_FOUND;
}

pond_status_t pond_cache_release_id(pond_cache_t *cache, uint64_t id) {
  POND_REQUIRE(cache);
  pond_status_t status = POND_OK;
  pond_lock(&cache->lock);
  pond_cache_entry_t *entry = find_id(cache, id);
  if (!entry) {
    status = POND_NOT_FOUND;
  } else if (entry->retains_by_id == 0) {
    status = POND_FAIL(POND_FAILED_PRECONDITION,
                       "The cache's entry %" PRIu64 " is not retained by its id.", id);
  } else {
    entry->retains_by_id--;
    drop(cache, entry);
  }
  unlock(cache);
  return status;
}

pond_status_t pond_cache_get_stats(pond_cache_t *cache, pond_cache_stats_t *stats) {
  POND_REQUIRE(cache);
  POND_REQUIRE(stats);
  pond_lock(&cache->lock);
  pond_cache_stats_t ours = cache->stats;
  ours.evicted_in_use = cache->by_key.count - ours.entries - cache->compiling;
  unlock(cache);
  ours.max_entries = cache->limits.max_entries;
  ours.max_bytes = cache->limits.max_bytes;
  return POND_RESULT_WRITE(stats, &ours);
}
