/* Decay: a thread gives a host pool's idle pages back once they have not been needed for a while.
 * It runs for as long as the pool holds any memory. */
#ifndef POND_POOL_POLICY_DECAY_H
#define POND_POOL_POLICY_DECAY_H

#include "pool/core/pool.h"

/* Starts the thread, if the pool needs it. Call it, entered, wherever the pool may have grown. */
void pond_decay_start_may_unlock(pond_pool_t *pool);

/* A forked child lacks the thread, so its first request takes the slow path and starts another. */
void pond_decay_after_fork_child(pond_pool_t *pool);

#endif
