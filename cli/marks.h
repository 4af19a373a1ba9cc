/* Marks that show whether a block has kept its memory to itself.
 *
 * A block gets a mark of up to eight bytes at its start, at the start of each further page that it
 * touches, and at its end. A mark depends on the block's id and its own offset and has no zero
 * byte, so a page that was shared, misplaced or replaced by a fresh one no longer matches.
 * `block` must be aligned to eight bytes, and `size` above 0.
 */
#ifndef MILLPOND_CLI_MARKS_H
#define MILLPOND_CLI_MARKS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { MARKS_PAGE_BYTES = 4096 };

void marks_write(void *block, size_t size, uint64_t id);

/* Returns whether all marks are intact, and if not, the offset of the first that is not. */
bool marks_verify(const void *block, size_t size, uint64_t id, size_t *out_offset);

/* How many pages the block touches. */
size_t marks_count_pages(const void *block, size_t size);

#endif
