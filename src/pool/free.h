/* Ending blocks, for the other files of the pool. */
#ifndef POND_POOL_FREE_H
#define POND_POOL_FREE_H

#include "pool/pool.h"

/* Ends the block at `link` of the table, which is not leased, once its uses and its own stream's
 * work so far have. It names no stream, and fails only for want of heap. Unlocks. */
pond_status_t pond_block_end(pond_pool_t *pool, pond_range_t **link);

/* Ends a live block after all the work now queued on its device. If the heap has no room for that,
 * pond_abandoned_end() does it later. Unlocks. */
void pond_block_abandon(pond_pool_t *pool, pond_range_t *block);
void pond_abandoned_end(pond_pool_t *pool);

/* Frees all but the first `size` bytes of a block, which `stream` goes on using. Where the rest
 * cannot be parted from it, the block stays as large as it was. Call it unlocked. */
pond_status_t pond_block_truncate(pond_pool_t *pool, void *ptr, uint64_t size,
                                  pond_stream_t *stream);

#endif
