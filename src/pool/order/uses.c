#include "pool/order/uses.h"

#include "base/status.h"

enum { FEW_USES = 8 }; /* the front of a list, which is all that adding to it reads */

bool pond_range_is_finished(const pond_order_t *order, pond_range_t *range) {
  POND_EACH_USE(use, range) {
    if (!pond_use_has_ended(order, use)) return false;
  }
  return true;
}

bool pond_range_can_be_followed(const pond_order_t *order, pond_range_t *range,
                                const pond_owner_t *follower) {
  POND_EACH_USE(use, range) {
    if (use->owner == follower->number || pond_use_has_ended(order, use)) continue;
    const pond_owner_t *owner = pond_owner_of(order, use);
    bool needs_fence = pond_owner_is_fenced(owner) || owner->timeline->returns_home;
    if (needs_fence || !pond_use_can_end(order, use)) return false;
  }
  return true;
}

pond_use_t *pond_uses_add(pond_order_t *order, pond_use_t **uses, pond_owner_t *owner,
                          uint64_t position) {
  POND_ASSERT(owner->number >= POND_OWNER_STREAMS);
  pond_use_t *use = *uses;
  for (unsigned i = 0; use && i < FEW_USES; i++, use = use->link) {
    if (use->owner != owner->number) continue;
    use->position = pond_max(use->position, position);
    return use;
  }
  use = pond_record_take(&order->index->records);
  use->owner = owner->number;
  use->position = position;
  use->held_since = 0;
  use->until_tidying = *uses ? pond_excess((*uses)->until_tidying, 1) : FEW_USES;
  use->link = *uses;
  owner->references++;
  return *uses = use;
}

void pond_uses_copy(pond_order_t *order, pond_use_t **to, const pond_use_t *from) {
  for (; from; from = from->link)
    pond_uses_add(order, to, pond_owner_of(order, from), from->position);
}

void pond_use_unlink(pond_order_t *order, pond_use_t **link) {
  pond_use_t *use = *link;
  *link = use->link;
  pond_owner_of(order, use)->references--;
  pond_record_drop(&order->index->records, use);
}

void pond_uses_drop(pond_order_t *order, pond_use_t *uses) {
  while (uses) pond_use_unlink(order, &uses);
}

/* A stream that is only unbound may be bound again, and go on using the block. */
static bool is_over(const pond_order_t *order, const pond_use_t *use) {
  const pond_owner_t *owner = pond_owner_of(order, use);
  if (use->held_since) return false;
  return pond_use_has_ended(order, use) ||
         (pond_owner_has_finished(owner) && owner->timeline->owns_native);
}

/* Drops the uses that `has_ended`, and leaves one for each owner. Returns how many are left. */
static size_t tidy(pond_order_t *order, pond_use_t **uses,
                   bool (*has_ended)(const pond_order_t *order, const pond_use_t *use)) {
  for (pond_use_t **link = uses, *use; (use = *link);) {
    pond_owner_t *owner = pond_owner_of(order, use);
    if (owner->met) {
      owner->met->position = pond_max(owner->met->position, use->position);
      owner->met->held_since = pond_max(owner->met->held_since, use->held_since);
    }
    if (owner->met || has_ended(order, use)) {
      pond_use_unlink(order, link);
    } else {
      owner->met = use;
      link = &use->link;
    }
  }
  size_t count = 0;
  for (const pond_use_t *use = *uses; use; use = use->link, count++)
    pond_owner_of(order, use)->met = NULL;
  return count;
}

/* The list may double before the next time, so each use pays for a constant part of this. */
void pond_block_tidy_uses(pond_order_t *order, pond_range_t *block) {
  size_t count = tidy(order, &block->uses, is_over);
  if (block->uses) block->uses->until_tidying = pond_max(count, FEW_USES);
}

pond_status_t pond_block_add_use(pond_order_t *order, pond_range_t *block,
                                 pond_timeline_t *timeline, uint64_t position) {
  if (pond_timeline_is_inherited(timeline)) return POND_OK;
  pond_owner_t *owner;
  POND_TRY(pond_owner_find_or_add(order, timeline, &owner));
  if (owner->number == POND_OWNER_NOBODY || owner->number == block->owner) return POND_OK;
  const pond_arena_t *arena = pond_arena_of(order->index, block);
  if (!pond_records_reserve(&order->index->records, 1) ||
      !pond_owner_make_bins(order, owner, arena) ||
      !pond_owner_make_bins(order, order->owners[POND_OWNER_SEVERAL], arena)) {
    return POND_OUT_OF_MEMORY;
  }
  if (block->uses && block->uses->until_tidying == 0) pond_block_tidy_uses(order, block);
  pond_uses_add(order, &block->uses, owner, position);
  return POND_OK;
}

void pond_uses_note_shared(pond_order_t *order, const pond_use_t *uses) {
  for (const pond_use_t *use = uses; use; use = use->link) {
    pond_owner_t *owner = pond_owner_of(order, use);
    owner->earliest_shared = pond_min(owner->earliest_shared, use->position);
  }
}

void pond_range_own_by_uses(pond_order_t *order, pond_range_t *range) {
  tidy(order, &range->uses, pond_use_has_ended);
  pond_use_t *uses = range->uses;
  if (uses && uses->link) {
    range->owner = POND_OWNER_SEVERAL;
    pond_uses_note_shared(order, uses);
  } else {
    range->owner = uses ? uses->owner : POND_OWNER_NOBODY;
    range->position = uses ? uses->position : 0;
    pond_uses_drop(order, uses);
  }
}
