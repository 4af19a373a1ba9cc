/* A block's beginning and end, and the constant-time paths between idle ranges and blocks. */
#ifndef POND_POOL_BLOCK_H
#define POND_POOL_BLOCK_H

#include "pool/idle.h"
#include "pool/observer.h"
#include "pool/owner.h"

typedef struct {
  pond_tag_t tag, library;
} pond_label_t;

POND_INLINE uint64_t pond_block_requested(const pond_range_t *block) {
  return block->size - block->padding;
}

POND_INLINE void pond_pool_add_live(pond_pool_t *pool, uint64_t bytes) {
  pond_pool_stats_t *stats = &pool->stats;
  stats->live_bytes += bytes;
  if (POND_UNLIKELY(stats->live_bytes > pool->recent_peak)) {
    pool->recent_peak = stats->live_bytes;
    stats->peak_live_bytes = pond_max(stats->peak_live_bytes, stats->live_bytes);
  }
}

/* Makes a block of a range that is in no bin. `owner` is the stream whose work its free follows. */
POND_INLINE void pond_block_publish(pond_pool_t *pool, pond_range_t *block, pond_owner_t *owner,
                                    uint64_t requested, pond_label_t label) {
  pond_range_set_state(block, POND_RANGE_LIVE);
  block->padding = (uint16_t)(block->size - requested);
  block->library = (uint8_t)label.library;
  block->leased = block->is_abandoned = false;
  block->tag = label.tag;
  block->uses = NULL;
  block->owner = owner->index;
  owner->references++;
  pond_table_insert(&pool->blocks, block);
  pool->stats.allocations++;
  pond_pool_add_live(pool, requested);
}

/* Takes the block at `link` out of the table. */
POND_INLINE pond_range_t *pond_block_unpublish(pond_pool_t *pool, pond_range_t **link,
                                               pond_owner_t *owner) {
  pond_range_t *block = *link;
  pond_table_remove(&pool->blocks, link);
  pool->stats.live_bytes -= pond_block_requested(block);
  owner->references--;
  block->zeroed = false;
  return block;
}

/* Gives a live block another size. The caller sees to the addresses that it gains or loses. */
static inline void pond_block_resize(pond_pool_t *pool, pond_range_t *block, uint64_t size,
                                     uint64_t requested, const pond_timeline_t *timeline) {
  pond_tell(pool, POND_DID_FREE, block, timeline);
  pool->stats.live_bytes -= pond_block_requested(block);
  block->size = size;
  block->padding = (uint16_t)(size - requested);
  pond_pool_add_live(pool, requested);
  pond_tell(pool, POND_DID_ALLOC, block, timeline);
}

/* The common case: a long-lived stream that the pool knows, and an idle range that is ready for
 * it. Returns NULL for anything else. */
POND_INLINE pond_range_t *pond_block_take_quickly(pond_pool_t *pool, uint64_t requested,
                                                  const pond_timeline_t *timeline,
                                                  pond_label_t label) {
  pond_owner_t *owner = pond_owner_of(pool, timeline);
  if (POND_UNLIKELY(!owner || !pool->records.spare || pond_table_is_full(&pool->blocks) ||
                    !pool->plain)) {
    return NULL;
  }
  uint64_t size = pond_round_up(requested, pool->alignment);
  pond_bins_t *bins;
  pond_range_t *range;
  for (unsigned arena = pond_arena_for(pool, pool->arenas_in_use, size);; arena--) {
    bins = &owner->bins[arena];
    range = pond_bins_find(bins, size, POND_BIN_SEARCH);
    if (POND_LIKELY(range)) break;
    bins = &pool->owners[POND_OWNER_NOBODY]->bins[arena];
    range = pond_bins_find(bins, size, POND_BIN_SEARCH);
    if (range) break;
    if (arena == pool->arenas_in_use) return NULL;
  }
  if (POND_UNLIKELY(range->size - size > pool->most_surplus)) return NULL;
  pond_bins_remove(bins, range);
  pond_range_t *block = range;
  if (range->size > size) {
    block = pond_range_cut(pool, range, size);
    pond_bins_insert(bins, range, pool->arenas[range->arena].page_size);
  }
  pond_block_publish(pool, block, owner, requested, label);
  return block;
}

/* Ends the lease of a block, if it has one, and says whether the program holds it. It does not if
 * it is NULL, or lies in a thread's cache. */
bool pond_block_is_held(pond_pool_t *pool, pond_range_t *block);

/* Says why there is no live block at an address. */
pond_status_t pond_refuse_address(const pond_pool_t *pool, const char *action, uint64_t address);

#endif
