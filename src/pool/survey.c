#include "pool/survey.h"

#include "base/heap.h"
#include "pool/owner.h"
#include "pool/segment.h"

/* Notes the uses that can be waited for, and returns the total that the range belongs to, if any.
 */
static uint64_t *note_uses(pond_pool_t *pool, pond_survey_t *survey, pond_range_t *range) {
  uint64_t *total = NULL;
  for (pond_use_t *use = pond_range_first_use(range); use; use = pond_range_next_use(range, use)) {
    if (pond_use_ended(pool, use)) continue;
    if (!total) total = &survey->pending;
    pond_owner_t *owner = pool->owners[use->owner];
    if (!pond_use_can_end(pool, use)) {
      if (owner->timeline->of_graph) total = &survey->in_graphs;
      continue;
    }
    if (owner->awaited.bytes == 0) survey->awaited++;
    owner->awaited.position = pond_min(owner->awaited.position, use->position);
    owner->awaited.bytes += range->size;
  }
  return total;
}

static void survey_segment(pond_pool_t *pool, pond_survey_t *survey,
                           const pond_segment_t *segment) {
  uint64_t run = 0, pinned_to = segment->ends->address;
  for (pond_range_t *range = segment->ends->next; range != segment->ends; range = range->next) {
    pond_range_state_t state = pond_range_state(range);
    bool idle = state == POND_RANGE_IDLE && range->owner != POND_OWNER_UNMAPPED;
    run = idle ? run + range->size : 0;
    survey->longest_run = pond_max(survey->longest_run, run);
    if (state == POND_RANGE_LIVE) {
      uint64_t unit = pool->arenas[range->arena].page_size;
      uint64_t from = pond_max(pinned_to, pond_round_down(range->address, unit));
      pinned_to =
          pond_min(pond_round_up(pond_range_end(range), unit), pond_range_end(segment->ends));
      survey->pinned += pinned_to - from;
    } else {
      uint64_t *total = note_uses(pool, survey, range);
      if (total && idle) *total += range->size;
    }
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

pond_status_t pond_survey_wait(pond_pool_t *pool, const pond_survey_t *survey) {
  pond_point_t *points = pond_heap_alloc(survey->awaited * sizeof *points);
  if (!points) return POND_OUT_OF_MEMORY;
  size_t count = 0;
  uint64_t most = 0;
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    pond_owner_t *owner = pool->owners[i];
    if (!owner || owner->awaited.bytes == 0) continue;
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
  pond_status_t status = pond_point_wait_any(points, count);
  for (size_t i = 0; i < count; i++) pond_timeline_release(points[i].timeline);
  pond_heap_free(points);
  pond_lock(&pool->lock);
  return status;
}
