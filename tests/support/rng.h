/* Random choices that a seed reproduces on every platform. The generator is SplitMix64. */
#ifndef TESTS_RANDOM_RNG_H
#define TESTS_RANDOM_RNG_H

#include <stdbool.h>
#include <stdint.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct {
  uint64_t state;
} rng_t;

static inline uint64_t rng_next(rng_t *rng) {
  uint64_t bits = rng->state += UINT64_C(0x9e3779b97f4a7c15);
  bits = (bits ^ (bits >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
  bits = (bits ^ (bits >> 27)) * UINT64_C(0x94d049bb133111eb);
  return bits ^ (bits >> 31);
}

static inline uint64_t rng_below(rng_t *rng, uint64_t bound) {
  return bound ? rng_next(rng) % bound : 0;
}

static inline uint64_t rng_between(rng_t *rng, uint64_t least, uint64_t most) {
  return least + rng_below(rng, most - least + 1);
}

static inline bool rng_percent(rng_t *rng, unsigned percent) {
  return rng_below(rng, 100) < percent;
}

#endif
