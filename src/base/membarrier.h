/* A memory barrier that one thread runs on behalf of all the others.
 *
 * Where two threads each store a flag and then load the other's, both need a barrier in between.
 * If one side is rare, it can make this call, and the other side need only keep the compiler from
 * reordering. */
#ifndef POND_BASE_MEMBARRIER_H
#define POND_BASE_MEMBARRIER_H

#include <stdbool.h>

/* Asks the kernel for it, once. That may take some milliseconds, so hold no lock. */
void pond_membarrier_prepare(void);

/* Whether the kernel has granted it, and has not refused it since. */
bool pond_membarrier_works(void);

/* It takes a few microseconds. Call it only if pond_membarrier_works() has ever been true. */
void pond_membarrier(void);

#endif
