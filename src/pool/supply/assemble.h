#ifndef POND_POOL_SUPPLY_ASSEMBLE_H
#define POND_POOL_SUPPLY_ASSEMBLE_H

#include "pool/supply/placement.h"
#include "pool/supply/supply.h"

/* Gives a placement the pages that it lacks, and sets `request->block`. If it finds
 * too few, it succeeds without setting it. */
pond_status_t pond_assemble_may_unlock(pond_supply_t *supply, pond_request_t *request,
                                       pond_placement_t placement);

#endif
