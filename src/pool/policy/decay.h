/* Decay: a host pool's idle pages go back once they have not been needed for a while.
 *
 * A thread sees to that for as long as the pool holds any memory. Where none can be started, the
 * program's own calls do. */
#ifndef POND_POOL_POLICY_DECAY_H
#define POND_POOL_POLICY_DECAY_H

#include "pool/core/pool.h"

/* Starts the thread if the pool needs it, or does what is due in its place. Call it, entered,
 * wherever the pool may have come by idle memory. */
void pond_decay_tend_may_unlock(pond_pool_t *pool);

/* Takes note of the recent peak of live bytes, and starts that again from the present. */
void pond_decay_take_recent_peak(pond_pool_t *pool);

/* Ends the thread before a fork, so that a program with one thread of its own forks with one. All
 * idle pages go back, as nothing would see to them on either side. The next free starts it again.
 */
void pond_decay_stop_may_unlock(pond_pool_t *pool);

/* A forked child lacks the thread, if the parent still had it. */
void pond_decay_after_fork_child(pond_pool_t *pool);

#endif
