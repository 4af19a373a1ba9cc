/* The survey: what the pool would have if all queued work finished, and waiting for that work.
 *
 * It reads every range, so it is for calls that would otherwise block or fail. */
#ifndef POND_POOL_SURVEY_H
#define POND_POOL_SURVEY_H

#include "pool/pool.h"

typedef struct {
  uint64_t pinned;      /* the pages and regions that live blocks touch */
  uint64_t blocked;     /* those, and the ones with a use that cannot be waited for */
  uint64_t busy;        /* those, and the ones with any unfinished use */
  uint64_t pending;     /* idle bytes that unfinished work still uses */
  uint64_t in_graphs;   /* idle bytes that graphs hold, which are not among those */
  uint64_t longest_run; /* of adjoining idle bytes, whoever owns them */
  size_t awaited;       /* how many streams hold up idle memory or retiring addresses */
  bool needs_fence;     /* one of those is fenced */
} pond_survey_t;

pond_survey_t pond_survey(pond_pool_t *pool);

/* Whether a block would fit under `ceiling` once all work had finished. */
bool pond_survey_has_room(const pond_pool_t *pool, const pond_survey_t *survey, uint64_t size,
                          uint64_t ceiling);

/* Blocks until one of the streams that the survey has just found makes some memory ready. Unlocks.
 * POND_FAILED_PRECONDITION if all of them are waiting for the caller, or need a fence that cannot
 * be made within `patience` nanoseconds. */
pond_status_t pond_survey_wait(pond_pool_t *pool, const pond_survey_t *survey, uint64_t patience);

/* pond_fence() on the pool's device. Unlocks. */
pond_status_t pond_pool_fence(pond_pool_t *pool, uint64_t patience);

/* A hooked library's own allocator would wait behind a closed gate. But the gate may be one that
 * the requester means to open afterwards, so a hook gives up after this many nanoseconds. */
#define POND_HOOK_PATIENCE UINT64_C(10000000000)

#endif
