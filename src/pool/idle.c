#include "pool/idle.h"

#include "pool/checks.h"
#include "pool/owner.h"
#include "pool/segment.h"

static pond_bins_t *bins_of(pond_pool_t *pool, const pond_range_t *range) {
  return &pool->owners[range->owner]->bins[range->arena];
}

/* Whether a range would lose something by waiting for later work. Unless only finished memory is of
 * any use, it must hold a whole page or be as large, and be ready now, or ahead of a gate, or on a
 * device whose pages cannot move under pending work. */
static bool is_worth_keeping_apart(const pond_pool_t *pool, const pond_range_t *range) {
  if (!pool->exact || pool->serves_caller) return pool->serves_caller;
  const pond_device_traits_t *traits = &pool->device->traits;
  bool paged = range->arena < POND_ARENA_REGIONS;
  if (paged ? !pond_range_has_page(range, pool->arenas[range->arena].page_size)
            : range->size < traits->page_size) {
    return false;
  }
  if (range->owner == POND_OWNER_NOBODY || (paged && !traits->aliases_pages)) return true;
  pond_timeline_t *timeline = pool->owners[range->owner]->timeline;
  uint64_t gated_from = atomic_load(&timeline->gated_from);
  return range->position <= pond_timeline_reached(timeline) ||
         (gated_from != UINT64_MAX && range->position < gated_from);
}

/* Two ranges merge if they are one owner's, or if one is nobody's, and the result waits for the
 * later of their positions. Those that are left apart can still be allocated together, as a site.
 */
static bool can_merge(const pond_pool_t *pool, const pond_range_t *a, const pond_range_t *b) {
  if (pond_range_state(b) != POND_RANGE_IDLE) return false;
  if (a->owner == POND_OWNER_SEVERAL || b->owner == POND_OWNER_SEVERAL) return false;
  if (a->owner == b->owner && a->position == b->position) return true;
  if (a->owner == POND_OWNER_UNMAPPED || b->owner == POND_OWNER_UNMAPPED) return false;

  bool a_is_earlier = a->owner == b->owner ? a->position < b->position : a->owner < b->owner;
  const pond_range_t *delayed = a_is_earlier ? a : b;
  if (a->owner != b->owner && delayed->owner != POND_OWNER_NOBODY) return false;
  return !is_worth_keeping_apart(pool, delayed);
}

static void take_over(pond_pool_t *pool, pond_range_t *range, pond_range_t *neighbour) {
  pond_bins_remove(bins_of(pool, neighbour), neighbour);
  if (range->owner == POND_OWNER_NOBODY) range->owner = neighbour->owner;
  range->position = pond_max(range->position, neighbour->position);
  range->zeroed &= neighbour->zeroed;
}

void pond_idle_put(pond_pool_t *pool, pond_range_t *range) {
  pond_checks_on_idle(pool, range);
  for (;;) {
    if (can_merge(pool, range, range->prev)) {
      take_over(pool, range, range->prev);
      pond_range_absorb_prev(pool, range);
    } else if (can_merge(pool, range, range->next)) {
      take_over(pool, range, range->next);
      pond_range_absorb_next(pool, range);
    } else {
      break;
    }
  }
  pond_idle_insert(pool, bins_of(pool, range), range);
}

pond_range_t *pond_claim_split(pond_pool_t *pool, pond_range_t *range, uint64_t size) {
  pond_range_t *front = pond_range_cut(pool, range, size);
  pond_range_set_state(front, POND_RANGE_CLAIMED);
  front->segment = range->segment;
  front->zeroed = range->zeroed;
  front->owner = range->owner;
  pool->owners[front->owner]->references++;
  if (range->owner != POND_OWNER_SEVERAL) {
    front->position = range->position;
    return front;
  }
  front->uses = NULL;
  for (const pond_use_t *use = range->uses; use; use = use->link) {
    pond_uses_add(pool, &front->uses, use->owner, use->position);
  }
  return front;
}

/* Its other neighbour could not merge with the whole, so there is no need to try. */
static void leave_idle(pond_pool_t *pool, pond_range_t *rest) {
  pool->owners[rest->owner]->references--;
  pond_idle_insert(pool, bins_of(pool, rest), rest);
}

pond_range_t *pond_claim(pond_pool_t *pool, pond_range_t *range, uint64_t from, uint64_t to) {
  size_t records_per_part = 1;
  for (pond_use_t *use = pond_range_first_use(range); use; use = pond_range_next_use(range, use)) {
    records_per_part++;
  }
  if (!pond_records_reserve(&pool->records, 2 * records_per_part)) return NULL;

  pond_bins_remove(bins_of(pool, range), range);
  pond_range_set_state(range, POND_RANGE_CLAIMED);
  pool->owners[range->owner]->references++;
  range->segment = pond_segment_find(pool, range->address);
  if (from > range->address) leave_idle(pool, pond_claim_split(pool, range, from - range->address));
  pond_range_t *claimed = range;
  if (to < pond_range_end(range)) {
    claimed = pond_claim_split(pool, range, to - from);
    leave_idle(pool, range);
  }
  claimed->link = NULL;
  return claimed;
}

void pond_claim_assign(pond_pool_t *pool, pond_range_t *range, uint32_t owner, uint64_t position) {
  if (range->owner == POND_OWNER_SEVERAL) pond_uses_drop(pool, range->uses);
  pool->owners[range->owner]->references--;
  pool->owners[owner]->references++;
  range->owner = owner;
  range->position = position;
}

void pond_claim_return(pond_pool_t *pool, pond_range_t *range) {
  /* Its work may have ended while no sweep could see it. */
  if (range->owner >= POND_OWNER_STREAMS && range->position <= pool->owners[range->owner]->swept) {
    pond_claim_assign(pool, range, POND_OWNER_NOBODY, 0);
  }
  pool->owners[range->owner]->references--;
  if (range->owner == POND_OWNER_SEVERAL) pond_range_own_by_uses(pool, range);
  pond_idle_put(pool, range);
}

void pond_claims_return(pond_pool_t *pool, pond_range_t *list) {
  for (pond_range_t *next; list; list = next) {
    next = list->link;
    pond_claim_return(pool, list);
  }
}
