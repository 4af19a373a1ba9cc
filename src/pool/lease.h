/* Per-thread caches of small blocks, for a pool whose lock threads are found to contend for.
 *
 * The pool *leases* a block to the caches, and counts it as live from then on. Whether the program
 * holds it, or a cache, is one atomic word in a table that needs no lock. So any thread can free it
 * into its own cache, and a second free still finds that it is too late. Anything unusual, such as
 * a recorded use, first ends the lease, which leaves an ordinary block.
 *
 * A cache serves one thread on one stream. Its lock is contended only when the pool takes its
 * blocks back, and is taken after the pool's. */
#ifndef POND_POOL_LEASE_H
#define POND_POOL_LEASE_H

#include "pool/block.h"

#define POND_LARGEST_LEASE (UINT64_C(64) << 10)

/* Call these two unlocked. They give 0 or false where the pool itself must be asked. */
uint64_t pond_lease_alloc(pond_pool_t *pool, uint64_t requested, pond_timeline_t *timeline,
                          pond_label_t label);
bool pond_lease_free(pond_pool_t *pool, uint64_t address, pond_timeline_t *timeline);

/* Takes the lock for a constant-time path, and starts leasing once threads get in each other's way.
 */
void pond_pool_lock_contended(pond_pool_t *pool);
POND_INLINE void pond_pool_lock_briefly(pond_pool_t *pool) {
  if (POND_UNLIKELY(!pond_try_lock(&pool->lock))) pond_pool_lock_contended(pool);
}

/* Ends every lease, and stops leasing until the lock is next contended. Returns whether there were
 * any. */
bool pond_leases_revoke(pond_pool_t *pool);

/* Turns the pool's own figures into what the program holds. */
void pond_leases_correct(pond_pool_t *pool, pond_pool_stats_t *stats);

/* Parts a released pool from its caches. Call it unlocked. */
void pond_leases_deinit(pond_pool_t *pool);

/* For a fork: takes, or gives up, the lock that comes before the pools', and those that come after.
 */
extern pond_mutex_t pond_caches_lock;
void pond_leases_lock_caches(pond_pool_t *pool, void (*action)(pond_mutex_t *mutex));

#endif
