/* Ranges: the pool's one kind of record, and the slabs that records come from.
 *
 * Every reserved address is in exactly one range, and a segment's ranges form a ring in address
 * order. A record is one cache line of host memory and never moves, so a stale pointer to one can
 * still be read and checked. */
#ifndef POND_POOL_RANGE_H
#define POND_POOL_RANGE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

#include "base/bytes.h"
#include "base/compiler.h"

typedef enum {
  POND_RANGE_NONE,    /* not a range: a spare record, a use, or the two ends of a segment */
  POND_RANGE_LIVE,    /* a block, in the pool's table */
  POND_RANGE_IDLE,    /* in its owner's bins */
  POND_RANGE_CLAIMED, /* in one thread's hands, or on the list of retiring addresses */
} pond_range_state_t;

/* A use is a stream's work on a range, up to a position. It takes a record of the same type, of
 * which it needs only `owner`, `position` and `link`. */
typedef struct pond_range_t pond_range_t, pond_use_t;

/* As the position of a live block's use: up to wherever the stream is at the free. */
#define POND_UNTIL_FREE UINT64_MAX

struct pond_range_t {
  _Alignas(64) uint64_t address;
  uint64_t size;
  pond_range_t *prev, *next;
  /* The next in whichever list the state puts it: a bin, a bucket of the table, and so on. */
  pond_range_t *link;
  union {
    pond_range_t *bin_prev;         /* idle */
    struct pond_segment_t *segment; /* claimed */
    struct {                        /* live */
      uint16_t padding;             /* `size` less what was asked for */
      uint8_t library;
      bool leased; /* to the threads' caches, which then know its size and tags; see lease.h */
      uint32_t tag;
    };
  };
  union {
    uint64_t position; /* the owner's work on it ends here */
    pond_use_t *uses;  /* live, or owned by POND_OWNER_SEVERAL */
  };
  /* An index into the pool's owners. For a block, the long-lived stream that allocated it. */
  uint32_t owner;
  _Atomic uint8_t state;
  uint8_t arena;
  bool zeroed; /* idle, and untouched since its pages were created */
  union {
    bool announced;    /* retiring, and the visitors have yet to be told */
    bool is_abandoned; /* live, but only until the host's heap has room to free it */
  };
};

_Static_assert(sizeof(pond_range_t) == 64, "a record is one cache line");

static inline pond_range_state_t pond_range_state(const pond_range_t *range) {
  return atomic_load_explicit(&range->state, memory_order_relaxed);
}

static inline void pond_range_set_state(pond_range_t *range, pond_range_state_t state) {
  atomic_store_explicit(&range->state, (uint8_t)state, memory_order_relaxed);
}

static inline uint64_t pond_range_end(const pond_range_t *range) {
  return range->address + range->size;
}

/* The bytes of the pages that lie wholly between two addresses. */
static inline uint64_t pond_whole_pages(uint64_t from, uint64_t to, uint64_t page_size) {
  return pond_excess(pond_round_down(to, page_size), pond_round_up(from, page_size));
}

static inline bool pond_range_has_page(const pond_range_t *range, uint64_t page_size) {
  return pond_round_up(range->address, page_size) + page_size <= pond_range_end(range);
}

typedef struct {
  pond_range_t *spare;
  pond_range_t *slabs; /* the first record of each holds its `size` and `link` */
  size_t bytes;
} pond_records_t;

/* Makes sure that `count` records can be taken, so that what follows cannot fail halfway. */
bool pond_records_reserve(pond_records_t *records, size_t count);

/* Frees every record at once. */
void pond_records_clear(pond_records_t *records);

POND_INLINE pond_range_t *pond_record_take(pond_records_t *records) {
  pond_range_t *record = records->spare;
  records->spare = record->link;
  return record;
}

POND_INLINE void pond_record_drop(pond_records_t *records, pond_range_t *record) {
  pond_range_set_state(record, POND_RANGE_NONE);
  record->link = records->spare;
  records->spare = record;
}

#endif
