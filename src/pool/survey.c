#include "pool/survey.h"

#include "base/heap.h"
#include "base/status.h"
#include "device/device.h"
#include "pool/owner.h"
#include "pool/segment.h"

/* What keeps a range from serving a request. Each is more lasting than the one before. */
typedef enum { HOLD_NONE, HOLD_WORK, HOLD_BLOCKED_WORK, HOLD_GRAPH, HOLD_LIVE } hold_t;

/* Notes the uses that can be waited for. */
static hold_t note_uses(pond_pool_t *pool, pond_survey_t *survey, pond_range_t *range) {
  hold_t most = HOLD_NONE;
  for (pond_use_t *use = pond_range_first_use(range); use; use = pond_range_next_use(range, use)) {
    if (pond_use_ended(pool, use)) continue;
    pond_owner_t *owner = pool->owners[use->owner];
    hold_t hold = pond_use_can_end(pool, use) ? HOLD_WORK
                  : owner->timeline->of_graph ? HOLD_GRAPH
                                              : HOLD_BLOCKED_WORK;
    if (hold > most) most = hold;
    if (hold != HOLD_WORK) continue;
    if (owner->awaited.bytes == 0) survey->awaited++;
    survey->needs_fence |= pond_owner_is_fenced(owner);
    owner->awaited.position = pond_min(owner->awaited.position, use->position);
    owner->awaited.bytes += range->size;
  }
  return most;
}

/* The bytes past `*covered_to` of the pages, or the region, that a range touches. */
static uint64_t cover(const pond_pool_t *pool, const pond_segment_t *segment,
                      const pond_range_t *range, uint64_t *covered_to) {
  uint64_t unit = pool->arenas[range->arena].page_size;
  uint64_t from = pond_max(*covered_to, pond_round_down(range->address, unit));
  *covered_to = pond_min(pond_round_up(pond_range_end(range), unit), pond_range_end(segment->ends));
  return *covered_to - from;
}

static void survey_segment(pond_pool_t *pool, pond_survey_t *survey,
                           const pond_segment_t *segment) {
  uint64_t run = 0, pinned_to = segment->ends->address, blocked_to = pinned_to, busy_to = pinned_to;
  for (pond_range_t *range = segment->ends->next; range != segment->ends; range = range->next) {
    pond_range_state_t state = pond_range_state(range);
    bool idle = state == POND_RANGE_IDLE && range->owner != POND_OWNER_UNMAPPED;
    run = idle ? run + range->size : 0;
    survey->longest_run = pond_max(survey->longest_run, run);
    hold_t hold = state == POND_RANGE_LIVE ? HOLD_LIVE : note_uses(pool, survey, range);
    if (hold == HOLD_NONE || (!idle && hold != HOLD_LIVE)) continue;
    if (hold == HOLD_LIVE) survey->pinned += cover(pool, segment, range, &pinned_to);
    if (hold >= HOLD_BLOCKED_WORK) survey->blocked += cover(pool, segment, range, &blocked_to);
    survey->busy += cover(pool, segment, range, &busy_to);
    if (hold == HOLD_GRAPH) survey->in_graphs += range->size;
    if (hold < HOLD_GRAPH) survey->pending += range->size;
  }
}

pond_survey_t pond_survey(pond_pool_t *pool) {
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    if (!pool->owners[i]) continue;
    pool->owners[i]->awaited.position = UINT64_MAX;
    pool->owners[i]->awaited.bytes = 0;
  }
  pond_survey_t survey = {0};
  for (size_t i = 0; i < pool->segment_count; i++) survey_segment(pool, &survey, pool->segments[i]);
  return survey;
}

bool pond_survey_has_room(const pond_pool_t *pool, const pond_survey_t *survey, uint64_t size,
                          uint64_t ceiling) {
  uint64_t fresh = pool->arenas_in_use == POND_ARENA_PAGES
                       ? pond_round_up(size, pool->device->traits.page_size)
                       : pond_region_size(pool->source, size);
  return survey->longest_run >= size || fresh <= pond_excess(ceiling, survey->pinned);
}

pond_status_t pond_pool_fence(pond_pool_t *pool, uint64_t patience) {
  pond_unlock(&pool->lock);
  pond_status_t status = pond_fence(pool->device, patience);
  pond_lock(&pool->lock);
  return status;
}

/* A stream may have been put behind a closed gate with native handles, which we cannot see. */
static pond_status_t wait_for_any(pond_device_t *device, const pond_point_t *points, size_t count) {
  if (!atomic_load(&device->blocking_gates)) return pond_point_wait_any(points, count);
  pond_status_t status = pond_point_wait(points[0], pond_time_now() + 10 * pond_watchdog_tick);
  if (status != POND_TIMED_OUT) return status;
  return POND_FAIL(POND_FAILED_PRECONDITION,
                   "The memory may wait for an event that has not been completed.");
}

/* A fence waits for every stream, so it comes first if any memory needs one. */
pond_status_t pond_survey_wait(pond_pool_t *pool, const pond_survey_t *survey, uint64_t patience) {
  pond_point_t *points = pond_heap_alloc(survey->awaited * sizeof *points);
  if (!points) return POND_OUT_OF_MEMORY;
  size_t count = 0;
  uint64_t most = 0;
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    pond_owner_t *owner = pool->owners[i];
    if (!owner || owner->awaited.bytes == 0 || pond_owner_is_fenced(owner)) continue;
    size_t at = count++;
    if (owner->awaited.bytes > most) { /* the stream that holds up the most goes first */
      most = owner->awaited.bytes;
      points[at] = points[0];
      at = 0;
    }
    points[at] =
        (pond_point_t){pond_timeline_retain(owner->timeline), owner->awaited.position, NULL};
  }

  pond_unlock(&pool->lock);
  pond_status_t status = POND_FAILED_PRECONDITION;
  if (survey->needs_fence) status = pond_fence(pool->device, count ? 0 : patience);
  if (status == POND_FAILED_PRECONDITION && count)
    status = wait_for_any(pool->device, points, count);
  for (size_t i = 0; i < count; i++) pond_timeline_release(points[i].timeline);
  pond_heap_free(points);
  pond_lock(&pool->lock);
  return status;
}
