/* The roster of all pools, for what concerns every pool of a device or of the process. */
#ifndef POND_POOL_ROSTER_H
#define POND_POOL_ROSTER_H

#include "pool/pool.h"

/* Call these with no lock held. */
void pond_roster_add(pond_pool_t *pool);
/* False if another thread has the pool from a walk, unless the device is `closing`. */
bool pond_roster_remove(pond_pool_t *pool, bool closing);

/* Walks the pools of a device that the caller holds, or with NULL all that are not over. It leaves
 * `pool`, NULL at first, and gives the next one entered. To stop early, leave the last one. Hold no
 * other pool's lock. */
pond_pool_t *pond_roster_next(const pond_device_t *device, pond_pool_t *pool);

#endif
