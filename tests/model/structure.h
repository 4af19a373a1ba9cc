/* Checks a pool's records against each other. This alone, of the random tests, looks inside. */
#ifndef TESTS_RANDOM_STRUCTURE_H
#define TESTS_RANDOM_STRUCTURE_H

#include <millpond/pool.h>

/* Notes a breach of RULE_STRUCTURE if it finds one. No call on the pool may be under way. */
void structure_check(pond_pool_t *pool);

#endif
