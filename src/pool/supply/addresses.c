#include "pool/supply/addresses.h"

#include "base/status.h"
#include "source/pages.h"

enum { MODEST_SIZE = 64 << 20 };

/* A block cannot span segments, so each should be far larger than the pool's blocks. But a process
 * may have hundreds of pools, and a sanitizer leaves it only a few TiB of addresses. */
static uint64_t usual_size(const pond_arena_t *arena) {
  uint64_t most = (arena->size_class == POND_SMALL ? 4 : 128) * POND_GIB;
  uint64_t ceiling = pond_limit_ceiling(&arena->partition->limit);
  return pond_max(MODEST_SIZE, 4 * pond_min(ceiling, most / 4));
}

/* Reserves `*size` bytes or more. A process that refuses the usual size is short of addresses, so
 * the pool then takes only a little more than it needs, and leaves the rest to others. */
static pond_status_t reserve_may_unlock(pond_supply_t *supply, const pond_arena_t *arena,
                                        uint64_t *size, uint64_t *out_address) {
  const pond_partition_t *partition = arena->partition;
  uint64_t least = *size, usual = usual_size(arena);
  uint64_t modest = pond_min(usual / 2, pond_max(MODEST_SIZE, partition->limit.committed / 4));
  const uint64_t wishes[] = {usual, modest, least};
  pond_status_t status = POND_OUT_OF_MEMORY;
  supply->is_reserving = true;
  pond_unlock_as_busy(supply->lock);
  for (size_t i = 0; i < sizeof wishes / sizeof *wishes; i++) {
    *size = pond_max(least, pond_round_up(wishes[i], arena->page_size));
    status = pond_source_reserve(partition->source, arena->page_size, *size, out_address);
    if (status != POND_OUT_OF_MEMORY || *size == least) break;
  }
  pond_relock_after_busy(supply->lock);
  supply->is_reserving = false;
  return status;
}

static void unreserve_may_unlock(pond_supply_t *supply, pond_source_t *source, uint64_t address,
                                 uint64_t size) {
  pond_unlock_as_busy(supply->lock);
  pond_source_unreserve(source, address, size);
  pond_relock_after_busy(supply->lock);
}

bool pond_addresses_await_may_unlock(pond_supply_t *supply) {
  if (!supply->is_reserving) return false;
  while (supply->is_reserving) pond_cond_wait(&supply->lock->changed, &supply->lock->mutex);
  return true;
}

pond_status_t pond_addresses_reserve_may_unlock(pond_supply_t *supply, pond_arena_t *arena,
                                                uint64_t size) {
  POND_ASSERT(!supply->is_reserving);
  uint64_t address;
  size = pond_round_up(size, arena->page_size);
  POND_TRY(reserve_may_unlock(supply, arena, &size, &address));
  pond_segment_t *segment = pond_partition_create_segment(arena->partition, arena, size);
  if (!segment) {
    unreserve_may_unlock(supply, arena->partition->source, address, size);
    return POND_OUT_OF_MEMORY;
  }
  pond_partition_list_segment(arena->partition, segment, address);
  return POND_OK;
}

static pond_segment_t *find_empty(const pond_partition_t *partition) {
  const pond_segments_t *segments = &partition->index->segments;
  for (size_t i = segments->count; i-- > 0;) {
    const pond_range_t *first = segments->at[i]->ends->next;
    if (segments->at[i]->arena->partition == partition && pond_range_fills_segment(first) &&
        first->state == POND_RANGE_IDLE && !pond_range_is_resident(first)) {
      return segments->at[i];
    }
  }
  return NULL;
}

void pond_addresses_trim_may_unlock(pond_supply_t *supply, pond_partition_t *partition) {
  pond_index_t *index = supply->index;
  while (index->segments.count > partition->region_count) {
    pond_segment_t *segment = find_empty(partition);
    if (!segment) break;
    uint64_t address = segment->ends->address, size = segment->ends->size;
    pond_partition_unlist_segment(partition, segment);
    pond_partition_destroy_segment(partition, segment);
    unreserve_may_unlock(supply, partition->source, address, size);
  }
  if (index->segments.existing > 0) return;
  pond_segments_clear(&index->segments);
  pond_records_clear(&index->records);
  pond_order_destroy_bins(supply->order);
}

void pond_addresses_clear(pond_segments_t *segments) {
  for (size_t i = 0; i < segments->count; i++) {
    const pond_segment_t *segment = segments->at[i];
    if (!segment->pages) continue;
    pond_source_unreserve(segment->arena->partition->source, segment->ends->address,
                          segment->ends->size);
  }
  pond_segments_clear(segments);
}
