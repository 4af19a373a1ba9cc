/* Choosing a site: the addresses at which a block needs the fewest pages that are not there yet.
 *
 * The candidates are built around a bounded number of *anchors*, the largest idle ranges and the
 * tightest hole, so the cost does not grow with the number of blocks. A site starts or ends where
 * an idle range does, and so never takes up more whole pages than the block would on its own. That
 * is why any site will do to keep the promise that idle pages are usable. */
#include "pool/owner.h"
#include "pool/request.h"

enum { ANCHORS_PER_OWNER = 32 };

typedef struct {
  const pond_pool_t *pool;
  const pond_request_t *request;
  uint64_t span, page_size;
  pond_site_t best;
} chooser_t;

static bool owner_is_usable(const pond_request_t *request, uint32_t owner) {
  return request->effort == POND_EFFORT_ORDERING || owner == request->owner->index ||
         owner == POND_OWNER_NOBODY || owner == POND_OWNER_UNMAPPED;
}

static bool is_usable(const chooser_t *chooser, pond_range_t *range) {
  return pond_range_state(range) == POND_RANGE_IDLE &&
         owner_is_usable(chooser->request, range->owner) &&
         pond_range_can_follow(chooser->pool, range, chooser->request->owner->index);
}

/* Weighs the block at `address`, in the usable ranges from `first` up to `end`. */
static void weigh(chooser_t *chooser, pond_range_t *first, uint64_t end, uint64_t address) {
  uint64_t block_end = address + chooser->request->size;
  if (address < first->address || block_end > end) return;
  while (pond_range_end(first) <= address) first = first->next;

  uint64_t from = pond_round_down(address, chooser->page_size);
  uint64_t to = pond_round_up(block_end, chooser->page_size), unmapped = 0;
  for (const pond_range_t *range = first;; range = range->next) {
    if (range->owner == POND_OWNER_UNMAPPED) {
      unmapped += pond_min(pond_range_end(range), to) - pond_max(range->address, from);
    }
    if (pond_range_end(range) >= block_end) break;
  }
  if (unmapped < chooser->best.unmapped) chooser->best = (pond_site_t){first, address, unmapped};
}

/* Tries the block from the anchor's start, and up to its end, each moved over if it must be. */
static void consider(chooser_t *chooser, pond_range_t *anchor) {
  if (!anchor || !is_usable(chooser, anchor)) return;
  pond_range_t *first = anchor, *last = anchor;
  uint64_t anchor_end = pond_range_end(anchor);
  while (anchor_end - first->address < chooser->span && is_usable(chooser, first->prev)) {
    first = first->prev;
  }
  while (pond_range_end(last) - anchor->address < chooser->span && is_usable(chooser, last->next)) {
    last = last->next;
  }
  uint64_t size = chooser->request->size, alignment = chooser->request->alignment;
  uint64_t end = pond_range_end(last);
  if (end - first->address < size) return;

  uint64_t lowest = pond_round_up(first->address, alignment);
  uint64_t highest = pond_round_down(end - size, alignment);
  weigh(chooser, first, end, pond_min(pond_round_up(anchor->address, alignment), highest));
  weigh(chooser, first, end,
        pond_max(pond_round_down(pond_excess(anchor_end, size), alignment), lowest));
}

static void consider_owner(chooser_t *chooser, const pond_bins_t *bins) {
  consider(chooser, pond_bins_find(bins, chooser->span, POND_BIN_SEARCH));
  pond_range_t *range = NULL;
  for (int i = 0; i < ANCHORS_PER_OWNER && chooser->best.unmapped > 0; i++) {
    range = pond_bins_next_largest(bins, range);
    if (!range) break;
    consider(chooser, range);
  }
}

pond_site_t pond_site_choose(const pond_pool_t *pool, const pond_request_t *request,
                             unsigned arena) {
  chooser_t chooser = {pool,
                       request,
                       pond_request_span(pool, request),
                       pool->arenas[arena].page_size,
                       {.unmapped = UINT64_MAX}};
  for (uint32_t i = 0; i < pool->owner_count; i++) {
    if (i != POND_OWNER_UNMAPPED && pool->owners[i] && owner_is_usable(request, i)) {
      consider_owner(&chooser, &pool->owners[i]->bins[arena]);
    }
  }
  if (arena >= POND_ARENA_REGIONS) return chooser.best;

  /* Holes are whole pages, so they need no room for an alignment of a page or less. */
  uint64_t span = request->size + pond_excess(request->alignment, chooser.page_size);
  pond_range_t *hole = pond_bins_find(&pool->owners[POND_OWNER_UNMAPPED]->bins[arena],
                                      pond_round_up(span, chooser.page_size), POND_BIN_SEARCH);
  if (hole) {
    consider(&chooser, hole->prev);
    consider(&chooser, hole->next);
    consider(&chooser, hole);
  }
  return chooser.best;
}
