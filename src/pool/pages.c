#include "pool/pages.h"

#include "base/status.h"
#include "pool/idle.h"
#include "pool/owner.h"
#include "pool/segment.h"
#include "source/pages.h"

/* The smallest ranges go first, since they are the least likely to serve a request in place. */
pond_status_t pond_haul_gather(pond_pool_t *pool, pond_haul_t *haul, uint64_t goal,
                               pond_owner_t *owner, unsigned arena, const pond_owner_t *follower) {
  const pond_bins_t *bins = &owner->bins[arena];
  uint64_t page_size = pool->arenas[arena].page_size;
  pond_range_t *range = pond_bins_next_movable(bins, NULL, page_size);
  for (pond_range_t *next; range && haul->bytes < goal; range = next) {
    next = pond_bins_next_movable(bins, range, page_size);
    if (follower ? !pond_range_can_follow(pool, range, follower->index)
                 : !pond_range_finished(pool, range))
      continue;

    uint64_t to = pond_round_down(pond_range_end(range), page_size);
    uint64_t available = pond_whole_pages(range->address, to, page_size);
    uint64_t size = pond_round_up(pond_min(available, goal - haul->bytes), page_size);
    pond_range_t *pages = pond_claim(pool, range, to - size, to);
    if (!pages) return POND_OUT_OF_MEMORY;
    pages->link = haul->ranges;
    haul->ranges = pages;
    haul->bytes += size;
  }
  return POND_OK;
}

/* While the lock is not held, a range that has been released is marked by having no segment. */
pond_status_t pond_haul_release(pond_pool_t *pool, pond_haul_t *haul) {
  for (pond_range_t *range = haul->ranges; range; range = range->link) {
    pond_claim_withdraw(pool, range);
    pond_status_t status = pond_source_unmap(pool->source, range->address, range->size);
    if (status != POND_OK) {
      pond_claim_announce(pool, range);
      return status;
    }
    pond_source_destroy_pages(pool->source, range->segment->page_size, pond_claim_pages(range),
                              pond_claim_page_count(range));
    range->segment = NULL;
  }
  return POND_OK;
}

void pond_haul_settle(pond_pool_t *pool, pond_haul_t *haul) {
  for (pond_range_t *range = haul->ranges; range; range = range->link) {
    if (range->segment) continue;
    pond_pool_note_return(pool, range->size);
    pond_claim_assign(pool, range, POND_OWNER_UNMAPPED, 0);
  }
  pond_claims_return(pool, haul->ranges);
  *haul = (pond_haul_t){0};
}

void pond_retire(pond_pool_t *pool, pond_range_t *range, bool announced) {
  range->announced = announced;
  range->link = pool->retiring;
  pool->retiring = range;
  pool->retiring_changed |= pond_range_finished(pool, range);
}

static pond_status_t unmap_finished(pond_pool_t *pool) {
  pool->retiring_changed = false;
  pond_range_t *ready = NULL;
  for (pond_range_t **link = &pool->retiring; *link;) {
    pond_range_t *range = *link;
    if (pond_range_finished(pool, range)) {
      *link = range->link;
      range->link = ready;
      ready = range;
    } else {
      link = &range->link;
    }
  }
  if (!ready) return POND_OK;

  pond_pool_unlock_busy(pool);
  pond_status_t status = POND_OK;
  pond_range_t *failed = ready;
  for (; failed; failed = failed->link) {
    if (failed->announced) pond_claim_withdraw(pool, failed);
    failed->announced = false;
    status = pond_source_unmap(pool->source, failed->address, failed->size);
    if (status != POND_OK) break;
  }
  pond_pool_relock(pool);

  bool unmapped = true;
  for (pond_range_t *range = ready, *next; range; range = next) {
    next = range->link;
    unmapped &= range != failed;
    if (unmapped) {
      pond_claim_assign(pool, range, POND_OWNER_UNMAPPED, 0);
      pond_claim_return(pool, range);
    } else {
      pond_retire(pool, range, range->announced);
    }
  }
  return status;
}

pond_status_t pond_retired_unmap(pond_pool_t *pool) {
  if (!pool->retiring_changed || !pool->retiring || !pond_source_begin_return(pool->source)) {
    return POND_OK;
  }
  pond_status_t status = unmap_finished(pool);
  pond_device_end_unmap(pool->device);
  return status;
}
