#ifndef POND_POOL_POLICY_FALLBACK_H
#define POND_POOL_POLICY_FALLBACK_H

#include "pool/core/pool.h"
#include "pool/supply/request.h"

/* A hooked library's own allocator would wait behind a closed gate. But the gate may be one that
 * the requester means to open afterwards, so a hook gives up after this many nanoseconds. */
#define POND_HOOK_GATE_TIMEOUT UINT64_C(10000000000)

/* Takes steps 1 to 7 of supply/search.h, and sets `request->block`. If there is no room it sets
 * `request->found_no_room`, and gives POND_OUT_OF_MEMORY with no message. */
pond_status_t pond_find_memory_may_unlock(pond_pool_t *pool, pond_request_t *request);

#endif
