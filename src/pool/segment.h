/* Segments: reservations of addresses, each of one arena. Most arenas never need a second. */
#ifndef POND_POOL_SEGMENT_H
#define POND_POOL_SEGMENT_H

#include "pool/pool.h"

struct pond_segment_t {
  pond_range_t *ends; /* the record that closes the ring; it has the segment's address and size */
  uint64_t page_size;
  pond_page_t *pages; /* by page; meaningful where mapped, and the claimer's where claimed */
  /* By page: a range that once started in it. Only lookups write or check these, so that splitting
   * and merging pay nothing for the rare pointer into the middle of a block. */
  pond_range_t **hints;
  pond_segment_t *next;
};

/* Adds a segment that is one hole of at least `size` bytes. */
pond_status_t pond_segment_add(pond_pool_t *pool, unsigned arena, uint64_t size);

/* Gives back the segments that are nothing but a hole, and with the last of them the records. */
void pond_segments_trim(pond_pool_t *pool);

/* Gives back all segments, whatever is in them. */
void pond_segments_clear(pond_pool_t *pool);

/* Each gives NULL for an address that is not the pool's. */
pond_segment_t *pond_segment_find(const pond_pool_t *pool, uint64_t address);
pond_range_t *pond_range_find(const pond_pool_t *pool, uint64_t address);

static inline size_t pond_segment_page_index(const pond_segment_t *segment, uint64_t address) {
  return (address - segment->ends->address) >> pond_lowest_bit(segment->page_size);
}

/* The pages behind a claimed range of whole pages. */
static inline pond_page_t *pond_claim_pages(const pond_range_t *range) {
  return &range->segment->pages[pond_segment_page_index(range->segment, range->address)];
}

static inline size_t pond_claim_page_count(const pond_range_t *range) {
  return range->size >> pond_lowest_bit(range->segment->page_size);
}

#endif
