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
} pond_survey_t;

pond_survey_t pond_survey(pond_pool_t *pool);

/* Whether a block would fit under `ceiling` once all work had finished. */
bool pond_survey_has_room(const pond_pool_t *pool, const pond_survey_t *survey, uint64_t size,
                          uint64_t ceiling);

/* Blocks until one of the streams that the survey has just found makes some memory ready. Unlocks.
 * POND_FAILED_PRECONDITION if all of them are waiting for the caller. */
pond_status_t pond_survey_wait(pond_pool_t *pool, const pond_survey_t *survey);

#endif
