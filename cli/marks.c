#include "marks.h"

#include <string.h>

enum { MARK_BYTES = sizeof(uint64_t) };

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t x) {
  x = (x ^ (x >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
  x = (x ^ (x >> 27)) * UINT64_C(0x94d049bb133111eb);
  return x ^ (x >> 31);
}

static uint64_t mark_value(uint64_t id, size_t offset) {
  return mix(mix(id) + offset) | UINT64_C(0x0101010101010101);
}

static size_t mark_length(size_t size, size_t offset) {
  return size - offset < MARK_BYTES ? size - offset : MARK_BYTES;
}

/* The offset of the mark after the one at `offset`, or `size` if that was the last. Marks start at
 * multiples of their length, so that none overlaps another. */
static size_t next_mark(const void *block, size_t size, size_t offset) {
  size_t last = (size - 1) / MARK_BYTES * MARK_BYTES;
  if (offset == last) return size;
  size_t next_page = offset + MARKS_PAGE_BYTES - ((uintptr_t)block + offset) % MARKS_PAGE_BYTES;
  return next_page < last ? next_page : last;
}

void marks_write(void *block, size_t size, uint64_t id) {
  for (size_t offset = 0; offset < size; offset = next_mark(block, size, offset)) {
    uint64_t mark = mark_value(id, offset);
    memcpy((char *)block + offset, &mark, mark_length(size, offset));
  }
}

bool marks_verify(const void *block, size_t size, uint64_t id, size_t *out_offset) {
  for (size_t offset = 0; offset < size; offset = next_mark(block, size, offset)) {
    uint64_t mark = mark_value(id, offset);
    if (memcmp((const char *)block + offset, &mark, mark_length(size, offset)) != 0) {
      *out_offset = offset;
      return false;
    }
  }
  return true;
}

size_t marks_count_pages(const void *block, size_t size) {
  return ((uintptr_t)block % MARKS_PAGE_BYTES + size - 1) / MARKS_PAGE_BYTES + 1;
}
