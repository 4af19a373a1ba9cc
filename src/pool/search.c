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
 * A hook's request skips step 5, since no stream can wait for a fence.
 *
 * Over plain regions, a site is only adjoining idle ranges, and step 3 adds a region.
 *
 * Failure is declared only after a pass in which the lock was held throughout. */
#include "base/interrupt.h"
#include "base/status.h"
#include "pool/headroom.h"
#include "pool/idle.h"
#include "pool/lease.h"
#include "pool/pages.h"
#include "pool/region.h"
#include "pool/request.h"
#include "pool/roster.h"
#include "pool/segment.h"
#include "pool/survey.h"
#include "pool/trim.h"

pond_status_t pond_request_take(pond_pool_t *pool, pond_request_t *request, pond_range_t *range) {
  uint64_t address = pond_round_up(range->address, request->alignment);
  request->block = pond_claim(pool, range, address, address + request->size);
  if (!request->block) return POND_OUT_OF_MEMORY;
  if (request->block->zeroed) request->zero_to = UINT64_MAX;
  return POND_OK;
}

static pond_status_t take_idle(pond_pool_t *pool, pond_request_t *request, unsigned arena,
                               size_t patience) {
  uint64_t span = pond_request_span(pool, request);
  const pond_owner_t *owners[] = {request->owner, pool->owners[POND_OWNER_NOBODY]};
  pond_range_t *range = NULL;
  for (size_t i = 0; i < 2 && !range; i++) {
    range = pond_bins_find_aligned(&owners[i]->bins[arena], request->size, request->alignment, span,
                                   patience);
  }
  if (range && patience != SIZE_MAX && range->size - request->size > pool->most_surplus)
    return POND_OK;
  return range ? pond_request_take(pool, request, range) : POND_OK;
}

static pond_status_t build(pond_pool_t *pool, pond_request_t *request, unsigned arena) {
  pond_site_t site = pond_site_choose(pool, request, arena);
  if (!site.first && !request->no_addresses) {
    uint64_t slack = pond_excess(request->alignment, pool->arenas[arena].page_size);
    pond_status_t status = pond_segment_reserve(pool, arena, request->size + slack);
    request->no_addresses = status == POND_OUT_OF_MEMORY;
    if (request->no_addresses) return POND_OK;
    POND_TRY(status);
    site = pond_site_choose(pool, request, arena);
  }
  return site.first ? pond_assemble(pool, request, site) : POND_OK;
}

static bool is_over(const pond_request_t *request) { return request->block || request->stale; }

/* From the arena for blocks of `size` bytes down, in each family. */
static pond_status_t take_any_idle(pond_pool_t *pool, pond_request_t *request, uint64_t size,
                                   size_t patience) {
  unsigned end = pool->region_count ? POND_ARENA_COUNT : POND_ARENA_REGIONS;
  for (unsigned family = pool->arenas_in_use; family < end && !pool->passes_through;
       family += POND_ARENA_SIZES) {
    for (unsigned arena = pond_arena_for(pool, family, size) + 1;
         arena-- > family && !is_over(request);) {
      POND_TRY(take_idle(pool, request, arena, patience));
    }
  }
  return POND_OK;
}

static pond_status_t build_anywhere(pond_pool_t *pool, pond_request_t *request,
                                    pond_effort_t effort) {
  request->effort = effort;
  unsigned home = pond_arena_for(pool, POND_ARENA_PAGES, request->size);
  /* The small arena has nothing more to offer a medium block: their pages are the same. */
  unsigned lowest = home == POND_ARENA_SMALL ? POND_ARENA_SMALL : POND_ARENA_MEDIUM;
  for (unsigned arena = home + 1; arena-- > lowest && !is_over(request);) {
    POND_TRY(build(pool, request, arena));
  }
  return POND_OK;
}

/* Takes idle ranges that adjoin in a region, but have different owners. */
static pond_status_t join_in_regions(pond_pool_t *pool, pond_request_t *request, uint64_t size,
                                     pond_effort_t effort) {
  if (!pool->region_count || !pool->exact || pool->passes_through) return POND_OK;
  request->effort = effort;
  for (unsigned arena = pond_arena_for(pool, POND_ARENA_REGIONS, size) + 1;
       arena-- > POND_ARENA_REGIONS && !is_over(request);) {
    pond_site_t site = pond_site_choose(pool, request, arena);
    if (site.first) POND_TRY(pond_assemble(pool, request, site));
  }
  return POND_OK;
}

/* Pages that the stream's own work still uses cannot be traded in for those of another size. So a
 * stream that is behind grows where its idle pages already cover the most. */
static pond_status_t build_where_least_lacks(pond_pool_t *pool, pond_request_t *request) {
  if (is_over(request) || request->owner->needed <= request->owner->reached) return POND_OK;
  unsigned home = pond_arena_for(pool, POND_ARENA_PAGES, request->size);
  unsigned best = home;
  for (unsigned arena = home; arena-- > POND_ARENA_MEDIUM;) {
    if (request->lacking[arena] < request->lacking[best]) best = arena;
  }
  request->effort = POND_EFFORT_GROWING;
  return best == home ? POND_OK : build(pool, request, best);
}

/* A stream that is the calling thread does its waiting in step 6. So does one that a capture keeps
 * from waiting for others. */
static bool stream_can_wait(const pond_pool_t *pool, const pond_request_t *request) {
  if (request->never_wait || !pool->exact || request->captured || request->share) return false;
  return request->owner->index != POND_OWNER_NOBODY &&
         atomic_load(&request->owner->timeline->suspended_from) == UINT64_MAX;
}

/* Memory that waits for a fence would pile up until the pool filled the device. A hooked library
 * knows better when to wait for what it frees for any stream, so its requests count only strays. */
static bool is_fence_overdue(const pond_pool_t *pool, const pond_request_t *request) {
  const pond_owner_t *any = request->never_wait ? NULL : pond_any_owner(pool);
  uint64_t piled = !any ? 0 : request->share ? pool->stray_bytes : any->unrecorded;
  return piled > pool->stats.live_bytes && piled > pond_pool_ceiling(pool) / 5;
}

/* The most that the pool may hold for this request. A library's own limit is of its live bytes, but
 * it would rather not have the pool hold more than that for it either. */
static uint64_t room_for(pond_pool_t *pool, const pond_request_t *request) {
  if (request->desperate && pool->headroom_yields) return pond_pool_ceiling(pool);
  uint64_t room = pond_pool_room(pool);
  const pond_share_limit_t *share = request->share;
  if (request->desperate || !share || !share->limit_bytes) return room;
  uint64_t of_others = pond_excess(pool->stats.live_bytes, share->live_bytes);
  return pond_min(room, of_others + pond_min(share->limit_bytes, POND_LARGEST_REQUEST));
}

/* Steps 1 to 5. */
static pond_status_t try_without_blocking(pond_pool_t *pool, pond_request_t *request) {
  POND_TRY(pond_owners_poll(pool, pool->exact ? NULL : request->owner));
  POND_TRY(pond_retired_unmap(pool));
  uint64_t ceiling = pond_pool_ceiling(pool);
  request->ceiling = pond_min(request->ceiling, room_for(pool, request));
  if (request->requested > pond_excess(ceiling, pool->stats.live_bytes)) return POND_OK;
  pond_pool_size_arenas(pool, pond_min(pond_request_peak(pool, request), request->ceiling));

  bool paged = pool->arenas_in_use == POND_ARENA_PAGES;
  POND_TRY(take_any_idle(pool, request, request->size, POND_BIN_SEARCH));
  if (paged) {
    POND_TRY(build_anywhere(pool, request, POND_EFFORT_THRIFTY));
    POND_TRY(build_where_least_lacks(pool, request));
    POND_TRY(build_anywhere(pool, request, POND_EFFORT_GROWING));
  }
  if (pool->most_surplus == UINT64_MAX) {
    POND_TRY(join_in_regions(pool, request, request->size, POND_EFFORT_THRIFTY));
  }
  if (!is_over(request) && (!paged || request->no_addresses)) {
    POND_TRY(pond_regions_grow(pool, request));
  }
  POND_TRY(take_any_idle(pool, request, request->size, SIZE_MAX));
  POND_TRY(join_in_regions(pool, request, request->size, POND_EFFORT_THRIFTY));
  if (!stream_can_wait(pool, request)) return POND_OK;
  if (paged) POND_TRY(build_anywhere(pool, request, POND_EFFORT_ORDERING));
  return join_in_regions(pool, request, request->size, POND_EFFORT_ORDERING);
}

/* Those that are still worth trying, once a pass has found nothing. */
typedef struct {
  bool make_room, wait, outwait_gates;
  uint64_t returns_by_others; /* as of when the device was last asked afresh */
  /* Asking the device again after another thread's attempt, which may have held its last pages for
   * a moment. Without a bound, threads that are all refused would keep each other at it. */
  unsigned ask_again;
} remedies_t;

/* What was refused may have been given back since, by this pool or another. */
static void start_afresh(pond_request_t *request) {
  request->ceiling = UINT64_MAX;
  request->no_mapping = request->no_addresses = false;
  request->refusal[0] = '\0';
  request->stale = true;
}

/* Moving a page takes further addresses, and a second mapping for a while. A process under a limit
 * may have room for neither, yet have it for a new page once the idle ones are gone. And idle
 * regions from such a time make room for pages only by going. Unlocks. */
static pond_status_t make_room_in_process(pond_pool_t *pool, pond_request_t *request) {
  uint64_t committed = pool->stats.committed_bytes, reserved = pool->stats.reserved_bytes;
  POND_TRY(pond_shrink(pool, 0));
  if (pool->stats.committed_bytes < committed || pool->stats.reserved_bytes < reserved) {
    start_afresh(request);
  }
  return POND_OK;
}

static bool was_refused(const pond_pool_t *pool, const pond_request_t *request) {
  return request->ceiling < pond_pool_ceiling(pool);
}

static uint64_t returns_by_others(const pond_pool_t *pool) {
  return atomic_load(&pool->device->returns) - pool->returns;
}

/* Whether it leaves room that it would take rather than fail. */
static bool holds_back(const pond_pool_t *pool, const pond_request_t *request) {
  return !request->desperate && was_refused(pool, request) &&
         (pool->headroom_yields || (request->share && request->share->limit_bytes));
}

static uint64_t patience_of(const pond_pool_t *pool, const pond_request_t *request) {
  return request->share && !request->captured && !holds_back(pool, request) ? POND_HOOK_PATIENCE
                                                                            : 0;
}

/* Has the device's other pools, released ones too, give up as much idle memory as the request is
 * large. If `wait`, it is enough that one of them has come closer to that. Unlocks. */
static void reclaim_from_others(pond_pool_t *pool, pond_request_t *request, bool wait) {
  if (!was_refused(pool, request)) return;
  uint64_t wanted = request->size;
  bool waited = false;
  pond_unlock(&pool->lock);
  for (pond_pool_t *other = NULL; (other = pond_roster_next(pool->device, other));) {
    if (other == pool || pond_pool_is_pinned(other) != pond_pool_is_pinned(pool) || !wanted ||
        waited)
      continue;
    if (wait) pond_pool_settle(other);
    wanted = pond_excess(wanted, pond_shrink_by(other, wanted));
    if (!wait || wanted < request->size || pond_device_is(pool->device, POND_DEVICE_CAPTURING)) {
      continue;
    }
    pond_survey_t survey = pond_survey(other);
    waited = survey.awaited && survey.pinned < other->stats.committed_bytes &&
             pond_survey_wait(other, &survey, 0) == POND_OK;
  }
  pond_lock(&pool->lock);
  pool->stats.thread_waits += waited;
  if (waited || wanted < request->size) start_afresh(request);
}

/* Step 6. */
static pond_status_t wait_for_streams(pond_pool_t *pool, pond_request_t *request,
                                      remedies_t *remedies) {
  if (!pond_owners_are_awaited(pool)) return POND_OK;
  pond_survey_t survey = pond_survey(pool);
  if (!survey.awaited || !pond_survey_has_room(pool, &survey, request->size, request->ceiling))
    return POND_OK;
  pond_status_t status = pond_survey_wait(pool, &survey, patience_of(pool, request));
  pool->stats.thread_waits += status == POND_OK;
  start_afresh(request);
  remedies->make_room = true;
  remedies->wait = status != POND_FAILED_PRECONDITION;
  return remedies->wait ? status : POND_OK;
}

static void ask_again(const pond_pool_t *pool, pond_request_t *request, remedies_t *remedies) {
  if (remedies->ask_again == 0 || !was_refused(pool, request)) return;
  remedies->ask_again--;
  start_afresh(request);
}

/* A driver whose calls wait for the device is not called behind a closed gate. A hooked library's
 * own allocator would wait in that call. Unlocks. */
static pond_status_t outwait_gates(pond_pool_t *pool, pond_request_t *request) {
  pond_unlock(&pool->lock);
  pond_status_t status = POND_OK;
  for (uint64_t began = pond_time_now();
       status == POND_OK && atomic_load(&pool->device->blocking_gates);) {
    status = pond_wait_to_poll(began, pool->device, began + POND_HOOK_PATIENCE);
  }
  pond_lock(&pool->lock);
  if (status == POND_OK) start_afresh(request);
  return status == POND_TIMED_OUT ? POND_OK : status;
}

/* Tries remedies until one makes the request stale, which is to say worth another pass. Unlocks. */
static pond_status_t remedy(pond_pool_t *pool, pond_request_t *request, remedies_t *remedies) {
  if (!request->pressed) {
    request->pressed = true;
    pool->pressed++;
    request->stale = pond_leases_revoke(pool);
    if (request->stale) return POND_OK;
  }
  bool mixed = pool->arenas_in_use == POND_ARENA_PAGES && pool->region_count;
  if (remedies->make_room && (request->no_mapping || request->no_addresses || mixed)) {
    remedies->make_room = false;
    POND_TRY(make_room_in_process(pool, request));
  }
  if (!request->stale && pool->busy_threads && pond_pool_settle(pool)) {
    request->stale = true;
    ask_again(pool, request, remedies);
  }
  if (!request->stale) reclaim_from_others(pool, request, false);
  if (!request->stale && remedies->wait) POND_TRY(wait_for_streams(pool, request, remedies));
  if (!request->stale && !request->never_wait) reclaim_from_others(pool, request, true);
  if (!request->stale && returns_by_others(pool) != remedies->returns_by_others)
    ask_again(pool, request, remedies);
  if (!request->stale && request->refusal[0] && remedies->outwait_gates) {
    remedies->outwait_gates = false;
    POND_TRY(outwait_gates(pool, request));
  }
  if (!request->stale && holds_back(pool, request)) {
    request->desperate = true;
    remedies->wait = !request->never_wait;
    start_afresh(request);
  }
  return POND_OK;
}

/* A library that knows nothing of a capture serves it from the stream's own idle memory. No fence
 * can be made meanwhile, so rather than fail, a hook does the same. */
static pond_status_t take_from_home(pond_pool_t *pool, pond_request_t *request) {
  const pond_timeline_t *capture_timeline = request->user->timeline;
  const pond_owner_t *home =
      capture_timeline->returns_home ? pond_owner_of(pool, capture_timeline->home) : NULL;
  for (unsigned arena = 0; home && arena < POND_ARENA_COUNT; arena++) {
    pond_range_t *range = pond_bins_find(&home->bins[arena], request->size, SIZE_MAX);
    if (range) return pond_request_take(pool, request, range);
  }
  return POND_OK;
}

pond_status_t pond_search(pond_pool_t *pool, pond_request_t *request) {
  if (is_fence_overdue(pool, request) && pond_pool_fence(pool, 0) == POND_OK) {
    pool->stats.thread_waits++;
    POND_TRY(pond_owners_poll(pool, NULL));
  }
  POND_TRY(take_any_idle(pool, request, request->size, POND_BIN_SEARCH));
  uint64_t interruptions = pond_interruptions;
  remedies_t remedies = {.make_room = true,
                         .wait = !request->never_wait,
                         .outwait_gates = request->share != NULL,
                         .ask_again = 4};
  for (start_afresh(request); !request->block && request->stale;) {
    request->stale = false;
    if (request->ceiling == UINT64_MAX) remedies.returns_by_others = returns_by_others(pool);
    POND_TRY(try_without_blocking(pool, request));
    if (request->no_mapping) request->stale = false; /* the same pass would end the same way */
    if (!is_over(request)) POND_TRY(remedy(pool, request, &remedies));
    POND_TRY(take_any_idle(pool, request, UINT64_MAX, SIZE_MAX));
    POND_TRY(join_in_regions(pool, request, UINT64_MAX, POND_EFFORT_THRIFTY));
  }
  if (request->block && request->desperate) pool->least_left = 0; /* or it would give that back */
  if (!request->block) POND_TRY(take_from_home(pool, request));
  if (request->block) return POND_OK;
  POND_TRY(pond_interrupted_since(interruptions));
  return request->fails_quietly ? POND_OUT_OF_MEMORY : pond_explain(pool, request);
}
