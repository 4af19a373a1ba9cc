#ifndef POND_POOL_REPORT_VALIDATE_H
#define POND_POOL_REPORT_VALIDATE_H

#include <millpond/pool.h>

/* Checks all of a pool's records against each other. Returns NULL if they agree, and otherwise the
 * first condition that does not hold. Call it unlocked, while no call on the pool is under way. */
const char *pond_pool_validate(pond_pool_t *pool);

#endif
