/* The one observer that hears what every pool does. The recorder is it. */
#ifndef POND_POOL_OBSERVER_H
#define POND_POOL_OBSERVER_H

#include "pool/pool.h"

typedef enum { POND_DID_ALLOC, POND_DID_FREE, POND_DID_USE, POND_DID_FAIL } pond_deed_t;

typedef struct {
  pond_deed_t deed;
  pond_tag_t pool;         /* its name, which no other pool has for this observer */
  uint64_t address, bytes; /* the address is 0 for a request that failed */
  uint64_t stream;         /* 0 for the default one */
  pond_tag_t tag, library, origin;
} pond_observation_t;

typedef struct {
  /* Called under the pool's lock, and so in the order that things happen. It may not wait, nor call
   * a pool. */
  void (*hear)(const pond_observation_t *observation);
  pond_tag_t (*origin)(void); /* may be NULL */
  void (*keep_pace)(void);    /* called with no lock held; may be NULL */
} pond_observer_t;

/* Starts or, with NULL, ends the observing of all pools. Each begins by telling of its live blocks,
 * and in a forked child does so again. Call it with no lock held. */
void pond_observe(const pond_observer_t *observer);

/* Called, with no lock held, before each pool is created. The layer above defines it. */
void pond_before_pool_create(void);

/* Has a pool that has just been listed catch up with the present observer, if there is one. */
void pond_observer_meet(pond_pool_t *pool);

/* Waits while the observer is far behind. Call it with no lock held. A free need not: there are
 * only as many of those to come as there are live blocks. */
void pond_observer_keep_pace(void);

/* Before a request takes any lock: keeps pace, and asks the observer where it comes from. */
void pond_observer_before_request(void);

/* Tell of a live block, or one that is about to stop being so; and of a failure. */
void pond_observer_tell(pond_pool_t *pool, pond_deed_t deed, const pond_range_t *block,
                        const pond_timeline_t *timeline);

POND_INLINE bool pond_pool_is_observed(pond_pool_t *pool) {
  return POND_UNLIKELY(atomic_load_explicit(&pool->observed, memory_order_relaxed));
}

POND_INLINE void pond_tell(pond_pool_t *pool, pond_deed_t deed, const pond_range_t *block,
                           const pond_timeline_t *timeline) {
  if (pond_pool_is_observed(pool)) pond_observer_tell(pool, deed, block, timeline);
}

#endif
