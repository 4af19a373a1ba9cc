/* Arithmetic on sizes and addresses, and sizes as text. */
#ifndef POND_BASE_BYTES_H
#define POND_BASE_BYTES_H

#include <stdint.h>

#define POND_MIB (UINT64_C(1) << 20)
#define POND_GIB (UINT64_C(1) << 30)

static inline uint64_t pond_min(uint64_t a, uint64_t b) { return a < b ? a : b; }
static inline uint64_t pond_max(uint64_t a, uint64_t b) { return a > b ? a : b; }

/* As qsort() wants. */
static inline int pond_compare(uint64_t a, uint64_t b) { return a < b ? -1 : a > b ? 1 : 0; }

/* a - b, or 0 where that would be negative. */
static inline uint64_t pond_excess(uint64_t a, uint64_t b) { return a > b ? a - b : 0; }

/* `unit` is a power of two. Callers bound what they round up, so that it cannot wrap. */
static inline uint64_t pond_round_down(uint64_t n, uint64_t unit) { return n & ~(unit - 1); }
static inline uint64_t pond_round_up(uint64_t n, uint64_t unit) {
  return pond_round_down(n + unit - 1, unit);
}

/* Of a number that is not 0. */
static inline unsigned pond_highest_bit(uint64_t n) { return 63U ^ (unsigned)__builtin_clzll(n); }
static inline unsigned pond_lowest_bit(uint64_t n) { return (unsigned)__builtin_ctzll(n); }

/* Returned by value, so that `pond_bytes(n).text` can be an argument of a message. */
typedef struct {
  char text[24];
} pond_bytes_text_t;

/* "640 bytes", "1.50 GiB". */
pond_bytes_text_t pond_bytes(uint64_t n);

#endif
