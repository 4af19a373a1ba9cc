/* Thread caches of small blocks, for a pool whose lock threads are found to contend for.
 *
 * The pool hands a block over to the caches, and counts it as live from then on. Whether the
 * program holds it, or a cache does, is one atomic word in a *slot*, which can be found with no
 * lock. So any thread can free the block into its own cache, and a second free still finds that it
 * is too late. Anything unusual, such as a recorded use, first makes it an ordinary block again.
 *
 * A cache serves one thread on one stream. Its own lock is contended only when the pool takes its
 * blocks back. */
#ifndef POND_POOL_CACHE_THREAD_CACHE_H
#define POND_POOL_CACHE_THREAD_CACHE_H

#include "pool/partition/block.h"

#define POND_LARGEST_CACHED (UINT64_C(64) << 10)

/* All the caches of one partition. Nothing here is written while they are on. */
typedef struct {
  atomic_bool are_on;
  uint64_t alignment;
  struct pond_cache_store_t *store; /* what they share; set before they are ever on */
  pond_partition_t *partition;
  pond_mutex_t *pool_lock;
  uint64_t last_contender; /* a thread's serial number */
  unsigned contentions;
} pond_caches_t;

void pond_caches_init(pond_caches_t *caches, pond_partition_t *partition);

POND_INLINE bool pond_caches_are_on(pond_caches_t *caches) {
  return atomic_load_explicit(&caches->are_on, memory_order_acquire);
}

/* ---- Call these unlocked. ---- */

/* They give 0 or false where the pool itself must be asked. */
uint64_t pond_cache_alloc(pond_caches_t *caches, uint64_t requested, pond_timeline_t *timeline,
                          pond_label_t label);
bool pond_cache_free(pond_caches_t *caches, uint64_t address, pond_timeline_t *timeline);

/* Parts a pool that is over from its caches. */
void pond_caches_deinit(pond_caches_t *caches);

/* ---- Call these with the pool's lock held. ---- */

/* This thread had to wait for the lock. Once that keeps happening, the caches are turned on. */
void pond_caches_note_contention(pond_caches_t *caches);

/* Takes back all the cached blocks, makes those that the program holds ordinary ones, and turns the
 * caches off until the lock is next contended. Returns whether there were any blocks. */
bool pond_caches_drain(pond_caches_t *caches);

/* Makes a block that `is_cached` an ordinary one, if the program holds it. False if a cache does.
 */
bool pond_caches_give_up(pond_caches_t *caches, pond_range_t *block);

/* Turns the pool's own figures into what the program holds. */
void pond_caches_correct(pond_caches_t *caches, pond_pool_stats_t *stats);

/* Take and release the lock of every cache, as for a fork. */
void pond_caches_lock_each(pond_caches_t *caches);
void pond_caches_unlock_each(pond_caches_t *caches);

#endif
