#ifndef POND_POOL_FREE_H
#define POND_POOL_FREE_H

#include <millpond/pool.h>

/* Frees all but the first `size` bytes of a block, which `stream` goes on using. Where the rest
 * cannot be parted from it, the block stays as large as it was. Call it unlocked. */
pond_status_t pond_pool_truncate(pond_pool_t *pool, void *ptr, uint64_t size,
                                 pond_stream_t *stream);

#endif
