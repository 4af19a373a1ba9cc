/* Uses: the work of one stream on one range, up to a position.
 *
 * A live block lists the uses of every stream but the one that allocated it, and of that one too if
 * its captures hold the block. A long list may name an owner more than once. Any other range has
 * one use, which is its own owner and position, or a list if its owner is POND_OWNER_SEVERAL. */
#ifndef POND_POOL_ORDER_USES_H
#define POND_POOL_ORDER_USES_H

#include "pool/order/owner.h"

static inline pond_use_t *pond_range_first_use(pond_range_t *range) {
  POND_ASSERT(range->state != POND_RANGE_LIVE);
  if (range->owner == POND_OWNER_SEVERAL) return range->uses;
  return range->owner == POND_OWNER_NOBODY ? NULL : range;
}

/* Walks the uses of a range that is not live. */
#define POND_EACH_USE(use, range)                               \
  for (pond_use_t * (use) = pond_range_first_use(range); (use); \
       (use) = (use) == (range) ? NULL : (use)->link)

static inline bool pond_use_has_ended(const pond_order_t *order, const pond_use_t *use) {
  return use->position <= pond_owner_of(order, use)->reached;
}

/* Whether a use can be waited for. It cannot if it is behind an event that the program has yet to
 * complete, perhaps only after this request; nor if it is a graph's, or a capture is in the way. */
static inline bool pond_use_can_end(const pond_order_t *order, const pond_use_t *use) {
  return pond_timeline_can_reach(pond_owner_of(order, use)->timeline, use->position);
}

/* Whether all the work on a range that is not live has finished. */
bool pond_range_is_finished(const pond_order_t *order, pond_range_t *range);

/* Whether `follower` can order itself after the work on a range that is not live. No stream can
 * wait for a fence, so of that kind of memory only its own will do. */
bool pond_range_can_be_followed(const pond_order_t *order, pond_range_t *range,
                                const pond_owner_t *follower);

/* Adds a use to a list, or extends one that its owner has near the front, and returns it. It takes
 * at most one record, which the caller has reserved. */
pond_use_t *pond_uses_add(pond_order_t *order, pond_use_t **uses, pond_owner_t *owner,
                          uint64_t position);
void pond_uses_copy(pond_order_t *order, pond_use_t **to, const pond_use_t *from);
void pond_use_unlink(pond_order_t *order, pond_use_t **link);
void pond_uses_drop(pond_order_t *order, pond_use_t *uses);

/* Adds another stream's work to a live block's uses, with all that the block's end will need. */
pond_status_t pond_block_add_use(pond_order_t *order, pond_range_t *block,
                                 pond_timeline_t *timeline, uint64_t position);

/* Drops the uses of a live block that have ended, and leaves one for each owner. */
void pond_block_tidy_uses(pond_order_t *order, pond_range_t *block);

/* Lets each owner know of its earliest use in a list that belongs to an idle range. */
void pond_uses_note_shared(pond_order_t *order, const pond_use_t *uses);

/* Drops those of a range's `uses` that have ended, and gives it the owner that the rest call for.
 * The range is in no bin. */
void pond_range_own_by_uses(pond_order_t *order, pond_range_t *range);

#endif
