/* What the kernel says of a pool's memory on the host. */
#ifndef POND_TESTS_POOL_KERNEL_H
#define POND_TESTS_POOL_KERNEL_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/testing.h"

/* Of the mappings that overlap some bytes. */
typedef struct {
  size_t count;
  size_t resident_bytes, huge_bytes;
  char flags[4096]; /* those of each in turn, as in /proc/self/smaps */
} mappings_t;

static inline mappings_t mappings_of(const void *bytes, size_t size) {
  mappings_t found = {0};
  FILE *file = fopen("/proc/self/smaps", "re");
  assert_non_null(file);
  bool overlaps = false;
  for (char line[512], *rest; fgets(line, sizeof line, file);) {
    uintptr_t from = strtoull(line, &rest, 16);
    if (*rest == '-') {
      overlaps = overlap((void *)from, strtoull(rest + 1, NULL, 16) - from, bytes, size);
      if (overlaps) found.count++;
    }
    if (!overlaps) continue;
    if (!strncmp(line, "Rss:", 4)) found.resident_bytes += strtoull(line + 4, NULL, 10) * KIB;
    if (!strncmp(line, "AnonHugePages:", 14))
      found.huge_bytes += strtoull(line + 14, NULL, 10) * KIB;
    size_t used = strlen(found.flags);
    if (!strncmp(line, "VmFlags:", 8))
      snprintf(found.flags + used, sizeof found.flags - used, "%s", line + 8);
  }
  fclose(file);
  return found;
}

static inline mappings_t mappings_of_all(char *const *blocks, size_t count, size_t size) {
  char *lowest = blocks[0], *highest = blocks[0];
  for (size_t i = 1; i < count; i++) {
    if (blocks[i] < lowest) lowest = blocks[i];
    if (blocks[i] > highest) highest = blocks[i];
  }
  return mappings_of(lowest, (size_t)(highest - lowest) + size);
}

static inline size_t small_page(void) { return (size_t)sysconf(_SC_PAGESIZE); }

static inline char *new_block_with(pond_pool_t *pool, size_t size, uint64_t flags) {
  const pond_alloc_options_t options = {sizeof options, .flags = flags};
  void *block;
  assert_ok(pond_pool_alloc_with(pool, size, NULL, &options, &block));
  return block;
}

static inline void free_all(pond_pool_t *pool, char *const *blocks, size_t count) {
  for (size_t i = 0; i < count; i++) assert_ok(pond_pool_free(pool, blocks[i], NULL));
}

#endif
