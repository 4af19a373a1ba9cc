#ifndef TESTS_MODEL_STRUCTURE_H
#define TESTS_MODEL_STRUCTURE_H

#include "breach.h"
#include "pool/report/validate.h"

/* Notes a breach if a pool's records disagree. No call on the pool may be under way. */
static inline void structure_check(pond_pool_t *pool) {
  const char *failed = pond_pool_validate(pool);
  EXPECT(RULE_STRUCTURE, !failed, "This does not hold: %s", failed);
}

#endif
