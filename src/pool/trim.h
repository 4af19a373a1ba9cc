/* Giving idle pages back to the source. */
#ifndef POND_POOL_TRIM_H
#define POND_POOL_TRIM_H

#include "pool/pool.h"

/* Releases pages and regions whose work has finished, until at most `goal` bytes are committed.
 * Unlocks. */
pond_status_t pond_shrink(pond_pool_t *pool, uint64_t goal);

/* The same, after a fence if that would bring back more and can be made within `patience`
 * nanoseconds. Unlocks. */
pond_status_t pond_shrink_fencing(pond_pool_t *pool, uint64_t goal, uint64_t patience);

/* pond_pool_trim() with such patience. Call it unlocked. */
pond_status_t pond_trim(pond_pool_t *pool, size_t keep_bytes, uint64_t patience);

/* The same as pond_shrink() for about `bytes` of them. Returns by how much the pool has shrunk.
 * Unlocks. */
uint64_t pond_shrink_by(pond_pool_t *pool, uint64_t bytes);

/* The same as pond_shrink(), waiting for the work on more pages until the goal is met. Unlocks.
 * POND_FAILED_PRECONDITION if it cannot be. It may leave `next_limit` set to the goal. */
pond_status_t pond_shrink_waiting(pond_pool_t *pool, uint64_t goal);

#endif
