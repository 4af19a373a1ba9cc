/* Ending blocks: making a freed block's memory idle, until all the work on it has finished. */
#ifndef POND_POOL_END_H
#define POND_POOL_END_H

#include "pool/core/pool.h"

/* Ends a live block, once its uses and its own stream's work so far have. It
 * names no stream to the driver, and fails only for want of heap. `freer` is for the observer. */
pond_status_t pond_block_end_may_unlock(pond_pool_t *pool, pond_range_t *block,
                                        const pond_timeline_t *freer);

/* Ends all but the first `requested` bytes of a block in the same way. Where the rest cannot be
 * parted from it, the block stays as large as it was. */
void pond_block_end_tail_may_unlock(pond_pool_t *pool, pond_range_t *block, uint64_t requested,
                                    const pond_timeline_t *freer);

/* Ends a hook's block after all the work now queued on its device. If the heap has no room for
 * that, the free is *put off* until the second of these is called. */
void pond_block_end_after_all_may_unlock(pond_pool_t *pool, pond_range_t *block);
void pond_end_put_off_may_unlock(pond_pool_t *pool);

#endif
