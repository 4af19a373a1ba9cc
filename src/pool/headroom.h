/* Headroom: the part of a GPU that a pool leaves to those who allocate outside it. */
#ifndef POND_POOL_HEADROOM_H
#define POND_POOL_HEADROOM_H

#include <time.h>

#include "pool/pool.h"

/* The pool's ceiling, less what would eat into the headroom. It may ask the driver. */
uint64_t pond_pool_room(pond_pool_t *pool);

/* Looks whether others have eaten into the headroom, and gives idle pages back if so. Unlocks. */
void pond_headroom_check(pond_pool_t *pool);

/* In milliseconds, and good to a few of them. Reading it costs a fifth of the exact time. */
POND_INLINE uint64_t pond_rough_time(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

/* Whether that was last done long enough ago. */
POND_INLINE bool pond_headroom_is_due(const pond_pool_t *pool) {
  return pool->headroom && pond_rough_time() - pool->headroom_checked >= 20;
}

#endif
