/* Nothing moves here, so one live block keeps its whole region from the device. Two rules limit the
 * harm. A block lies only in regions made for blocks of about its size, or smaller ones; that is
 * what the arenas are for. And a large block gets a region of just its size, so that each can be
 * given back, and taken again in another shape, by itself. */
#include "pool/region.h"

#include <stdio.h>

#include "base/heap.h"
#include "base/status.h"
#include "base/vm.h"
#include "device/device.h"
#include "pool/idle.h"
#include "pool/segment.h"
#include "pool/trim.h"

/* How much the pool holds before it gives idle regions back to make a new one. A driver waits for
 * the whole device when it frees, so this is generous. */
static uint64_t growth_budget(const pond_pool_t *pool, const pond_request_t *request) {
  if (pool->passes_through) return 0;
  uint64_t peak = pond_request_peak(pool, request);
  return pond_min(pond_request_budget(request, peak + pond_max(peak / 2, 64 * POND_MIB)),
                  pool->refused_at);
}

/* Smaller blocks share regions, which grow with the pool. */
static uint64_t usual_size(const pond_pool_t *pool, unsigned arena) {
  if (pool->passes_through) return 0;
  if (arena == POND_ARENA_REGIONS + POND_ARENA_SMALL) return 2 * POND_MIB;
  if (arena > POND_ARENA_REGIONS + POND_ARENA_MEDIUM) return 0;
  return pond_min(pool->stats.live_bytes / 128, 32 * POND_MIB);
}

/* A block that outlives its neighbours strands the rest of its region. That matters once the pool
 * is a good part of what it may be, and from then on calls to the driver are the lesser evil. */
static void choose_surplus(pond_pool_t *pool, const pond_request_t *request) {
  uint64_t peak = pond_request_peak(pool, request);
  bool tight = pool->arenas_in_use == POND_ARENA_REGIONS && peak > request->ceiling / 3;
  pool->most_surplus = tight ? pond_max(peak / 128, 8 * POND_MIB) : UINT64_MAX;
}

/* A hook gives no pinned memory back unasked. So where sizes keep outgrowing the idle regions, it
 * takes powers of two, as the libraries' own allocators do; then few more are ever needed. */
static uint64_t size_for_hook(const pond_pool_t *pool, const pond_request_t *request) {
  bool keeps_growing = request->share && pond_pool_is_pinned(pool) &&
                       pool->stats.committed_bytes > pond_request_peak(pool, request);
  return keeps_growing ? UINT64_C(2) << pond_highest_bit(request->size - 1) : 0;
}

static pond_status_t obtain(pond_pool_t *pool, pond_segment_t *segment, uint64_t size) {
  pool->stats.committed_bytes += size;
  pond_pool_unlock_busy(pool);
  pond_status_t status = pond_region_obtain(pool->source, size, pool->alignment, &segment->region);
  if (status == POND_OK && pool->huge_pages)
    pond_vm_prefer_huge_pages((void *)segment->region.address, size);
  pond_pool_relock(pool);
  if (status != POND_OK) {
    pool->stats.committed_bytes -= size;
    pond_segment_destroy(pool, segment);
    return status;
  }
  segment->ends->next->zeroed = pool->device->traits.new_pages_zeroed && !pool->source->lender;
  pond_segment_list(pool, segment, segment->region.address);
  pond_pool_note_growth(pool);
  return POND_OK;
}

pond_status_t pond_regions_grow(pond_pool_t *pool, pond_request_t *request) {
  unsigned arena = pond_arena_for(pool, POND_ARENA_REGIONS, request->size);
  uint64_t least = pond_region_size(pool->source, pond_request_span(pool, request));
  uint64_t usual = pond_max(usual_size(pool, arena), size_for_hook(pool, request));
  uint64_t size = pond_max(least, pond_region_size(pool->source, usual));
  if (least > request->ceiling) return POND_OK;
  choose_surplus(pool, request);

  uint64_t before = pool->stats.committed_bytes;
  uint64_t goal = pond_excess(pond_min(growth_budget(pool, request), request->ceiling), size);
  if (before > goal) POND_TRY(pond_shrink(pool, goal));
  uint64_t committed = pool->stats.committed_bytes;
  uint64_t room = pond_excess(pond_min(request->ceiling, pond_pool_ceiling(pool)), committed);
  if (size > room) size = least;
  if (size > room) {
    request->stale = committed != before;
    return POND_OK;
  }

  pond_segment_t *segment = pond_segment_create(pool, arena, size);
  if (!segment) return POND_OUT_OF_MEMORY;
  pond_status_t status = obtain(pool, segment, size);
  if (status == POND_OK) return pond_request_take(pool, request, segment->ends->next);
  if (status != POND_OUT_OF_MEMORY) return status;
  /* Someone else holds part of the memory. Try again with what there is. */
  snprintf(request->refusal, sizeof request->refusal, " %.150s", pond_last_error());
  pool->refused_at = request->ceiling = committed + size - 1;
  request->stale = true;
  return POND_OK;
}

/* The largest first, since each one costs a wait for the device. */
static pond_range_t *find_finished(const pond_pool_t *pool) {
  for (unsigned arena = POND_ARENA_COUNT; arena-- > POND_ARENA_REGIONS;) {
    const pond_bins_t *bins = &pool->owners[POND_OWNER_NOBODY]->bins[arena];
    for (pond_range_t *range = NULL; (range = pond_bins_next_largest(bins, range));) {
      if (pond_range_fills_segment(range)) return range;
      if (pond_bin_of(range->size) < pond_bin_of(pool->smallest_region)) break;
    }
  }
  return NULL;
}

/* A region is unlisted first, since the source may give its addresses to another thread at once. */
pond_status_t pond_regions_release(pond_pool_t *pool, uint64_t goal) {
  for (pond_range_t *range; pool->stats.committed_bytes > goal && (range = find_finished(pool));) {
    pond_segment_t *segment = pond_segment_find(pool, range->address);
    pond_segment_unlist(pool, segment);
    pond_pool_unlock_busy(pool);
    pond_status_t status = pond_region_return(pool->source, &segment->region);
    pond_pool_relock(pool);
    if (status != POND_OK) {
      pond_segment_list(pool, segment, segment->region.address);
      return status;
    }
    pond_pool_note_return(pool, segment->region.size);
    pond_segment_destroy(pool, segment);
  }
  return POND_OK;
}

/* ---- Reminders ---- */

/* It keeps the pool alive, as a call in progress does. */
typedef struct {
  pond_watch_t watch;
  pond_pool_t *pool;
  pond_timeline_t *timeline;
} reminder_t;

static void remind(pond_watch_t *watch) {
  reminder_t *reminder = POND_CONTAINER(watch, reminder_t, watch);
  pond_lock(&reminder->pool->lock);
  if (reminder->pool->passes_through) {
    pond_shrink(reminder->pool, 0);
  } else {
    pond_owners_poll(reminder->pool, NULL);
  }
  pond_pool_leave(reminder->pool);
  pond_timeline_release_with_device(reminder->timeline);
  pond_heap_free(reminder);
}

/* Where there can be no reminder, the memory goes back with the pool's next call. */
void pond_pool_remind(pond_pool_t *pool, pond_timeline_t *timeline, uint64_t position) {
  if (timeline->of_graph || pond_timeline_is_inherited(timeline)) return;
  reminder_t *reminder = pond_heap_alloc(sizeof *reminder);
  if (!reminder) return;
  *reminder = (reminder_t){{.run = remind}, pool, pond_timeline_retain_with_device(timeline)};
  if (pond_watch_add(&reminder->watch, (pond_point_t){timeline, position, NULL})) {
    pool->calls++;
  } else {
    pond_timeline_release_with_device(timeline);
    pond_heap_free(reminder);
  }
}
