/* Allocating. */
#include <string.h>

#include "base/abi.h"
#include "base/status.h"
#include "pool/idle.h"
#include "pool/owner.h"
#include "pool/pages.h"
#include "pool/request.h"

/* Makes a block of a range that is in no bin. `owner` is the stream whose work its free follows. */
POND_INLINE void publish(pond_pool_t *pool, pond_range_t *block, pond_owner_t *owner,
                         uint64_t requested) {
  pond_range_set_state(block, POND_RANGE_LIVE);
  block->padding = (uint32_t)(block->size - requested);
  block->uses = NULL;
  block->owner = owner->index;
  owner->references++;
  pond_table_insert(&pool->blocks, block);
  pond_pool_stats_t *stats = &pool->stats;
  stats->allocations++;
  stats->live_bytes += requested;
  stats->peak_live_bytes = pond_max(stats->peak_live_bytes, stats->live_bytes);
}

/* The common case: a long-lived stream that the pool knows, and an idle range that is ready for
 * it. Returns 0 for anything else. */
POND_INLINE uint64_t alloc_quickly(pond_pool_t *pool, uint64_t requested,
                                   const pond_timeline_t *timeline) {
  pond_owner_t *owner = pond_owner_of(pool, timeline);
  if (POND_UNLIKELY(!owner || !pool->records.spare || pond_table_is_full(&pool->blocks) ||
                    !pool->plain)) {
    return 0;
  }
  uint64_t size = pond_round_up(requested, pool->alignment);
  pond_bins_t *bins;
  pond_range_t *range;
  for (unsigned arena = pond_arena_for(pool, pool->arenas_in_use, size);; arena--) {
    bins = &owner->bins[arena];
    range = pond_bins_find(bins, size, POND_BIN_SEARCH);
    if (POND_LIKELY(range)) break;
    bins = &pool->owners[POND_OWNER_NOBODY]->bins[arena];
    range = pond_bins_find(bins, size, POND_BIN_SEARCH);
    if (range) break;
    if (arena == pool->arenas_in_use) return 0;
  }
  if (POND_UNLIKELY(range->size - size > pool->most_surplus)) return 0;
  pond_bins_remove(bins, range);
  pond_range_t *block = range;
  if (range->size > size) {
    block = pond_range_cut(pool, range, size);
    pond_bins_insert(bins, range, pool->arenas[range->arena].page_size);
  }
  publish(pool, block, owner, requested);
  return block->address;
}

/* ---- Every other case ---- */

/* The position after the fills of a block. Even after a failure, one may be queued. With no event
 * behind it, it must be seen out. */
static pond_status_t follow_fills(const pond_request_t *request, uint64_t *out_position) {
  *out_position = request->captured ? POND_GRAPH_POSITION : 0;
  if (request->captured || request->owner->index == POND_OWNER_NOBODY) return POND_OK;
  pond_timeline_t *timeline = request->owner->timeline;
  if (pond_stream_position(request->stream, timeline, out_position) == POND_OK) return POND_OK;
  pond_timeline_synchronize(timeline, request->stream->native);
  return POND_DEVICE_ERROR;
}

/* Queues the zeroing of all of the claimed block that is not known to be zero. Unlocks. */
static pond_status_t zero(pond_pool_t *pool, pond_request_t *request) {
  pond_range_t *block = request->block;
  if (request->captured) request->zero_to = request->zero_from; /* only the first run would be */
  uint64_t from = block->address, to = from + request->requested;
  uint64_t zero_from = pond_min(pond_max(request->zero_from, from), to);
  uint64_t zero_to = pond_min(pond_max(request->zero_to, zero_from), to);
  if (zero_from == from && zero_to == to) return POND_OK;

  pond_stream_t *stream = request->stream;
  uint64_t position = 0;
  pond_status_t status = POND_OK;
  pond_pool_unlock_busy(pool);
  if (pool->serves_caller && !request->captured) {
    if (pond_source_is_host_accessible(pool->source)) memset((void *)from, 0, to - from);
  } else {
    status = pond_stream_fill(stream, (void *)from, 0, zero_from - from);
    if (status == POND_OK) status = pond_stream_fill(stream, (void *)zero_to, 0, to - zero_to);
    if (follow_fills(request, &position) != POND_OK) status = POND_DEVICE_ERROR;
  }
  pond_pool_relock(pool);
  pond_claim_assign(pool, block, position ? request->user->index : POND_OWNER_NOBODY, position);
  request->user->needed = pond_max(request->user->needed, position);
  return status;
}

/* A block keeps the dependencies that it inherited. On a long-lived stream its free follows all
 * the stream's work anyway; on another they become a use. */
static pond_status_t finish(pond_pool_t *pool, pond_request_t *request, bool zeroed) {
  pond_range_t *block = request->block;
  pond_status_t status = zeroed ? zero(pool, request) : POND_OK;
  if (status == POND_OK && !pond_records_reserve(&pool->records, 1)) status = POND_OUT_OF_MEMORY;
  if (status != POND_OK) {
    block->zeroed = false;
    pond_claim_return(pool, block);
    return status;
  }
  bool long_lived = request->stream->timeline || request->captured;
  uint64_t inherited = long_lived || pond_range_finished(pool, block) ? 0 : block->position;
  pool->owners[block->owner]->references--;
  if (pond_table_is_full(&pool->blocks)) pond_table_grow(&pool->blocks);
  publish(pool, block, long_lived ? request->user : pool->owners[POND_OWNER_NOBODY],
          request->requested);
  if (inherited) pond_uses_add(pool, &block->uses, request->owner->index, inherited);
  return POND_OK;
}

static pond_status_t attempt(pond_pool_t *pool, pond_request_t request, pond_timeline_t *timeline,
                             bool zeroed, void **out_ptr) {
  if (pool->released) {
    return POND_FAIL(POND_FAILED_PRECONDITION, "The pool has been released; it only takes frees.");
  }
  if (request.requested > POND_LARGEST_REQUEST || request.alignment > POND_LARGEST_REQUEST) {
    return POND_FAIL(POND_OUT_OF_MEMORY,
                     "Out of memory on %s: cannot allocate %s aligned to %s; neither may pass %s.",
                     pool->device->traits.name, pond_bytes(request.requested).text,
                     pond_bytes(request.alignment).text, pond_bytes(POND_LARGEST_REQUEST).text);
  }
  request.size = pond_round_up(request.requested, pool->alignment);
  POND_TRY(pond_owner_find(pool, timeline, &request.user));
  request.user->references++;
  request.owner = pool->serves_caller ? pool->owners[POND_OWNER_NOBODY] : request.user;
  pond_status_t status = pond_search(pool, &request);
  if (status == POND_OK) status = finish(pool, &request, zeroed);
  if (status == POND_OK) *out_ptr = (void *)request.block->address;
  request.user->references--;
  return status;
}

/* The pools whose callbacks this thread is inside. */
typedef struct frame_t {
  const pond_pool_t *pool;
  const struct frame_t *outer;
} frame_t;

static _Thread_local const frame_t *callback_frames;

static bool can_call_back(const pond_pool_t *pool) {
  if (!pool->options.on_out_of_memory) return false;
  const frame_t *frame = callback_frames;
  while (frame && frame->pool != pool) frame = frame->outer;
  return !frame;
}

/* Runs the program's callback, and returns whether it did any good. Unlocks. */
static bool call_back(pond_pool_t *pool, size_t size) {
  uint64_t live = pool->stats.live_bytes, ceiling = pond_pool_ceiling(pool);
  pond_unlock(&pool->lock);
  const frame_t frame = {pool, callback_frames};
  callback_frames = &frame;
  pool->options.on_out_of_memory(pool, size, pool->options.on_out_of_memory_arg);
  callback_frames = frame.outer;
  pond_lock(&pool->lock);
  return pool->stats.live_bytes < live || pond_pool_ceiling(pool) > ceiling;
}

static POND_NOINLINE pond_status_t alloc_slowly(pond_pool_t *pool, size_t size,
                                                pond_stream_t *stream,
                                                const pond_alloc_options_t *options,
                                                void **out_ptr) {
  POND_TRY(pond_stream_check(pool->device, &stream));
  if (size == 0) return POND_OK;
  POND_TRY(pond_device_check(pool->device));
  pond_request_t request = {
      .requested = size,
      .alignment = pond_max(options->alignment, pool->alignment),
      .never_wait = options->flags & POND_ALLOC_NEVER_WAIT,
      .stream = stream,
  };
  /* A released pool may have memory to give back. */
  pond_device_clean_up(stream->device, POND_CLEAN_IF_READY);
  pond_capture_t capture = pond_capture_enter(stream);
  pond_timeline_t *timeline = capture.lane;
  request.captured = timeline != NULL;
  if (!request.captured) POND_TRY(pond_stream_enter(stream, &timeline));

  pond_stream_retain(stream); /* the callback may release anything */

  pond_pool_enter(pool);
  pond_status_t status;
  for (request.has_second_chance = can_call_back(pool);;) {
    status = attempt(pool, request, timeline, options->flags & POND_ALLOC_ZEROED, out_ptr);
    if (status != POND_OUT_OF_MEMORY || !request.has_second_chance) break;
    request.has_second_chance = call_back(pool, size);
  }
  pool->stats.failures += status == POND_OUT_OF_MEMORY;
  pond_retired_unmap(pool); /* the outcome stands if this fails, and the next search tries again */
  pond_pool_leave(pool);
  if (!request.captured) pond_stream_leave(stream, timeline);
  pond_capture_leave(capture);
  pond_stream_release(stream);
  return status;
}

pond_status_t pond_pool_alloc(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                              void **out_ptr) {
  POND_REQUIRE_OUT(out_ptr);
  POND_REQUIRE(pool);
  const pond_timeline_t *timeline = pond_pool_pinned_timeline(pool, stream);
  if (POND_LIKELY(timeline && size - 1 < POND_LARGEST_REQUEST)) {
    pond_lock(&pool->lock);
    uint64_t address = alloc_quickly(pool, size, timeline);
    pond_unlock(&pool->lock);
    *out_ptr = (void *)address;
    if (POND_LIKELY(address)) return POND_OK;
  }
  static const pond_alloc_options_t defaults;
  return alloc_slowly(pool, size, stream, &defaults, out_ptr);
}

pond_status_t pond_pool_alloc_with(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                                   const pond_alloc_options_t *options, void **out_ptr) {
  POND_REQUIRE_OUT(out_ptr);
  POND_REQUIRE(pool);
  pond_alloc_options_t ours;
  POND_TRY(POND_OPTIONS_READ(&ours, options, flags));
  if (ours.alignment & (ours.alignment - 1)) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "%s: the alignment, %zu, is not a power of two.",
                     __func__, (size_t)ours.alignment);
  }
  if (ours.flags & ~(POND_ALLOC_ZEROED | POND_ALLOC_NEVER_WAIT)) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "%s: unknown flags in %#zx.", __func__,
                     (size_t)ours.flags);
  }
  return alloc_slowly(pool, size, stream, &ours, out_ptr);
}
