/* Finding the program's bugs that a pool would hide from it: poisoning for sanitizers, and the
 * guards, fills and list of leaks of POND_POOL_DEBUG. */
#ifndef POND_POOL_CHECKS_H
#define POND_POOL_CHECKS_H

#include "base/poison.h"
#include "pool/pool.h"

/* Decides which checks a new pool makes. Any keeps it off the constant-time paths. */
void pond_checks_choose(pond_pool_t *pool);

/* The bytes to put after a block, so that an overrun does not land in its neighbour. */
uint64_t pond_checks_guard(const pond_pool_t *pool);

/* `finished` says that no earlier work is queued on the new block's memory. */
void pond_checks_on_alloc(pond_pool_t *pool, const pond_range_t *block, bool finished);

/* Call it unlocked, before a free. It fails if the block's guard has been overwritten. */
pond_status_t pond_checks_before_free(pond_pool_t *pool, void *ptr, pond_stream_t *stream);

/* Call it unlocked. */
void pond_checks_on_release(pond_pool_t *pool);

static inline void pond_checks_on_idle(const pond_pool_t *pool, const pond_range_t *range) {
  if (POND_UNLIKELY(pool->poisons) && range->owner == POND_OWNER_NOBODY) {
    pond_memory_poison(range->address, range->size);
  }
}

#endif
