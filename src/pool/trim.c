#include "pool/trim.h"

#include "base/interrupt.h"
#include "base/status.h"
#include "pool/free.h"
#include "pool/lease.h"
#include "pool/owner.h"
#include "pool/pages.h"
#include "pool/region.h"
#include "pool/segment.h"
#include "pool/survey.h"

static pond_status_t release_pages(pond_pool_t *pool, uint64_t goal) {
  pond_haul_t haul = {0};
  uint64_t excess = pond_excess(pool->stats.committed_bytes, goal);
  pond_status_t status = POND_OK;
  for (unsigned arena = POND_ARENA_SIZES; arena-- > 0 && status == POND_OK;) {
    status = pond_haul_gather(pool, &haul, excess, pool->owners[POND_OWNER_NOBODY], arena, NULL);
  }
  if (status == POND_OK && haul.ranges) {
    pond_pool_unlock_busy(pool);
    status = pond_haul_release(pool, &haul);
    pond_pool_relock(pool);
  }
  pond_haul_settle(pool, &haul);
  return status;
}

pond_status_t pond_shrink(pond_pool_t *pool, uint64_t goal) {
  /* A stream that fails is no reason to keep the memory of the others. */
  pond_status_t polled = pond_owners_poll(pool, NULL);
  POND_TRY(pond_retired_unmap(pool));
  if (!pond_source_begin_return(pool->source)) return polled;
  pond_status_t status = pond_regions_release(pool, goal);
  if (status == POND_OK) status = release_pages(pool, goal);
  if (pool->busy_threads == 0) pond_segments_trim(pool);
  pond_device_end_unmap(pool->device);
  return status == POND_OK ? polled : status;
}

pond_status_t pond_shrink_fencing(pond_pool_t *pool, uint64_t goal, uint64_t patience) {
  POND_TRY(pond_shrink(pool, goal));
  if (pool->stats.committed_bytes <= goal || !pond_owners_are_awaited(pool)) return POND_OK;
  pond_survey_t survey = pond_survey(pool);
  if (!survey.needs_fence || survey.pinned >= pool->stats.committed_bytes) return POND_OK;
  pond_status_t status = pond_pool_fence(pool, patience);
  if (status == POND_FAILED_PRECONDITION) return POND_OK;
  return status == POND_OK ? pond_shrink(pool, goal) : status;
}

uint64_t pond_shrink_by(pond_pool_t *pool, uint64_t bytes) {
  pond_leases_revoke(pool);
  uint64_t before = pool->stats.committed_bytes;
  pond_shrink(pool, pond_excess(before, bytes));
  return pond_excess(before, pool->stats.committed_bytes);
}

/* Says why a pool that has nothing to wait for cannot get smaller, unless it now can. */
static pond_status_t check_obstacles(pond_pool_t *pool, const pond_survey_t *survey) {
  if (!pond_source_begin_return(pool->source)) {
    return POND_FAIL(
        POND_FAILED_PRECONDITION,
        "Nothing can be given back during a capture, after a fork, at exit, or while a "
        "GPU waits for an event that has not been completed.");
  }
  pond_device_end_unmap(pool->device);
  if (survey->awaited) return POND_OK;
  if (survey->in_graphs) {
    return POND_FAIL(POND_FAILED_PRECONDITION, "Graphs hold %s.",
                     pond_bytes(survey->in_graphs).text);
  }
  if (!survey->pending) return POND_OK;
  return POND_FAIL(POND_FAILED_PRECONDITION, "%s waits for an event that has not been completed.",
                   pond_bytes(survey->pending).text);
}

pond_status_t pond_shrink_waiting(pond_pool_t *pool, uint64_t goal) {
  uint64_t interruptions = pond_interruptions;
  for (unsigned idle_rounds = 0; idle_rounds < 3;) {
    bool settled = pond_pool_settle(pool);
    if (pool->stats.committed_bytes <= goal) return POND_OK;
    POND_TRY(pond_interrupted_since(interruptions));
    if (!settled) return POND_FAIL(POND_FAILED_PRECONDITION, "A visitor cannot wait for its pool.");
    pond_leases_revoke(pool);
    pond_survey_t survey = pond_survey(pool);
    if (survey.pinned > goal) {
      return POND_FAIL(POND_FAILED_PRECONDITION, "Live blocks are on %s of %s.",
                       pond_bytes(survey.pinned).text, pool->region_count ? "regions" : "pages");
    }
    pool->next_limit = goal; /* or others could grow the pool as fast as this shrinks it */
    uint64_t returns = pool->returns;
    POND_TRY(pond_shrink(pool, goal));
    if (pool->stats.committed_bytes <= goal) return POND_OK;
    if (pool->returns != returns || pool->busy_threads) continue;
    survey = pond_survey(pool);
    POND_TRY(check_obstacles(pool, &survey));
    idle_rounds = survey.awaited ? 0 : idle_rounds + 1;
    if (!survey.awaited) continue;
    POND_TRY(pond_survey_wait(pool, &survey, 0));
    pool->stats.thread_waits++;
  }
  return POND_FAIL(POND_FAILED_PRECONDITION, "%s is on pages that cannot be given back.",
                   pond_bytes(pool->stats.committed_bytes).text);
}

pond_status_t pond_trim(pond_pool_t *pool, size_t keep_bytes, uint64_t patience) {
  if (pond_device_is(pool->device, POND_DEVICE_INHERITED)) return pond_device_check(pool->device);
  if (pond_driver_has_exited(pool->device)) return POND_OK;
  pond_device_clean_up(pool->device); /* another library's graph may have died */
  pond_pool_enter(pool);
  pond_pool_give_way(pool);
  pond_abandoned_end(pool);
  pond_leases_revoke(pool);
  uint64_t live = pool->stats.live_bytes;
  pond_status_t status =
      pond_shrink_fencing(pool, live + pond_min(keep_bytes, UINT64_MAX - live), patience);
  pond_pool_leave(pool);
  return status;
}

pond_status_t pond_pool_trim(pond_pool_t *pool, size_t keep_bytes) {
  POND_REQUIRE(pool);
  return pond_trim(pool, keep_bytes, 0);
}

pond_status_t pond_pool_set_limit(pond_pool_t *pool, uint64_t limit_bytes) {
  POND_REQUIRE(pool);
  pond_device_clean_up(pool->device);
  pond_pool_enter(pool);
  pond_status_t status = limit_bytes ? pond_shrink_waiting(pool, limit_bytes) : POND_OK;
  if (status == POND_OK) pool->stats.limit_bytes = limit_bytes;
  pool->next_limit = 0;
  pond_pool_leave(pool);
  if (status == POND_OK) return status;
  return POND_FAIL(status, "Cannot lower the pool's limit to %s. %s", pond_bytes(limit_bytes).text,
                   pond_last_error());
}
