/* Giving idle pages back to the source. */
#ifndef POND_POOL_TRIM_H
#define POND_POOL_TRIM_H

#include "pool/pool.h"

/* Releases pages whose work has finished, until at most `goal` bytes are committed. Unlocks. */
pond_status_t pond_shrink(pond_pool_t *pool, uint64_t goal);

/* The same, waiting for the work on more pages until the goal is met. Unlocks.
 * POND_FAILED_PRECONDITION if it cannot be. */
pond_status_t pond_shrink_waiting(pond_pool_t *pool, uint64_t goal);

#endif
