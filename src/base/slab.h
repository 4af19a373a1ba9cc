/* The allocator behind base/heap.h. It takes its memory from the kernel and never calls malloc(),
 * so it can run beneath malloc(). Its lock is the innermost of all. */
#ifndef POND_BASE_SLAB_H
#define POND_BASE_SLAB_H

#include <stddef.h>

/* Returns zeroed memory that is aligned to 16 bytes, or NULL. A large block's pages are not
 * touched.
 */
void *pond_slab_alloc(size_t size);
/* Any thread may free a block. It must not be NULL. */
void pond_slab_free(void *block);

#endif
