#include "ranges.h"

#include <search.h>
#include <stdlib.h>

static bool is_below(const range_t *a, const range_t *b) {
  return a->address < b->address && b->address - a->address >= a->size;
}

/* Ranges that overlap are equal. */
static int compare(const void *a, const void *b) { return is_below(b, a) - is_below(a, b); }

void ranges_deinit(ranges_t *ranges) {
  tdestroy(ranges->tree, free);
  ranges->tree = NULL;
}

const range_t *ranges_find(const ranges_t *ranges, uint64_t address, uint64_t size) {
  range_t **found = tfind(&(range_t){address, size, 0}, &ranges->tree, compare);
  return found ? *found : NULL;
}

bool ranges_add(ranges_t *ranges, range_t range) {
  range_t *copy = malloc(sizeof *copy);
  if (!copy) return false;
  *copy = range;
  range_t **added = tsearch(copy, &ranges->tree, compare);
  if (!added || *added != copy) free(copy);
  return added != NULL;
}

void ranges_remove(ranges_t *ranges, const range_t *range) {
  tdelete(range, &ranges->tree, compare);
  free((range_t *)range);
}
