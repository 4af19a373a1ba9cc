/* The search for memory, from what costs nothing to what blocks:
 *
 *   1. an idle range of the stream's own, then one whose work has finished;
 *   2. a site, completed with moved pages and new ones within the budget;
 *   3. a site, completed by growing past the budget;
 *   4. an idle range that the quick search of step 1 passed over;
 *   5. a site with other streams' pending memory, which the stream then waits for;
 *   6. waiting on this thread, where a page must be out of use before it can serve;
 *   7. rather than fail, an idle range on pages larger than the block, which it may then strand.
 *
 * Steps 1 to 5 try the block's own arena, then those below. Using small pages where they lie
 * is what lets a workload settle whose large and small blocks peak at different times; trading
 * them in for large ones would never end.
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
#include "pool/trim.h"

static pond_status_t take_idle(pond_pool_t *pool, pond_request_t *request, unsigned arena,
                               size_t patience) {
  uint64_t span = pond_request_span(pool, request);
  const pond_owner_t *owners[] = {request->owner, pool->owners[POND_OWNER_NOBODY]};
  pond_range_t *range = NULL;
  for (size_t i = 0; i < 2 && !range; i++) {
    range = pond_bins_find_aligned(&owners[i]->bins[arena], request->size, request->alignment, span,
                                   patience);
  }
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

static pond_status_t take_any_idle(pond_pool_t *pool, pond_request_t *request, unsigned highest,
                                   size_t patience) {
  for (unsigned arena = highest + 1; arena-- > 0 && !is_over(request);) {
    POND_TRY(take_idle(pool, request, arena, patience));
  }
  return POND_OK;
}

static pond_status_t build_anywhere(pond_pool_t *pool, pond_request_t *request, unsigned home,
                                    pond_effort_t effort) {
  request->effort = effort;
  /* The small arena has nothing more to offer a medium block: their pages are the same. */
  unsigned lowest = home == POND_ARENA_SMALL ? POND_ARENA_SMALL : POND_ARENA_MEDIUM;
  for (unsigned arena = home + 1; arena-- > lowest && !is_over(request);) {
    POND_TRY(build(pool, request, arena));
  }
  return POND_OK;
}

/* Pages that the stream's own work still uses cannot be traded in for those of another size. So a
 * stream that is behind grows where its idle pages already cover the most. */
static pond_status_t build_where_least_lacks(pond_pool_t *pool, pond_request_t *request,
                                             unsigned home) {
  if (is_over(request) || request->owner->needed <= request->owner->reached) return POND_OK;
  unsigned best = home;
  for (unsigned arena = home; arena-- > POND_ARENA_MEDIUM;) {
    if (request->lacking[arena] < request->lacking[best]) best = arena;
  }
  request->effort = POND_EFFORT_GROWING;
  return best == home ? POND_OK : build(pool, request, best);
}

/* Steps 1 to 5. */
static pond_status_t try_without_blocking(pond_pool_t *pool, pond_request_t *request) {
  POND_TRY(pond_owners_poll(pool, pool->exact ? NULL : request->owner));
  POND_TRY(pond_retired_unmap(pool));
  uint64_t ceiling = pond_pool_ceiling(pool);
  request->ceiling = pond_min(request->ceiling, ceiling);
  if (request->requested > pond_excess(ceiling, pool->stats.live_bytes)) return POND_OK;
  pond_pool_size_arenas(pool, pond_min(pond_request_peak(pool, request), request->ceiling));

  unsigned home = pond_arena_for(pool, request->size);
  POND_TRY(take_any_idle(pool, request, home, POND_BIN_SEARCH));
  POND_TRY(build_anywhere(pool, request, home, POND_EFFORT_THRIFTY));
  POND_TRY(build_where_least_lacks(pool, request, home));
  POND_TRY(build_anywhere(pool, request, home, POND_EFFORT_GROWING));
  POND_TRY(take_any_idle(pool, request, home, SIZE_MAX));
  /* A stream that is the calling thread does its waiting in step 6. */
  if (request->never_wait || !pool->exact || request->owner->index == POND_OWNER_NOBODY) {
    return POND_OK;
  }
  return build_anywhere(pool, request, home, POND_EFFORT_ORDERING);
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
  if (request->ceiling < ceiling || request->no_mapping) {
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

/* Those that are still worth trying, once a pass has found nothing. */
typedef struct {
  bool make_room, wait, outwait;
  /* Asking the device again after another thread's attempt, which may have held its last pages for
   * a moment. Without a bound, threads that are all refused would keep each other at it. */
  unsigned ask_again;
} remedies_t;

/* What was refused may have been given back since, by this pool or another. */
static void start_afresh(pond_request_t *request) {
  request->ceiling = UINT64_MAX;
  request->no_mapping = request->no_addresses = false;
  request->stale = true;
}

/* Moving a page takes further addresses, and a second mapping for a while. A process under a limit
 * may have room for neither, yet have it for a new page once the idle ones are gone. Unlocks. */
static pond_status_t make_room_in_process(pond_pool_t *pool, pond_request_t *request) {
  uint64_t committed = pool->stats.committed_bytes, reserved = pool->stats.reserved_bytes;
  POND_TRY(pond_shrink(pool, 0));
  if (pool->stats.committed_bytes < committed || pool->stats.reserved_bytes < reserved) {
    start_afresh(request);
  }
  return POND_OK;
}

/* Released pools hold part of the device until the work on their memory has finished. Unlocks. */
static void outwait_released_pools(pond_pool_t *pool, pond_request_t *request) {
  pond_device_t *device = pool->source.device;
  if (request->ceiling >= pond_pool_ceiling(pool) || !atomic_load(&device->cleanup_count)) return;
  pond_unlock(&pool->lock);
  uint64_t waits = pond_device_clean_up(device, POND_CLEAN_WAITING);
  pond_lock(&pool->lock);
  pool->stats.thread_waits += waits;
  start_afresh(request);
}

/* Step 6. */
static pond_status_t wait_for_streams(pond_pool_t *pool, pond_request_t *request,
                                      remedies_t *remedies) {
  if (!pond_owners_are_awaited(pool)) return POND_OK;
  pond_survey_t survey = pond_survey(pool);
  if (!survey.awaited || !waiting_can_help(pool, request, &survey)) return POND_OK;
  pond_status_t status = pond_survey_wait(pool, &survey);
  start_afresh(request);
  remedies->make_room = true;
  remedies->wait = status != POND_FAILED_PRECONDITION;
  return remedies->wait ? status : POND_OK;
}

/* Tries remedies until one makes the request stale, which is to say worth another pass. Unlocks. */
static pond_status_t remedy(pond_pool_t *pool, pond_request_t *request, remedies_t *remedies) {
  if (remedies->make_room && (request->no_mapping || request->no_addresses)) {
    remedies->make_room = false;
    POND_TRY(make_room_in_process(pool, request));
  }
  if (!request->stale && pool->busy_threads) {
    pond_cond_wait(&pool->settled, &pool->lock);
    request->stale = true;
    if (remedies->ask_again > 0 && request->ceiling < pond_pool_ceiling(pool)) {
      remedies->ask_again--;
      start_afresh(request);
    }
  }
  if (!request->stale && remedies->wait) POND_TRY(wait_for_streams(pool, request, remedies));
  if (!request->stale && remedies->outwait) {
    remedies->outwait = false;
    outwait_released_pools(pool, request);
  }
  return POND_OK;
}

pond_status_t pond_search(pond_pool_t *pool, pond_request_t *request) {
  POND_TRY(take_any_idle(pool, request, pond_arena_for(pool, request->size), POND_BIN_SEARCH));
  remedies_t remedies = {.make_room = true,
                         .wait = !request->never_wait,
                         .outwait = !request->never_wait,
                         .ask_again = 4};
  for (start_afresh(request); !request->block && request->stale;) {
    request->stale = false;
    POND_TRY(try_without_blocking(pool, request));
    if (request->no_mapping) request->stale = false; /* the same pass would end the same way */
    if (!is_over(request)) POND_TRY(remedy(pool, request, &remedies));
    POND_TRY(take_any_idle(pool, request, POND_ARENA_COUNT - 1, SIZE_MAX));
  }
  if (request->block) return POND_OK;
  if (request->has_second_chance) return POND_OUT_OF_MEMORY;
  pond_survey_t survey = pond_survey(pool);
  return explain(pool, request, &survey);
}
