/* Idle pages: claiming them, giving them back to the source, and retiring their old addresses. */
#ifndef POND_POOL_PAGES_H
#define POND_POOL_PAGES_H

#include "pool/pool.h"

/* Claimed ranges of whole pages, and their total. */
typedef struct {
  pond_range_t *ranges;
  uint64_t bytes;
} pond_haul_t;

/* Claims an owner's pages in an arena until the haul has `goal` bytes, or less than a page more.
 * It takes those whose work has finished and, given a `follower`, those that it can be ordered
 * after. */
pond_status_t pond_haul_gather(pond_pool_t *pool, pond_haul_t *haul, uint64_t goal,
                               pond_owner_t *owner, unsigned arena, const pond_owner_t *follower);

/* Gives a haul of finished pages back to the source. Call it unlocked, within a return, and then,
 * locked and whether it failed or not, pond_haul_settle(). */
pond_status_t pond_haul_release(pond_pool_t *pool, pond_haul_t *haul);

/* Makes holes of the ranges that were released, and the others idle again. */
void pond_haul_settle(pond_pool_t *pool, pond_haul_t *haul);

/* Takes claimed addresses whose pages now belong elsewhere, to unmap when their work has ended. If
 * they are `announced`, the visitors are told then. */
void pond_retire(pond_pool_t *pool, pond_range_t *range, bool announced);

/* Makes holes of the retiring addresses whose work has ended. Unlocks. */
pond_status_t pond_retired_unmap(pond_pool_t *pool);

#endif
