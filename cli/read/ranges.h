/* Ranges of addresses that do not overlap, each with a number. A zeroed set is empty. */
#ifndef MILLPOND_CLI_RANGES_H
#define MILLPOND_CLI_RANGES_H

#include <stdbool.h>
#include <stdint.h>

typedef struct range_t {
  uint64_t address, size; /* a size of 0 counts as 1 */
  uint64_t number;
} range_t;

typedef struct ranges_t {
  void *tree;
} ranges_t;

void ranges_deinit(ranges_t *ranges);

/* Any one that overlaps those bytes, or NULL. */
const range_t *ranges_find(const ranges_t *ranges, uint64_t address, uint64_t size);

/* It is left out if it overlaps another. Returns false if the heap is full. */
bool ranges_add(ranges_t *ranges, range_t range);

/* Takes what ranges_find() gave. */
void ranges_remove(ranges_t *ranges, const range_t *range);

#endif
