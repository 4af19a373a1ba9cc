#include "pool/index/segment.h"

#include <string.h>

#include "base/heap.h"

static uint64_t hint_spacing(const pond_arena_t *arena) {
  return pond_arena_has_pages(arena) ? arena->page_size : 2 * POND_MIB;
}

static size_t hint_count(const pond_arena_t *arena, uint64_t size) {
  return (size - 1) / hint_spacing(arena) + 1;
}

static size_t bookkeeping(const pond_arena_t *arena, uint64_t size) {
  size_t each = sizeof(pond_range_t *) + (pond_arena_has_pages(arena) ? sizeof(pond_page_t) : 0);
  return sizeof(pond_segment_t) + hint_count(arena, size) * each;
}

static bool make_room_for_one(pond_segments_t *segments) {
  if (segments->existing < segments->room) return true;
  size_t room = 4 * (segments->existing + 1);
  pond_segment_t **at = pond_heap_alloc(room * sizeof(pond_segment_t *));
  if (!at) return false;
  for (size_t i = 0; i < segments->count; i++) at[i] = segments->at[i];
  pond_heap_free(segments->at);
  segments->at = at;
  segments->room = room;
  return true;
}

pond_segment_t *pond_segment_create(pond_segments_t *segments, pond_records_t *records,
                                    pond_arena_t *arena, uint64_t size) {
  if (!pond_records_reserve(records, 2) || !make_room_for_one(segments)) return NULL;
  pond_segment_t *segment = pond_heap_alloc(bookkeeping(arena, size));
  if (!segment) return NULL;
  pond_range_t *ends = pond_record_take(records), *only = pond_record_take(records);
  *ends = (pond_range_t){.size = size, .prev = only, .next = only, .arena = arena->number};
  *only = (pond_range_t){.size = size, .prev = ends, .next = ends, .arena = arena->number};
  segment->ends = ends;
  segment->arena = arena;
  segment->page_size = hint_spacing(arena);
  if (pond_arena_has_pages(arena)) {
    only->residency = POND_ABSENT;
    segment->pages = (pond_page_t *)&segment->hints[hint_count(arena, size)];
  }
  segments->existing++;
  segments->bytes += bookkeeping(arena, size);
  return segment;
}

void pond_segment_destroy(pond_segments_t *segments, pond_records_t *records,
                          pond_segment_t *segment) {
  pond_range_t *ends = segment->ends;
  POND_ASSERT(pond_range_fills_segment(ends->next) && segments->existing > segments->count);
  segments->existing--;
  segments->bytes -= bookkeeping(segment->arena, ends->size);
  pond_record_drop(records, ends->next);
  pond_record_drop(records, ends);
  pond_heap_free(segment);
}

/* How many listed segments start at or before `address`. */
static size_t count_up_to(const pond_segments_t *segments, uint64_t address) {
  size_t low = 0, high = segments->count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (segments->at[middle]->ends->address <= address) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return low;
}

void pond_segment_list(pond_segments_t *segments, pond_segment_t *segment, uint64_t address) {
  POND_ASSERT(segments->count < segments->room && !pond_segment_find(segments, address));
  segment->ends->address = segment->ends->next->address = address;
  size_t place = count_up_to(segments, address), after = segments->count++ - place;
  memmove(&segments->at[place + 1], &segments->at[place], after * sizeof(pond_segment_t *));
  segments->at[place] = segment;
}

void pond_segment_unlist(pond_segments_t *segments, pond_segment_t *segment) {
  size_t next = count_up_to(segments, segment->ends->address), after = segments->count-- - next;
  POND_ASSERT(next > 0 && segments->at[next - 1] == segment);
  memmove(&segments->at[next - 1], &segments->at[next], after * sizeof(pond_segment_t *));
}

void pond_segments_clear(pond_segments_t *segments) {
  for (size_t i = 0; i < segments->count; i++) pond_heap_free(segments->at[i]);
  pond_heap_free(segments->at);
  *segments = (pond_segments_t){0};
}

static bool holds(const pond_segment_t *segment, uint64_t address) {
  return address - segment->ends->address < segment->ends->size;
}

pond_segment_t *pond_segment_find(const pond_segments_t *segments, uint64_t address) {
  size_t count = count_up_to(segments, address);
  return count && holds(segments->at[count - 1], address) ? segments->at[count - 1] : NULL;
}

/* The nearest hint at or before a page that is still true, or the segment's first range. */
static pond_range_t *nearest_hint(const pond_segment_t *segment, size_t page) {
  for (; page > 0; page--) {
    pond_range_t *hint = segment->hints[page];
    if (hint && hint->state != POND_RANGE_NONE && holds(segment, hint->address) &&
        pond_segment_page_index(segment, hint->address) == page) {
      return hint;
    }
  }
  return segment->ends->next;
}

pond_range_t *pond_range_find(const pond_segments_t *segments, uint64_t address) {
  pond_segment_t *segment = pond_segment_find(segments, address);
  if (!segment) return NULL;
  pond_range_t *range = nearest_hint(segment, pond_segment_page_index(segment, address));
  while (range->address > address) range = range->prev;
  for (;; range = range->next) {
    segment->hints[pond_segment_page_index(segment, range->address)] = range;
    if (address < pond_range_end(range)) return range;
  }
}
