/* Plain regions: growing by one, and giving back those that are wholly idle. */
#ifndef POND_POOL_REGION_H
#define POND_POOL_REGION_H

#include "pool/request.h"

/* Obtains a region, and sets `request->block` in it. If there is no room it succeeds without
 * setting it. Unlocks. */
pond_status_t pond_regions_grow(pond_pool_t *pool, pond_request_t *request);

/* Gives back finished regions until at most `goal` bytes are committed. The caller has begun a
 * return. Unlocks. */
pond_status_t pond_regions_release(pond_pool_t *pool, uint64_t goal);

/* Has the pool look at its streams once one has reached `position`, without any further call. One
 * that passes requests through then gives back what is finished. */
void pond_pool_remind(pond_pool_t *pool, pond_timeline_t *timeline, uint64_t position);

#endif
