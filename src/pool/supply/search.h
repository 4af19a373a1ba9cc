/* The search for memory. These are its steps, from what costs nothing to what blocks:
 *
 *   1. an idle range of the stream's own, or one whose work has finished;
 *   2. a placement, completed with new pages within the growth budget, and with moved ones;
 *   3. a placement, completed by trading in pages that do not fit, and by growing past the budget;
 *   4. an idle range that the quick search of step 1 passed over;
 *   5. a placement with other streams' pending memory, which the stream then waits for;
 *   6. waiting on the calling thread, and asking the device's other pools (policy/fallback.c);
 *   7. an idle range in an arena of larger blocks, whose page or region it may then strand;
 *   8. the reclaimers (policy/reclaim.c), after which the search starts again.
 *
 * Steps 1 and 4 try the block's own arena, then those below.
 *
 * A hook's request skips step 5, since no stream can wait for a fence. Over plain regions, a
 * placement is only adjoining idle ranges, and step 3 adds a region.
 *
 * Each function here sets `request->block` if it finds one, and succeeds either way. */
#ifndef POND_POOL_SUPPLY_SEARCH_H
#define POND_POOL_SUPPLY_SEARCH_H

#include "pool/supply/request.h"
#include "pool/supply/supply.h"

/* Step 1. */
pond_status_t pond_search_idle(pond_request_t *request);

/* One *pass*: polls the streams, and then takes steps 1 to 5. */
pond_status_t pond_search_pass_may_unlock(pond_supply_t *supply, pond_request_t *request);

/* Step 7. */
pond_status_t pond_search_any_arena_may_unlock(pond_supply_t *supply, pond_request_t *request);

#endif
