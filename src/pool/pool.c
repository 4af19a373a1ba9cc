/* A pool's life: creating it, reading its statistics, and ending it. */
#include "pool/pool.h"

#include "base/abi.h"
#include "base/heap.h"
#include "base/interrupt.h"
#include "base/status.h"
#include "pool/access.h"
#include "pool/checks.h"
#include "pool/lease.h"
#include "pool/roster.h"
#include "pool/segment.h"
#include "pool/trim.h"

/* In MiB, for a device whose smallest page is 2 MiB; others scale them. Where the driver charges by
 * the page, larger ones save calls; but each gap between live blocks can strand two. So an arena
 * takes only blocks of several pages, and opens only when the pool is many of them in size. */
static const struct {
  uint64_t smallest_block, page_size, smallest_pool;
} arena_shapes[POND_ARENA_SIZES] = {
    [POND_ARENA_SMALL] = {0, 2, 0},
    [POND_ARENA_MEDIUM] = {1, 2, 0},
    [POND_ARENA_LARGE] = {24, 8, 512 * 8},
    [POND_ARENA_HUGE] = {128, 32, 512 * 32},
};

/* In MiB, the smallest block of each arena of regions. */
static const uint64_t region_classes[POND_ARENA_SIZES] = {0, 1, 16, 128};

void pond_pool_size_arenas(pond_pool_t *pool, uint64_t size) {
  uint64_t unit = pool->device->traits.page_size / 2;
  if (!pool->device->traits.pages_are_costly) size = 0;
  for (unsigned i = 0; i < POND_ARENA_SIZES; i++) {
    bool open = size >= arena_shapes[i].smallest_pool * unit;
    pool->arenas[i].smallest_block = open ? arena_shapes[i].smallest_block * unit : UINT64_MAX;
    pool->arenas[i].page_size = arena_shapes[i].page_size * unit;
  }
}

static void destroy(pond_pool_t *pool) {
  pond_segments_clear(pool);
  pond_owners_deinit(pool);
  pond_records_clear(&pool->records);
  pond_table_deinit(&pool->blocks);
  pond_source_unref(pool->source);
  pond_heap_free(pool);
}

/* If the device is closing and still fails, pages that may be in use are leaked, not unmapped. */
static bool clean_up(pond_cleanup_t *cleanup, bool closing) {
  pond_pool_t *pool = POND_CONTAINER(cleanup, pond_pool_t, cleanup);
  pond_lock(&pool->lock);
  if (closing) {
    pond_interrupt_check_t check = pond_interrupt_check_swap(NULL);
    pond_shrink_waiting(pool, 0);
    pond_interrupt_check_swap(check);
  }
  pond_shrink(pool, 0);
  bool done = closing || pool->segment_count == 0;
  pond_unlock(&pool->lock);
  done = done && pond_roster_remove(pool, closing);
  if (done) destroy(pool);
  return done;
}

static pond_status_t check_options(const pond_pool_options_t *options, pond_device_t *device) {
  if (options->flags & ~(POND_POOL_PLAIN_REGIONS | POND_POOL_PASS_THROUGH | POND_POOL_SMALL_PAGES |
                         POND_POOL_DEBUG)) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "A pool has no such flags as %#zx.",
                     (size_t)options->flags);
  }
  if (options->source && options->source->device != device) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "The source is of %s, another device than %s.",
                     options->source->device->traits.name, device->traits.name);
  }
  return POND_OK;
}

static void choose_ways(pond_pool_t *pool) {
  const pond_device_traits_t *traits = &pool->device->traits;
  uint64_t flags = pool->options.flags;
  bool paged = pond_source_maps_pages(pool->source) &&
               !(flags & (POND_POOL_PLAIN_REGIONS | POND_POOL_PASS_THROUGH));
  pool->arenas_in_use = paged ? POND_ARENA_PAGES : POND_ARENA_REGIONS;
  pool->passes_through = flags & POND_POOL_PASS_THROUGH;
  pool->serves_caller = pool->source->kind == POND_MEMORY_PINNED;
  pool->huge_pages = traits->platform == POND_PLATFORM_HOST && !pool->source->lender &&
                     !(flags & POND_POOL_SMALL_PAGES);
  pond_checks_choose(pool);
  pool->plain = !pool->passes_through && !pool->serves_caller && !pool->debug && !pool->poisons;
  pool->exact = !pool->plain || traits->default_is_caller || (paged && !traits->aliases_pages);
  pond_pool_size_arenas(pool, 0);
  for (unsigned i = 0; i < POND_ARENA_SIZES; i++) {
    pool->arenas[POND_ARENA_REGIONS + i] =
        (pond_arena_t){region_classes[i] * POND_MIB, POND_NO_PAGES};
  }
}

pond_status_t pond_pool_create(pond_device_t *device, const pond_pool_options_t *options,
                               pond_pool_t **out_pool) {
  POND_REQUIRE_OUT(out_pool);
  POND_REQUIRE(device);
  pond_pool_options_t ours;
  POND_TRY(POND_OPTIONS_READ(&ours, options, flags));
  POND_TRY(check_options(&ours, device));
  pond_before_pool_create();
  pond_pool_t *pool = pond_heap_alloc(sizeof *pool);
  if (!pool) return POND_OUT_OF_MEMORY;

  pool->device = device;
  pool->source =
      ours.source ? pond_source_ref(ours.source) : pond_source_new(device, POND_MEMORY_DEVICE);
  pool->options = ours;
  pool->alignment = device->traits.alignment;
  pool->refused_at = pool->smallest_region = pool->most_surplus = UINT64_MAX;
  pool->least_left = UINT64_MAX;
  pool->cleanup.run = clean_up;
  pool->stats.limit_bytes = ours.limit_bytes;
  if (!pool->source || !pond_table_init(&pool->blocks) || pond_owners_init(pool) != POND_OK) {
    destroy(pool);
    return POND_OUT_OF_MEMORY;
  }
  choose_ways(pool);
  pond_device_ref(device);
  pond_roster_add(pool);
  *out_pool = pool;
  return POND_OK;
}

void pond_pool_finish(pond_pool_t *pool) {
  pond_device_t *device = pool->device;
  bool first = !pool->finished;
  pool->finished = true;
  pond_unlock(&pool->lock);
  if (first) {
    pond_leases_deinit(pool);
    pond_device_defer(device, &pool->cleanup);
    pond_device_unref(device);
  } else {
    pond_device_clean_up(device); /* the caller had it from the roster, and holds the device */
  }
}

void pond_pool_release(pond_pool_t *pool) {
  if (!pool) return;
  pond_device_clean_up(pool->device); /* it may have frees to retry */
  if (pool->debug && !pool->kept) pond_checks_on_release(pool);
  pond_pool_enter(pool);
  if (!pool->kept) {
    pool->plain = false;
    pond_leases_revoke(pool);
    if (pool->blocks.count) pond_shrink(pool, 0); /* nothing will reuse the idle pages */
    pool->released = true;
    pond_cond_wake(&pool->tide_changed);
  }
  pond_pool_leave(pool);
}

pond_device_t *pond_pool_device(pond_pool_t *pool) { return pool->device; }

pond_memory_kind_t pond_pool_kind(pond_pool_t *pool) { return pool->source->kind; }

bool pond_pool_is_released(pond_pool_t *pool) {
  pond_lock(&pool->lock);
  bool released = pool->released;
  pond_unlock(&pool->lock);
  return released;
}

void pond_pool_keep(pond_pool_t *pool, bool keep) {
  pond_lock(&pool->lock);
  pool->kept = keep;
  pond_unlock(&pool->lock);
}

uint64_t pond_pool_block_size(pond_pool_t *pool, const void *ptr) {
  pond_lock(&pool->lock);
  pond_range_t *block = *pond_table_find(&pool->blocks, (uintptr_t)ptr);
  uint64_t size = pond_block_is_held(pool, block) ? pond_block_requested(block) : 0;
  pond_unlock(&pool->lock);
  return size;
}

pond_point_t pond_pool_block_origin(pond_pool_t *pool, const void *ptr) {
  pond_point_t point = {0};
  pond_lock(&pool->lock);
  const pond_range_t *block = *pond_table_find(&pool->blocks, (uintptr_t)ptr);
  /* What a block inherits on a stream that is not long-lived is its first use, the last listed. */
  const pond_use_t *use = block ? block->uses : NULL;
  while (use && use->link) use = use->link;
  bool follows_owner = block && block->owner != POND_OWNER_NOBODY;
  if (follows_owner || use) {
    point.timeline =
        pond_timeline_retain(pool->owners[(follows_owner ? block : use)->owner]->timeline);
    point.position = follows_owner ? POND_UNTIL_FREE : use->position;
    if (point.position == POND_UNTIL_FREE) point.position = pond_timeline_now(point.timeline);
  }
  pond_unlock(&pool->lock);
  return point;
}

pond_status_t pond_pool_get_stats(pond_pool_t *pool, pond_pool_stats_t *stats) {
  POND_REQUIRE(pool);
  POND_REQUIRE(stats);
  pond_lock(&pool->lock);
  pond_pool_stats_t ours = pool->stats;
  ours.headroom_bytes = pool->headroom;
  ours.live_blocks = pool->blocks.count;
  ours.bookkeeping_bytes +=
      sizeof *pool + pool->records.bytes + pool->blocks.size * sizeof(pond_range_t *);
  pond_leases_correct(pool, &ours);
  pond_unlock(&pool->lock);
  /* Pages that another thread is creating count as committed already. */
  ours.peak_committed_bytes = pond_max(ours.peak_committed_bytes, ours.committed_bytes);
  return POND_RESULT_WRITE(stats, &ours);
}

pond_status_t pond_pool_reset_peaks(pond_pool_t *pool) {
  POND_REQUIRE(pool);
  pond_lock(&pool->lock);
  pond_leases_revoke(pool);
  pool->budget_peak = pond_max(pool->budget_peak, pool->stats.peak_live_bytes);
  pool->stats.peak_live_bytes = pool->recent_peak = pool->stats.live_bytes;
  pool->stats.peak_committed_bytes = pool->stats.committed_bytes;
  pond_unlock(&pool->lock);
  return POND_OK;
}
