#ifndef POND_POOL_SERVE_H
#define POND_POOL_SERVE_H

#include "pool/supply/request.h"

/* The slow path of every allocation. Of `wanted`, only what the caller asks for is set. Call it
 * unlocked. */
pond_status_t pond_pool_serve(pond_pool_t *pool, const pond_request_t *wanted, void **out_ptr);

#endif
