#include "pool/survey.h"

#include "base/heap.h"
#include "pool/owner.h"
#include "pool/segment.h"

/* Notes the uses that can be waited for, and returns whether any use is unfinished. */
static bool note_uses(pond_pool_t *pool, pond_survey_t *survey, pond_range_t *range) {
  bool pending = false;
  for (pond_use_t *use = pond_range_first_use(range); use; use = pond_range_next_use(range, use)) {
    if (pond_use_ended(pool, use)) continue;
    pending = true;
    if (!pond_use_can_end(pool, use)) continue;
    pond_owner_t *owner = pool->owners[use->owner];
    if (owner->awaited.bytes == 0) survey->awaited++;
    owner->awaited.position = pond_min(owner->awaited.position, use->position);
    owner->awaited.bytes += range->size;
  }
  return pending;
}

static void survey_segment(pond_pool_t *pool, pond_survey_t *survey,
                           const pond_segment_t *segment) {
  uint64_t run = 0, pinned_to = 0;
  for (pond_range_t *range = segment->ends->next; range != segment->ends; range = range->next) {
    pond_range_state_t state = pond_range_state(range);
    bool idle = state == POND_RANGE_IDLE && range->owner != POND_OWNER_UNMAPPED;
    run = idle ? run + range->size : 0;
    survey->longest_run[range->arena] = pond_max(survey->longest_run[range->arena], run);
    if (state == POND_RANGE_LIVE) {
      uint64_t from = pond_max(pinned_to, pond_round_down(range->address, segment->page_size));
      pinned_to = pond_round_up(pond_range_end(range), segment->page_size);
      survey->pinned += pinned_to - from;
    } else if (note_uses(pool, survey, range) && idle) {
      survey->pending += range->size;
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
  for (const pond_segment_t *segment = pool->segments; segment; segment = segment->next) {
    survey_segment(pool, &survey, segment);
  }
  return survey;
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
  pool->stats.thread_waits += status == POND_OK;
  return status;
}
