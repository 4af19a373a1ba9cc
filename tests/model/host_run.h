/* One random program on `host`: threads pass blocks between them and between streams, in a pool
 * that is too small for them all. The seed fixes each thread's choices, but not how they
 * interleave. */
#ifndef TESTS_RANDOM_HOST_RUN_H
#define TESTS_RANDOM_HOST_RUN_H

#include <millpond/pool.h>

/* Adds the pool's running totals to `totals`, and stops at the first breach. */
void host_run(uint64_t seed, pond_pool_stats_t *totals);

#endif
