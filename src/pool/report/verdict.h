#ifndef POND_POOL_REPORT_VERDICT_H
#define POND_POOL_REPORT_VERDICT_H

#include "pool/core/pool.h"
#include "pool/supply/request.h"

/* Says why a request found no room, as this thread's last verdict and last error. */
void pond_report_refusal_may_unlock(pond_pool_t *pool, const pond_request_t *request);

#endif
