/* The registry of all pools, for what concerns every pool of a device or of the process. */
#ifndef POND_POOL_CORE_REGISTRY_H
#define POND_POOL_CORE_REGISTRY_H

#include "pool/core/pool.h"

/* Call these with no pool's lock held. */
void pond_registry_add(pond_pool_t *pool);
/* False if another thread has the pool from a walk, unless the device is `closing`. */
bool pond_registry_remove(pond_pool_t *pool, bool closing);

/* Walks the pools of a device that the caller holds, or with NULL all that are not over. It leaves
 * `pool`, NULL at first, and gives the next one entered. To stop early, leave the last one. Hold no
 * other pool's lock. */
pond_pool_t *pond_registry_next(const pond_device_t *device, pond_pool_t *pool);

/* The first pool of all, for the fork handlers, which run with the registry locked. */
pond_pool_t *pond_registry_first(void);
void pond_registry_lock(void);
void pond_registry_unlock(void);

#endif
