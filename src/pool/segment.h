/* Segments: stretches of addresses, each of one arena. One is a reservation that pages are mapped
 * into, of which most arenas never need a second, or a plain region. */
#ifndef POND_POOL_SEGMENT_H
#define POND_POOL_SEGMENT_H

#include "pool/pool.h"

struct pond_segment_t {
  pond_range_t *ends; /* the record that closes the ring; it has the segment's address and size */
  uint64_t page_size; /* a region has no pages, and this only spaces its hints */
  /* By page; meaningful where mapped, and the claimer's where claimed. NULL for a region. */
  pond_page_t *pages;
  pond_region_t region;
  /* By page: a range that once started in it. Only lookups write or check these, so that splitting
   * and merging pay nothing for the rare pointer into the middle of a block. */
  pond_range_t *hints[];
};

/* Adds a reservation that is one hole of at least `size` bytes. */
pond_status_t pond_segment_reserve(pond_pool_t *pool, unsigned arena, uint64_t size);

/* Returns a segment that is one range, in no bin and at no address yet, or NULL. There is then room
 * to list it, for this thread until it is no longer busy. */
pond_segment_t *pond_segment_create(pond_pool_t *pool, unsigned arena, uint64_t size);
void pond_segment_destroy(pond_pool_t *pool, pond_segment_t *segment);

/* Makes such a segment the pool's, with its range idle; and the reverse. */
void pond_segment_list(pond_pool_t *pool, pond_segment_t *segment, uint64_t address);
void pond_segment_unlist(pond_pool_t *pool, pond_segment_t *segment);

/* Gives back the reservations that are nothing but a hole, and with the last segment the records.
 */
void pond_segments_trim(pond_pool_t *pool);

/* Gives back all reservations, whatever is in them, and forgets all regions. */
void pond_segments_clear(pond_pool_t *pool);

/* Each gives NULL for an address that is not the pool's. */
pond_segment_t *pond_segment_find(const pond_pool_t *pool, uint64_t address);
pond_range_t *pond_range_find(const pond_pool_t *pool, uint64_t address);

static inline bool pond_range_fills_segment(const pond_range_t *range) {
  return range->prev == range->next;
}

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

/* Tell the visitors of each of those pages. Call them unlocked. */
static inline void pond_claim_announce(pond_pool_t *pool, const pond_range_t *range) {
  pond_source_announce(pool->source, range->address, range->size, range->segment->page_size);
}

static inline void pond_claim_withdraw(pond_pool_t *pool, const pond_range_t *range) {
  pond_source_withdraw(pool->source, range->address, range->size, range->segment->page_size);
}

#endif
