#include "pool/segment.h"

#include "base/heap.h"
#include "base/status.h"
#include "pool/idle.h"
#include "source/pages.h"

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
    status = pond_source_reserve(pool->source, page_size, *size, out_address);
    if (status != POND_OUT_OF_MEMORY || *size == least) break;
  }
  return status;
}

static uint64_t spacing(const pond_pool_t *pool, unsigned arena) {
  return arena < POND_ARENA_REGIONS ? pool->arenas[arena].page_size : 2 * POND_MIB;
}

static size_t hint_count(const pond_pool_t *pool, unsigned arena, uint64_t size) {
  return (size - 1) / spacing(pool, arena) + 1;
}

static size_t bookkeeping(const pond_pool_t *pool, unsigned arena, uint64_t size) {
  size_t each = sizeof(pond_range_t *) + (arena < POND_ARENA_REGIONS ? sizeof(pond_page_t) : 0);
  return sizeof(pond_segment_t) + hint_count(pool, arena, size) * each;
}

/* Each busy thread may have a segment to list when it comes back. */
static bool make_room(pond_pool_t *pool) {
  size_t needed = pool->segment_count + pool->busy_threads + 1;
  if (needed <= pool->segment_room) return true;
  pond_segment_t **segments = pond_heap_alloc(4 * needed * sizeof(pond_segment_t *));
  if (!segments) return false;
  for (size_t i = 0; i < pool->segment_count; i++) segments[i] = pool->segments[i];
  pond_heap_free(pool->segments);
  pool->segments = segments;
  pool->segment_room = 4 * needed;
  return true;
}

pond_segment_t *pond_segment_create(pond_pool_t *pool, unsigned arena, uint64_t size) {
  if (!pond_records_reserve(&pool->records, 2) || !make_room(pool)) return NULL;
  pond_segment_t *segment = pond_heap_alloc(bookkeeping(pool, arena, size));
  if (!segment) return NULL;
  pond_range_t *ends = pond_record_take(&pool->records), *only = pond_record_take(&pool->records);
  *ends = (pond_range_t){.size = size, .prev = only, .next = only, .arena = (uint8_t)arena};
  *only = (pond_range_t){.size = size, .prev = ends, .next = ends, .arena = (uint8_t)arena};
  segment->ends = ends;
  segment->page_size = spacing(pool, arena);
  if (arena < POND_ARENA_REGIONS) {
    only->owner = POND_OWNER_UNMAPPED;
    segment->pages = (pond_page_t *)&segment->hints[hint_count(pool, arena, size)];
  }
  pool->stats.bookkeeping_bytes += bookkeeping(pool, arena, size);
  return segment;
}

void pond_segment_destroy(pond_pool_t *pool, pond_segment_t *segment) {
  pond_range_t *ends = segment->ends;
  pool->stats.bookkeeping_bytes -= bookkeeping(pool, ends->arena, ends->size);
  pond_record_drop(&pool->records, ends->next);
  pond_record_drop(&pool->records, ends);
  pond_heap_free(segment);
}

/* How many segments start at or before `address`. */
static size_t count_up_to(const pond_pool_t *pool, uint64_t address) {
  size_t low = 0, high = pool->segment_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (pool->segments[middle]->ends->address <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

void pond_segment_list(pond_pool_t *pool, pond_segment_t *segment, uint64_t address) {
  pond_range_t *ends = segment->ends;
  ends->address = ends->next->address = address;
  size_t at = count_up_to(pool, address), after = pool->segment_count++ - at;
  memmove(&pool->segments[at + 1], &pool->segments[at], after * sizeof(pond_segment_t *));
  pool->segments[at] = segment;
  pool->stats.reserved_bytes += ends->size;
  if (!segment->pages) {
    pool->region_count++;
    pool->smallest_region = pond_min(pool->smallest_region, ends->size);
  }
  pond_idle_put(pool, ends->next);
}

void pond_segment_unlist(pond_pool_t *pool, pond_segment_t *segment) {
  pond_range_t *only = segment->ends->next;
  pond_bins_remove(&pool->owners[only->owner]->bins[only->arena], only);
  pond_range_set_state(only, POND_RANGE_NONE);
  size_t next = count_up_to(pool, only->address), after = pool->segment_count-- - next;
  memmove(&pool->segments[next - 1], &pool->segments[next], after * sizeof(pond_segment_t *));
  pool->stats.reserved_bytes -= only->size;
  pool->region_count -= !segment->pages;
}

pond_status_t pond_segment_reserve(pond_pool_t *pool, unsigned arena, uint64_t size) {
  uint64_t address;
  size = pond_round_up(size, pool->arenas[arena].page_size);
  POND_TRY(reserve(pool, arena, &size, &address));
  pond_segment_t *segment = pond_segment_create(pool, arena, size);
  if (!segment) {
    pond_source_unreserve(pool->source, address, size);
    return POND_OUT_OF_MEMORY;
  }
  pond_segment_list(pool, segment, address);
  return POND_OK;
}

void pond_segments_trim(pond_pool_t *pool) {
  for (size_t i = pool->segment_count; i-- > 0 && pool->segment_count > pool->region_count;) {
    pond_segment_t *segment = pool->segments[i];
    const pond_range_t *only = segment->ends->next;
    if (pond_range_fills_segment(only) && pond_range_state(only) == POND_RANGE_IDLE &&
        only->owner == POND_OWNER_UNMAPPED) {
      pond_segment_unlist(pool, segment);
      pond_source_unreserve(pool->source, only->address, only->size);
      pond_segment_destroy(pool, segment);
    }
  }
  if (pool->segment_count > 0) return;
  pond_segments_clear(pool);
  pond_records_clear(&pool->records);
}

void pond_segments_clear(pond_pool_t *pool) {
  for (size_t i = 0; i < pool->segment_count; i++) {
    const pond_range_t *ends = pool->segments[i]->ends;
    if (pool->segments[i]->pages) pond_source_unreserve(pool->source, ends->address, ends->size);
    pond_heap_free(pool->segments[i]);
  }
  pond_heap_free(pool->segments);
  pool->segments = NULL;
  pool->segment_count = pool->segment_room = 0;
}

static bool holds(const pond_segment_t *segment, uint64_t address) {
  return address - segment->ends->address < segment->ends->size;
}

pond_segment_t *pond_segment_find(const pond_pool_t *pool, uint64_t address) {
  size_t count = count_up_to(pool, address);
  return count && holds(pool->segments[count - 1], address) ? pool->segments[count - 1] : NULL;
}

/* The nearest hint at or before a page that is still true, or the segment's first range. */
static pond_range_t *nearest_hint(const pond_segment_t *segment, size_t page) {
  for (; page > 0; page--) {
    pond_range_t *hint = segment->hints[page];
    if (hint && pond_range_state(hint) != POND_RANGE_NONE && holds(segment, hint->address) &&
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
