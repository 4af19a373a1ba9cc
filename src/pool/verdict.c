/* Accounting for every byte of a pool, and judging a request that did not fit. It allocates
 * nothing, since the heap may be what has run out. */
#include <stdio.h>

#include "base/abi.h"
#include "base/heap.h"
#include "base/status.h"
#include "base/tag.h"
#include "device/device.h"
#include "pool/checks.h"
#include "pool/lease.h"
#include "pool/request.h"
#include "pool/segment.h"
#include "pool/verdict_text.h"

static _Thread_local pond_verdict_t last_verdict;

/* Keeps the largest. */
static void rank(pond_share_t *list, pond_share_t share) {
  size_t at = POND_VERDICT_SHARES;
  for (; at > 0 && list[at - 1].bytes < share.bytes; at--) {
    if (at < POND_VERDICT_SHARES) list[at] = list[at - 1];
  }
  if (at < POND_VERDICT_SHARES) list[at] = share;
}

#define EACH_BLOCK(block, pool)                                               \
  for (size_t bucket = 0; bucket < (pool)->blocks.size; bucket++)             \
    for (const pond_range_t *(block) = (pool)->blocks.buckets[bucket]; block; \
         (block) = (block)->link)

static void rank_by_label(const pond_pool_t *pool, pond_share_t *list, bool by_library) {
  pond_lock(&pond_tags_lock);
  EACH_BLOCK(block, pool) {
    pond_tally_t *tally = pond_tag_tally(by_library ? block->library : block->tag);
    tally->bytes += pond_block_requested(block);
    tally->count++;
  }
  EACH_BLOCK(block, pool) {
    pond_tag_t tag = by_library ? block->library : block->tag;
    pond_tally_t *tally = pond_tag_tally(tag);
    rank(list, (pond_share_t){tag, tally->bytes, tally->count});
    *tally = (pond_tally_t){0};
  }
  pond_unlock(&pond_tags_lock);
}

/* Whether a hook's freed memory is still in use is not known, but it is as good as idle if a fence
 * can be made. */
static bool holds_up(const pond_pool_t *pool, const pond_use_t *use) {
  return !pond_use_ended(pool, use) &&
         !(pool->can_fence && pond_owner_is_fenced(pool->owners[use->owner]));
}

/* Call it before use_of(). Unlocks. */
static void ask_about_fences(pond_pool_t *pool) {
  bool needed = false;
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    needed |= pool->owners[i] && pond_owner_is_fenced(pool->owners[i]);
  }
  if (!needed) return;
  pond_unlock(&pool->lock);
  bool possible = pond_fence_is_possible(pool->device);
  pond_lock(&pool->lock);
  pool->can_fence = possible;
}

/* 0 for a range that holds no memory, or that another thread is at work on. */
static pond_range_use_t use_of(const pond_pool_t *pool, pond_range_t *range) {
  if (pond_range_state(range) == POND_RANGE_LIVE) return POND_USE_LIVE;
  if (pond_range_state(range) != POND_RANGE_IDLE || range->owner == POND_OWNER_UNMAPPED) return 0;
  pond_range_use_t found = POND_USE_IDLE;
  for (pond_use_t *use = pond_range_first_use(range); use; use = pond_range_next_use(range, use)) {
    if (!holds_up(pool, use)) continue;
    if (pool->owners[use->owner]->timeline->of_graph && !pond_use_can_end(pool, use))
      return POND_USE_GRAPH;
    found = POND_USE_PENDING;
  }
  return found;
}

/* Of a run of idle bytes between two other ranges, those that could not be given back. */
static uint64_t stranded_in(const pond_pool_t *pool, const pond_range_t *first,
                            const pond_range_t *after) {
  uint64_t from = first->address, to = pond_range_end(after->prev);
  if (first->prev == after) return 0; /* the whole segment */
  return to - from - pond_whole_pages(from, to, pool->arenas[first->arena].page_size);
}

static void account_segment(pond_pool_t *pool, const pond_segment_t *segment,
                            pond_verdict_t *verdict) {
  const pond_range_t *idle_from = NULL;
  for (pond_range_t *range = segment->ends->next;; range = range->next) {
    pond_range_use_t use = use_of(pool, range);
    if (idle_from && use != POND_USE_IDLE)
      verdict->stranded_bytes += stranded_in(pool, idle_from, range);
    idle_from = use != POND_USE_IDLE ? NULL : idle_from ? idle_from : range;
    if (range == segment->ends) return;
    if (use == POND_USE_PENDING) verdict->pending_bytes += range->size;
    if (use == POND_USE_GRAPH) verdict->graph_bytes += range->size;
    if (use == POND_USE_LIVE) {
      verdict->rounding_bytes += range->padding;
      rank(verdict->blocks, (pond_share_t){range->tag, pond_block_requested(range), 1});
    }
    for (pond_use_t *each = use == POND_USE_PENDING ? pond_range_first_use(range) : NULL; each;
         each = pond_range_next_use(range, each)) {
      if (holds_up(pool, each)) pool->owners[each->owner]->awaited.bytes += range->size;
    }
  }
}

static pond_survey_t account(pond_pool_t *pool, pond_verdict_t *verdict) {
  pond_leases_revoke(pool);
  pond_survey_t survey = pond_survey(pool);
  *verdict = (pond_verdict_t){
      .struct_size = sizeof *verdict,
      .limit_bytes = pond_pool_limit(pool),
      .capacity_bytes = pool->source->capacity,
      .headroom_bytes = pool->headroom,
      .committed_bytes = pool->stats.committed_bytes,
      .live_bytes = pool->stats.live_bytes,
      .occupied_bytes = survey.pinned,
      .live_blocks = pool->blocks.count,
      .region_count = pool->region_count,
  };
  snprintf(verdict->device, sizeof verdict->device, "%s", pool->device->traits.name);
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    if (pool->owners[i]) pool->owners[i]->awaited.bytes = 0;
  }
  for (size_t i = 0; i < pool->segment_count; i++)
    account_segment(pool, pool->segments[i], verdict);
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    const pond_owner_t *owner = pool->owners[i];
    if (owner)
      rank(verdict->streams,
           (pond_share_t){pond_timeline_handle(owner->timeline), owner->awaited.bytes, 1});
  }
  rank_by_label(pool, verdict->tags, false);
  rank_by_label(pool, verdict->libraries, true);
  verdict->idle_bytes =
      pond_excess(verdict->committed_bytes, verdict->live_bytes + verdict->rounding_bytes +
                                                verdict->pending_bytes + verdict->graph_bytes +
                                                verdict->stranded_bytes);
  uint64_t left;
  if (pond_source_memory_left(pool->source, &left)) {
    verdict->outside_bytes = pond_excess(verdict->capacity_bytes, left + verdict->committed_bytes);
  }
  return survey;
}

/* ---- Judging ---- */

static pond_cause_t cause_of(const pond_pool_t *pool, const pond_request_t *request,
                             const pond_verdict_t *verdict, uint64_t needed) {
  uint64_t ceiling = pond_pool_ceiling(pool);
  uint64_t available = pond_excess(verdict->capacity_bytes, verdict->outside_bytes);
  if (needed > ceiling) {
    return ceiling == verdict->limit_bytes && ceiling <= available ? POND_CAUSE_LIMIT
                                                                   : POND_CAUSE_DEVICE;
  }
  if (request->no_addresses) return POND_CAUSE_ADDRESSES;
  if (needed <= available && needed + verdict->headroom_bytes > available)
    return POND_CAUSE_HEADROOM;
  bool refused = request->ceiling < ceiling || request->no_mapping;
  return refused || ceiling != verdict->limit_bytes ? POND_CAUSE_DEVICE : POND_CAUSE_LIMIT;
}

static pond_remedy_t remedy_for(const pond_verdict_t *verdict, uint64_t least, uint64_t room) {
  if (verdict->cause == POND_CAUSE_ADDRESSES) return POND_REMEDY_ALLOW_ADDRESSES;
  if (verdict->pending_bytes && least + verdict->graph_bytes <= room) return POND_REMEDY_WAIT;
  if (verdict->graph_bytes && least <= room) return POND_REMEDY_RELEASE_GRAPHS;
  if (verdict->cause == POND_CAUSE_HEADROOM) return POND_REMEDY_LOWER_HEADROOM;
  uint64_t needed = room + verdict->shortfall_bytes;
  if (needed > verdict->capacity_bytes) return POND_REMEDY_FREE_BLOCKS;
  return verdict->cause == POND_CAUSE_LIMIT ? POND_REMEDY_RAISE_LIMIT : POND_REMEDY_FREE_OUTSIDE;
}

static void blame_share(pond_verdict_t *verdict, const pond_share_limit_t *share) {
  verdict->cause = POND_CAUSE_LIMIT;
  verdict->remedy = POND_REMEDY_RAISE_LIMIT;
  verdict->limit_bytes = share->limit_bytes;
  verdict->shortfall_bytes = share->live_bytes + verdict->requested_bytes - share->limit_bytes;
}

pond_status_t pond_explain(pond_pool_t *pool, const pond_request_t *request) {
  pond_verdict_t *verdict = &last_verdict;
  ask_about_fences(pool);
  pond_survey_t survey = account(pool, verdict);
  if (pool->headroom_yields) verdict->headroom_bytes = 0;
  bool paged = pool->arenas_in_use == POND_ARENA_PAGES;
  uint64_t size = pond_min(request->requested, POND_LARGEST_REQUEST) + pond_checks_guard(pool);
  uint64_t least = survey.pinned + (paged ? pond_round_up(size, pool->device->traits.page_size)
                                          : pond_region_size(pool->source, size));
  uint64_t room = pond_min(request->ceiling, pond_pool_ceiling(pool));
  if (verdict->outside_bytes) { /* the search knows only that the device has less than it tried */
    room = pond_min(room, pond_excess(verdict->capacity_bytes,
                                      verdict->outside_bytes + verdict->headroom_bytes));
  }
  if (survey.longest_run >= size) least = pond_min(least, room);
  /* What is needed if nothing else changes. Memory that the request would wait for is no obstacle,
   * unless it fails for want of just that: then it could not wait after all. */
  uint64_t needed = least + survey.blocked - survey.pinned;
  if (request->never_wait || request->captured || needed <= room)
    needed = least + survey.busy - survey.pinned;

  verdict->requested_bytes = request->requested;
  verdict->cause = cause_of(pool, request, verdict, needed);
  verdict->shortfall_bytes =
      pond_max(pond_excess(needed, room), 1) + pond_excess(request->requested, size);
  verdict->remedy = remedy_for(verdict, least, room);
  bool over_share = !pond_share_has_room(request->share, request->requested);
  if (over_share) blame_share(verdict, request->share);
  pond_error_set("%s%s%s%s", pond_verdict_summary(verdict).text,
                 over_share ? " That limit is the library's own setting, for its own blocks." : "",
                 pond_device_is(pool->device, POND_DEVICE_CAPTURING)
                     ? " Nothing can be given back to the device during a capture."
                     : "",
                 request->refusal);
  return POND_OUT_OF_MEMORY;
}

pond_status_t pond_last_verdict(pond_verdict_t *verdict) {
  POND_REQUIRE(verdict);
  if (!last_verdict.cause)
    return POND_FAIL(POND_NOT_FOUND, "No request of this thread's has run out of memory.");
  return POND_RESULT_WRITE(verdict, &last_verdict);
}

pond_status_t pond_pool_explain(pond_pool_t *pool, pond_verdict_t *verdict) {
  POND_REQUIRE(pool);
  POND_REQUIRE(verdict);
  pond_verdict_t ours;
  pond_device_clean_up(pool->device);
  pond_pool_enter(pool);
  ask_about_fences(pool);
  pond_pool_settle(pool);
  pond_owners_poll(pool, NULL); /* if that fails, more counts as pending */
  account(pool, &ours);
  pond_pool_leave(pool);
  return POND_RESULT_WRITE(verdict, &ours);
}

/* ---- Listing ---- */

/* Returns how many ranges there are, and describes them if `list` is not NULL. */
static size_t describe_ranges(const pond_pool_t *pool, pond_range_info_t *list) {
  size_t count = 0;
  for (size_t i = 0; i < pool->segment_count; i++) {
    pond_range_t *ends = pool->segments[i]->ends;
    for (pond_range_t *range = ends->next; range != ends; range = range->next) {
      pond_range_info_t info = {sizeof info, (void *)range->address, range->size,
                                .use = use_of(pool, range)};
      if (info.use == POND_USE_LIVE) {
        info.requested_bytes = pond_block_requested(range);
        info.tag = range->tag;
        info.library = range->library;
      }
      if (info.use && list) list[count] = info;
      count += info.use != 0;
    }
  }
  return count;
}

pond_status_t pond_pool_list(pond_pool_t *pool,
                             void (*visit)(const pond_range_info_t *info, void *arg), void *arg) {
  POND_REQUIRE(pool);
  POND_REQUIRE(visit);
  pond_device_clean_up(pool->device);
  pond_pool_enter(pool);
  ask_about_fences(pool);
  pond_pool_settle(pool);
  pond_leases_revoke(pool);
  pond_owners_poll(pool, NULL);
  size_t count = describe_ranges(pool, NULL);
  pond_range_info_t *list = pond_heap_alloc((count + 1) * sizeof *list);
  if (list) describe_ranges(pool, list);
  pond_pool_leave(pool);
  if (!list) return POND_OUT_OF_MEMORY;
  for (size_t i = 0; i < count; i++) visit(&list[i], arg);
  pond_heap_free(list);
  return POND_OK;
}
