/* Which seeds a test runs. In the environment, MILLPOND_SEED=N repeats one seed, and
 * MILLPOND_SEEDS=COUNT runs that many, from MILLPOND_SEED if it is set. */
#ifndef TESTS_RANDOM_SEEDS_H
#define TESTS_RANDOM_SEEDS_H

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

typedef struct {
  uint64_t first, end;
  bool plenty; /* enough of them that every rare event is to be expected */
} seeds_t;

static inline seeds_t seeds_choose(uint64_t usual_count) {
  const char *first_text = getenv("MILLPOND_SEED"), *count_text = getenv("MILLPOND_SEEDS");
  uint64_t first = first_text ? strtoull(first_text, NULL, 0) : 1;
  uint64_t count = first_text ? 1 : usual_count;
  if (count_text) count = strtoull(count_text, NULL, 0);
  return (seeds_t){first, first + count, count >= usual_count};
}

#endif
