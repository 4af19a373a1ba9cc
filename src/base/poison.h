/* Telling AddressSanitizer and Valgrind which pooled bytes the program may touch. Both are found at
 * run time, so the library need not be built for either. */
#ifndef POND_BASE_POISON_H
#define POND_BASE_POISON_H

#include <stdbool.h>
#include <stdint.h>

/* Whether either is watching this process. Otherwise the rest do nothing. */
bool pond_memory_is_watched(void);

/* Whether either, or another sanitizer, has replaced malloc(). */
bool pond_malloc_is_watched(void);

void pond_memory_poison(uint64_t address, uint64_t size);
void pond_memory_unpoison(uint64_t address, uint64_t size);

/* Has LeakSanitizer look for pointers in a range. Remove exactly what was added. */
void pond_memory_add_roots(uint64_t address, uint64_t size);
void pond_memory_remove_roots(uint64_t address, uint64_t size);

#endif
