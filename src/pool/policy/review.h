/* Reviews: what a free does about the host's idle memory, each time that live bytes have fallen by
 * a step. Under a limit on the process's addresses, or above a trim threshold, the memory goes back
 * at once. The rest is left to decay.
 *
 * A loop that frees and allocates less than a step is never reviewed, and so makes no system call.
 */
#ifndef POND_POOL_POLICY_REVIEW_H
#define POND_POOL_POLICY_REVIEW_H

#include "pool/core/pool.h"

void pond_review_init(pond_pool_t *pool);

/* Has a pool of the host's give idle memory back at once if it has more than `bytes` of it. Call it
 * unlocked. */
void pond_pool_set_trim_threshold(pond_pool_t *pool, uint64_t bytes);

#endif
