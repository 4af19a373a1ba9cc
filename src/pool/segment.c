#include "pool/segment.h"

#include "base/heap.h"
#include "base/status.h"
#include "pool/idle.h"

enum { MODEST_SIZE = 64 << 20 };

/* A block cannot span segments, so each should be far larger than the pool's blocks. But a process
 * may have hundreds of pools, and a sanitizer leaves it only a few TiB of addresses. */
static uint64_t usual_size(const pond_pool_t *pool, unsigned arena) {
  uint64_t most = (arena == POND_ARENA_SMALL ? 4 : 128) * POND_GIB;
  return pond_max(MODEST_SIZE, 4 * pond_min(pond_pool_ceiling(pool), most / 4));
}

/* Reserves `*size` bytes or more. A process that refuses the usual size is short of addresses, so
 * the pool then takes only a little more than it needs, and leaves the rest to others. */
static pond_status_t reserve(pond_pool_t *pool, unsigned arena, uint64_t *size,
                             uint64_t *out_address) {
  uint64_t page_size = pool->arenas[arena].page_size, least = *size;
  uint64_t usual = usual_size(pool, arena);
  uint64_t modest = pond_min(usual / 2, pond_max(MODEST_SIZE, pool->stats.committed_bytes / 4));
  const uint64_t wishes[] = {usual, modest, least};
  pond_status_t status = POND_OUT_OF_MEMORY;
  for (size_t i = 0; i < sizeof wishes / sizeof *wishes; i++) {
    *size = pond_max(least, pond_round_up(wishes[i], page_size));
    status = pond_source_reserve(&pool->source, page_size, *size, out_address);
    if (status != POND_OUT_OF_MEMORY || *size == least) break;
  }
  return status;
}

static size_t bookkeeping(uint64_t size, uint64_t page_size) {
  return sizeof(pond_segment_t) + size / page_size * (sizeof(pond_page_t) + sizeof(pond_range_t *));
}

pond_status_t pond_segment_add(pond_pool_t *pool, unsigned arena, uint64_t size) {
  if (!pond_records_reserve(&pool->records, 2)) return POND_OUT_OF_MEMORY;
  uint64_t page_size = pool->arenas[arena].page_size, address;
  size = pond_round_up(size, page_size);
  POND_TRY(reserve(pool, arena, &size, &address));

  pond_segment_t *segment = pond_heap_alloc(bookkeeping(size, page_size));
  if (!segment) {
    pond_source_unreserve(&pool->source, address, size);
    return POND_OUT_OF_MEMORY;
  }
  pond_range_t *ends = pond_record_take(&pool->records), *hole = pond_record_take(&pool->records);
  *ends = (pond_range_t){.address = address, .size = size, .prev = hole, .next = hole};
  *hole = (pond_range_t){.address = address, .size = size, .prev = ends, .next = ends};
  hole->arena = (uint8_t)arena;
  hole->owner = POND_OWNER_UNMAPPED;
  pond_idle_put(pool, hole);

  pond_page_t *pages = (pond_page_t *)(segment + 1);
  pond_range_t **hints = (pond_range_t **)(pages + size / page_size);
  *segment = (pond_segment_t){ends, page_size, pages, hints, pool->segments};
  pool->segments = segment;
  pool->stats.reserved_bytes += size;
  pool->stats.bookkeeping_bytes += bookkeeping(size, page_size);
  return POND_OK;
}

static void unlink_segment(pond_pool_t *pool, pond_segment_t **link) {
  pond_segment_t *segment = *link;
  *link = segment->next;
  pond_source_unreserve(&pool->source, segment->ends->address, segment->ends->size);
  pool->stats.reserved_bytes -= segment->ends->size;
  pool->stats.bookkeeping_bytes -= bookkeeping(segment->ends->size, segment->page_size);
  pond_record_drop(&pool->records, segment->ends);
  pond_heap_free(segment);
}

void pond_segments_trim(pond_pool_t *pool) {
  for (pond_segment_t **link = &pool->segments; *link;) {
    pond_range_t *only = (*link)->ends->next;
    if (only->size == (*link)->ends->size && pond_range_state(only) == POND_RANGE_IDLE &&
        only->owner == POND_OWNER_UNMAPPED) {
      pond_bins_remove(&pool->owners[POND_OWNER_UNMAPPED]->bins[only->arena], only);
      pond_record_drop(&pool->records, only);
      unlink_segment(pool, link);
    } else {
      link = &(*link)->next;
    }
  }
  if (!pool->segments) pond_records_clear(&pool->records);
}

void pond_segments_clear(pond_pool_t *pool) {
  while (pool->segments) unlink_segment(pool, &pool->segments);
}

pond_segment_t *pond_segment_find(const pond_pool_t *pool, uint64_t address) {
  pond_segment_t *segment = pool->segments;
  while (segment && address - segment->ends->address >= segment->ends->size) {
    segment = segment->next;
  }
  return segment;
}

/* The nearest hint at or before a page that is still true, or the segment's first range. */
static pond_range_t *nearest_hint(const pond_segment_t *segment, size_t page) {
  for (; page > 0; page--) {
    pond_range_t *hint = segment->hints[page];
    if (hint && pond_range_state(hint) != POND_RANGE_NONE &&
        pond_segment_page_index(segment, hint->address) == page) {
      return hint;
    }
  }
  return segment->ends->next;
}

pond_range_t *pond_range_find(const pond_pool_t *pool, uint64_t address) {
  pond_segment_t *segment = pond_segment_find(pool, address);
  if (!segment) return NULL;
  pond_range_t *range = nearest_hint(segment, pond_segment_page_index(segment, address));
  while (range->address > address) range = range->prev;
  for (;; range = range->next) {
    segment->hints[pond_segment_page_index(segment, range->address)] = range;
    if (address < pond_range_end(range)) return range;
  }
}
