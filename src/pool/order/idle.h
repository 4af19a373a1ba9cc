/* Idle ranges: merging them, and claiming them, which puts them out of other threads' reach. */
#ifndef POND_POOL_ORDER_IDLE_H
#define POND_POOL_ORDER_IDLE_H

#include "pool/order/uses.h"

/* The bins that a range belongs in while it is idle. */
static inline pond_bins_t *pond_bins_of(const pond_order_t *order, const pond_range_t *range) {
  return pond_range_is_resident(range) ? pond_owner_of(order, range)->bins[range->arena]
                                       : pond_arena_of(order->index, range)->holes;
}

/* Makes a range idle under the owner and position that it has, merged with its neighbours. */
void pond_idle_put(pond_order_t *order, pond_range_t *range);

/* Does the order's chores between a block's end and its merging. Recording an event may show that
 * the stream is done with the neighbours, which then stay apart from it. The freed range is in no
 * bin, before and after, and its owner may change. */
void pond_record_due_events_may_unlock(pond_order_t *order, pond_range_t *freed);

/* Claims the part [from, to) of an idle range, with the same owner and uses; the rest stays idle.
 * Returns NULL, with nothing changed, if there is no memory for records. */
pond_range_t *pond_claim(pond_order_t *order, pond_range_t *range, uint64_t from, uint64_t to);

/* Replaces what a claimed range waits for. */
void pond_claim_assign(pond_order_t *order, pond_range_t *range, pond_owner_t *owner,
                       uint64_t position);

/* Cuts the first `size` bytes off a claimed range, as another. The caller has reserved a record,
 * and one for each use. */
pond_range_t *pond_claim_split(pond_order_t *order, pond_range_t *range, uint64_t size);

/* Extends a range over the claimed one that follows it, whose uses the caller has seen to. */
void pond_claim_absorb_next(pond_order_t *order, pond_range_t *range);

/* Makes claimed ranges idle again: one, or a list of them. */
void pond_claim_end(pond_order_t *order, pond_range_t *range);
void pond_claims_end(pond_order_t *order, pond_range_t *list);

#endif
