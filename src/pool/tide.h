/* The tide: a thread that gives a host pool's idle pages back once they have not been needed for a
 * while. It runs for as long as the pool holds any memory. */
#ifndef POND_POOL_TIDE_H
#define POND_POOL_TIDE_H

#include "pool/pool.h"

/* Starts the thread, if the pool needs it. Call it wherever the pool may have grown. */
void pond_tide_start(pond_pool_t *pool);

/* In a forked child, which lacks the thread. */
void pond_tide_disinherit(pond_pool_t *pool);

#endif
