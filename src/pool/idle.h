/* Idle ranges: merging them, cutting them, and taking them out of everyone else's reach. */
#ifndef POND_POOL_IDLE_H
#define POND_POOL_IDLE_H

#include "pool/pool.h"

/* Puts a range in its owner's bins as it is. */
POND_INLINE void pond_idle_insert(pond_pool_t *pool, pond_bins_t *bins, pond_range_t *range) {
  pond_range_set_state(range, POND_RANGE_IDLE);
  pond_bins_insert(bins, range, pool->arenas[range->arena].page_size);
}

/* Extends `range` over a neighbour that is in no bin, and drops the neighbour's record. */
POND_INLINE void pond_range_absorb_prev(pond_pool_t *pool, pond_range_t *range) {
  pond_range_t *prev = range->prev;
  range->address = prev->address;
  range->size += prev->size;
  range->prev = prev->prev;
  range->prev->next = range;
  pond_record_drop(&pool->records, prev);
}

POND_INLINE void pond_range_absorb_next(pond_pool_t *pool, pond_range_t *range) {
  pond_range_t *next = range->next;
  range->size += next->size;
  range->next = next->next;
  range->next->prev = range;
  pond_record_drop(&pool->records, next);
}

/* Cuts the first `size` bytes off a range that is in no bin, into a reserved record of which only
 * the place is set. */
POND_INLINE pond_range_t *pond_range_cut(pond_pool_t *pool, pond_range_t *range, uint64_t size) {
  pond_range_t *front = pond_record_take(&pool->records);
  front->address = range->address;
  front->size = size;
  front->arena = range->arena;
  front->prev = range->prev;
  front->next = range;
  front->prev->next = front;
  range->prev = front;
  range->address += size;
  range->size -= size;
  return front;
}

/* Makes a range idle under the owner and position that it has, merged with its neighbours. */
void pond_idle_put(pond_pool_t *pool, pond_range_t *range);

/* Claims the part [from, to) of an idle range, with the same owner and uses; the rest stays idle.
 * Returns NULL, with nothing changed, if there is no memory for records. */
pond_range_t *pond_claim(pond_pool_t *pool, pond_range_t *range, uint64_t from, uint64_t to);

/* Replaces what a claimed range waits for. */
void pond_claim_assign(pond_pool_t *pool, pond_range_t *range, uint32_t owner, uint64_t position);

/* Cuts the first `size` bytes off a claimed range, as another. The caller has reserved a record,
 * and one for each use. */
pond_range_t *pond_claim_split(pond_pool_t *pool, pond_range_t *range, uint64_t size);

/* Makes claimed ranges idle again: one, or a list of them. */
void pond_claim_return(pond_pool_t *pool, pond_range_t *range);
void pond_claims_return(pond_pool_t *pool, pond_range_t *list);

#endif
