/* The search for memory, from what costs nothing to what blocks:
 *
 *   1. an idle range of the stream's own, then one whose work has finished;
 *   2. a site, completed with new and moved pages;
 *   3. the same in the arenas of smaller blocks, whose smaller pages may just fit;
 *   4. the same with other streams' pending memory, which the stream then waits for;
 *   5. waiting on this thread, where a page must be out of use before it can serve.
 *
 * Failure is declared only after a pass in which the lock was held throughout. */
#include <stdio.h>

#include "base/status.h"
#include "pool/idle.h"
#include "pool/owner.h"
#include "pool/pages.h"
#include "pool/request.h"
#include "pool/segment.h"
#include "pool/survey.h"

static pond_status_t take_idle(pond_pool_t *pool, pond_request_t *request, unsigned arena,
                               size_t patience) {
  uint64_t span = pond_request_span(pool, request);
  pond_range_t *range = pond_bins_find(&request->owner->bins[arena], span, patience);
  if (!range) range = pond_bins_find(&pool->owners[POND_OWNER_NOBODY]->bins[arena], span, patience);
  if (!range) return POND_OK;

  uint64_t address = pond_round_up(range->address, request->alignment);
  request->block = pond_claim(pool, range, address, address + request->size);
  if (!request->block) return POND_OUT_OF_MEMORY;
  if (request->block->zeroed) request->zero_to = UINT64_MAX;
  return POND_OK;
}

static pond_status_t build(pond_pool_t *pool, pond_request_t *request, unsigned arena) {
  pond_site_t site = pond_site_choose(pool, request, arena);
  if (!site.first && !request->no_addresses) {
    uint64_t slack = pond_excess(request->alignment, pool->arenas[arena].page_size);
    pond_status_t status = pond_segment_add(pool, arena, request->size + slack);
    request->no_addresses = status == POND_OUT_OF_MEMORY;
    if (request->no_addresses) return POND_OK;
    POND_TRY(status);
    site = pond_site_choose(pool, request, arena);
  }
  return site.first ? pond_assemble(pool, request, site) : POND_OK;
}

static bool is_over(const pond_request_t *request) { return request->block || request->stale; }

/* Steps 1 to 3. Before the request is made to wait or to fail, any idle range at all will do. */
static pond_status_t try_arenas(pond_pool_t *pool, pond_request_t *request) {
  for (unsigned arena = pond_arena_for(pool, request->size) + 1; arena-- > 0;) {
    POND_TRY(take_idle(pool, request, arena, POND_BIN_SEARCH));
    if (!is_over(request)) POND_TRY(build(pool, request, arena));
    if (is_over(request)) return POND_OK;
    if (arena == POND_ARENA_MEDIUM) break; /* the small arena's pages are the same */
  }
  for (unsigned arena = 0; arena < POND_ARENA_COUNT && !request->block; arena++) {
    POND_TRY(take_idle(pool, request, arena, SIZE_MAX));
  }
  return POND_OK;
}

/* Steps 1 to 4. */
static pond_status_t try_without_blocking(pond_pool_t *pool, pond_request_t *request) {
  POND_TRY(pond_owners_poll(pool, pool->exact ? NULL : request->owner));
  POND_TRY(pond_retired_unmap(pool));
  request->ceiling = pond_min(request->ceiling, pond_pool_ceiling(pool));
  if (request->requested > pond_excess(pond_pool_ceiling(pool), pool->stats.live_bytes)) {
    return POND_OK;
  }
  request->may_order = false;
  POND_TRY(try_arenas(pool, request));
  if (is_over(request) || request->never_wait || !pool->exact) return POND_OK;
  /* A stream that is the calling thread does its waiting in step 5. */
  request->may_order = request->owner->index != POND_OWNER_NOBODY;
  return request->may_order ? try_arenas(pool, request) : POND_OK;
}

static bool waiting_can_help(const pond_pool_t *pool, const pond_request_t *request,
                             const pond_survey_t *survey) {
  for (unsigned arena = 0; arena < POND_ARENA_COUNT; arena++) {
    if (survey->longest_run[arena] >= request->size) return true;
  }
  uint64_t pages = pond_round_up(request->size, pool->source.traits->page_size);
  return pages <= pond_excess(request->ceiling, survey->pinned);
}

static pond_status_t explain(const pond_pool_t *pool, const pond_request_t *request,
                             const pond_survey_t *survey) {
  const pond_pool_stats_t *stats = &pool->stats;
  uint64_t ceiling = pond_pool_ceiling(pool);
  char cause[96], pending[128] = "";
  if (request->ceiling < ceiling) {
    snprintf(cause, sizeof cause, "the device has no more free memory");
  } else if (request->no_addresses && waiting_can_help(pool, request, survey)) {
    snprintf(cause, sizeof cause, "no more addresses could be reserved");
  } else {
    snprintf(cause, sizeof cause, "the %s is %s",
             ceiling == stats->limit_bytes ? "pool's limit" : "device's capacity",
             pond_bytes(ceiling).text);
  }
  if (survey->pending && waiting_can_help(pool, request, survey)) {
    snprintf(pending, sizeof pending, " Another %s is freed but still in use, by work that %s.",
             pond_bytes(survey->pending).text,
             request->never_wait ? "the request may not wait for" : "cannot be waited for");
  }
  return POND_FAIL(POND_OUT_OF_MEMORY,
                   "Out of memory on %s: cannot allocate %s, as %s. Live blocks hold %s, on %s of "
                   "pages.%s",
                   pool->source.traits->name, pond_bytes(request->requested).text, cause,
                   pond_bytes(stats->live_bytes).text, pond_bytes(survey->pinned).text, pending);
}

pond_status_t pond_search(pond_pool_t *pool, pond_request_t *request) {
  POND_TRY(take_idle(pool, request, pond_arena_for(pool, request->size), POND_BIN_SEARCH));
  request->ceiling = UINT64_MAX;
  for (bool can_wait = !request->never_wait; !request->block;) {
    request->stale = false;
    POND_TRY(try_without_blocking(pool, request));
    if (is_over(request)) continue;
    if (pool->busy_threads) {
      pond_cond_wait(&pool->settled, &pool->lock);
      continue;
    }
    pond_survey_t survey = pond_survey(pool);
    if (!can_wait || !survey.awaited || !waiting_can_help(pool, request, &survey)) {
      return explain(pool, request, &survey);
    }
    pond_status_t status = pond_survey_wait(pool, &survey);
    can_wait = status != POND_FAILED_PRECONDITION;
    if (can_wait) POND_TRY(status);
    request->no_addresses = false;
  }
  return POND_OK;
}
