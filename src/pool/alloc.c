/* Allocating. */
#include <string.h>

#include "base/abi.h"
#include "base/status.h"
#include "base/tag.h"
#include "base/vm.h"
#include "pool/checks.h"
#include "pool/free.h"
#include "pool/lease.h"
#include "pool/pages.h"
#include "pool/request.h"
#include "pool/tide.h"

/* From this size, fresh pages cost less than clearing: most such blocks are used thinly or late. */
#define LEAST_TO_DISCARD (32 * POND_MIB)
#define MOST_TO_CLEAR_QUICKLY (16 << 10) /* without asking whether it is zero already */

/* Returns 0 for anything but the common case. */
POND_INLINE uint64_t alloc_quickly(pond_pool_t *pool, uint64_t size, const pond_stream_t *stream,
                                   pond_label_t label) {
  pond_timeline_t *timeline = pond_pool_pinned_timeline(pool, stream);
  if (pond_pool_is_observed(pool)) pond_observer_before_request();
  if (POND_UNLIKELY(!timeline || size - 1 >= POND_LARGEST_REQUEST)) return 0;
  if (atomic_load_explicit(&pool->leasing, memory_order_acquire) && size <= POND_LARGEST_LEASE) {
    uint64_t address = pond_lease_alloc(pool, size, timeline, label);
    if (POND_LIKELY(address)) return address;
  }
  pond_pool_lock_briefly(pool);
  const pond_range_t *block = pond_block_take_quickly(pool, size, timeline, label);
  uint64_t address = POND_LIKELY(block) ? block->address : 0;
  if (POND_LIKELY(block)) pond_tell(pool, POND_DID_ALLOC, block, timeline);
  pond_unlock(&pool->lock);
  return address;
}

/* ---- Every other case ---- */

static pond_status_t clear(const pond_pool_t *pool, pond_stream_t *stream, uint64_t from,
                           uint64_t to) {
  const pond_source_t *source = pool->source;
  if (to - from >= LEAST_TO_DISCARD && pond_stream_is_caller(stream) &&
      pond_source_maps_pages(source) && source->visitor_count == 0) {
    uint64_t first = pond_round_up(from, POND_VM_HUGE_PAGE),
             end = pond_round_down(to, POND_VM_HUGE_PAGE);
    if (pond_vm_discard((void *)first, end - first)) {
      POND_TRY(pond_stream_fill(stream, (void *)from, 0, first - from));
      from = end;
    }
  }
  return pond_stream_fill(stream, (void *)from, 0, to - from);
}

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
    status = clear(pool, stream, from, zero_from);
    if (status == POND_OK) status = clear(pool, stream, zero_to, to);
    if (follow_fills(request, &position) != POND_OK) status = POND_DEVICE_ERROR;
  }
  pond_pool_relock(pool);
  pond_claim_assign(pool, block, position ? request->user->index : POND_OWNER_NOBODY, position);
  request->user->needed = pond_max(request->user->needed, position);
  return status;
}

/* A block keeps the dependencies that it inherited. On a long-lived stream its free follows all
 * the stream's work anyway; on another they become a use. */
static pond_status_t finish(pond_pool_t *pool, pond_request_t *request) {
  pond_range_t *block = request->block;
  if (pool->poisons) pond_memory_unpoison(block->address, request->requested);
  pond_status_t status = request->zeroed ? zero(pool, request) : POND_OK;
  if (status == POND_OK && !pond_records_reserve(&pool->records, 1)) status = POND_OUT_OF_MEMORY;
  if (status != POND_OK) {
    block->zeroed = false;
    pond_claim_return(pool, block);
    return status;
  }
  bool long_lived = request->stream->timeline || request->captured;
  bool finished = pond_range_finished(pool, block);
  uint64_t inherited = long_lived || finished ? 0 : block->position;
  pool->owners[block->owner]->references--;
  if (pond_table_is_full(&pool->blocks)) pond_table_grow(&pool->blocks);
  pond_block_publish(pool, block, long_lived ? request->user : pool->owners[POND_OWNER_NOBODY],
                     request->requested, request->label);
  if (request->share) request->share->live_bytes += request->requested;
  pond_checks_on_alloc(pool, block, finished);
  pond_tell(pool, POND_DID_ALLOC, block, request->user->timeline);
  if (inherited) pond_uses_add(pool, &block->uses, request->owner->index, inherited);
  return POND_OK;
}

static pond_status_t attempt(pond_pool_t *pool, pond_request_t request, pond_timeline_t *timeline,
                             void **out_ptr) {
  if (pool->released) {
    return POND_FAIL(POND_FAILED_PRECONDITION, "The pool has been released; it only takes frees.");
  }
  if (request.requested > POND_LARGEST_REQUEST || request.alignment > POND_LARGEST_REQUEST) {
    request.ceiling = UINT64_MAX;
    pond_explain(pool, &request);
    return POND_FAIL(POND_OUT_OF_MEMORY,
                     "Out of memory on %s: cannot allocate %s aligned to %s; neither may pass %s.",
                     pool->device->traits.name, pond_bytes(request.requested).text,
                     pond_bytes(request.alignment).text, pond_bytes(POND_LARGEST_REQUEST).text);
  }
  if (!pond_share_has_room(request.share, request.requested)) {
    request.ceiling = UINT64_MAX;
    return request.fails_quietly ? POND_OUT_OF_MEMORY : pond_explain(pool, &request);
  }
  request.size = pond_round_up(request.requested, pool->alignment) + pond_checks_guard(pool);
  pond_owner_t *heir;
  if (timeline->returns_home) POND_TRY(pond_owner_find(pool, timeline->home, &heir));
  POND_TRY(pond_owner_find(pool, timeline, &request.user));
  request.user->references++;
  /* A hooked library reuses its own pinned memory as soon as the uses that it recorded have ended.
   */
  bool needs_finished = request.for_any_stream ||
                        (pool->serves_caller && !(request.share && pond_pool_is_pinned(pool)));
  request.owner = needs_finished ? pool->owners[POND_OWNER_NOBODY] : request.user;
  pond_status_t status = pond_search(pool, &request);
  if (status == POND_OK) status = finish(pool, &request);
  if (status == POND_OK) *out_ptr = (void *)request.block->address;
  request.user->references--;
  pool->pressed -= request.pressed && pool->pressed; /* a visitor may have forked */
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

/* The callback may make room, so the request is tried again for as long as that does any good. */
static pond_status_t attempt_fully(pond_pool_t *pool, pond_request_t request,
                                   pond_timeline_t *timeline, void **out_ptr) {
  pond_status_t status;
  for (request.fails_quietly = can_call_back(pool);;) {
    status = attempt(pool, request, timeline, out_ptr);
    if (status != POND_OUT_OF_MEMORY || !request.fails_quietly) break;
    request.fails_quietly = call_back(pool, request.requested);
  }
  if (status == POND_OUT_OF_MEMORY) {
    pool->stats.failures++;
    const pond_range_t wish = {.size = request.requested,
                               .library = (uint8_t)request.label.library,
                               .tag = request.label.tag};
    pond_tell(pool, POND_DID_FAIL, &wish, timeline);
  }
  return status;
}

pond_status_t pond_request_serve(pond_pool_t *pool, pond_request_t request, void **out_ptr) {
  pond_stream_t *stream = request.stream;
  POND_TRY(pond_device_check(pool->device));
  request.alignment = pond_max(request.alignment, pool->alignment);
  pond_device_clean_up(stream->device); /* a released pool may have memory to give back */
  pond_capture_t capture = pond_capture_enter(stream);
  pond_timeline_t *timeline = capture.timeline;
  request.captured = timeline != NULL;
  if (!request.captured) POND_TRY(pond_stream_enter(stream, &timeline));

  pond_stream_retain(stream); /* the callback may release anything */

  pond_pool_enter(pool);
  pond_pool_give_way(pool);
  pond_abandoned_end(pool);
  pond_status_t status = request.fails_quietly ? attempt(pool, request, timeline, out_ptr)
                                               : attempt_fully(pool, request, timeline, out_ptr);
  pond_tide_start(pool);
  pond_retired_unmap(pool); /* the outcome stands if this fails, and the next search tries again */
  pond_pool_leave(pool);
  if (!request.captured) pond_stream_leave(stream, timeline);
  pond_capture_leave(capture);
  pond_stream_release(stream);
  return status;
}

static POND_NOINLINE pond_status_t alloc_slowly(pond_pool_t *pool, size_t size,
                                                pond_stream_t *stream,
                                                const pond_alloc_options_t *options,
                                                void **out_ptr) {
  POND_TRY(pond_stream_check(pool->device, &stream));
  if (size == 0) return POND_OK;
  const pond_request_t request = {
      .requested = size,
      .alignment = options->alignment,
      .label = {options->tag ? options->tag : pond_tag_here(), options->library},
      .zeroed = options->flags & POND_ALLOC_ZEROED,
      .never_wait = options->flags & POND_ALLOC_NEVER_WAIT,
      .stream = stream,
  };
  return pond_request_serve(pool, request, out_ptr);
}

pond_status_t pond_pool_alloc(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                              void **out_ptr) {
  POND_REQUIRE_OUT(out_ptr);
  POND_REQUIRE(pool);
  *out_ptr = (void *)alloc_quickly(pool, size, stream, (pond_label_t){pond_tag_here(), 0});
  if (POND_LIKELY(*out_ptr)) return POND_OK;
  static const pond_alloc_options_t defaults;
  return alloc_slowly(pool, size, stream, &defaults, out_ptr);
}

static pond_status_t check_options(const pond_alloc_options_t *options) {
  if (options->alignment & (options->alignment - 1)) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "The alignment, %zu, is not a power of two.",
                     (size_t)options->alignment);
  }
  if (options->flags & ~(POND_ALLOC_ZEROED | POND_ALLOC_NEVER_WAIT)) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "An allocation has unknown flags in %#zx.",
                     (size_t)options->flags);
  }
  if ((options->tag && !pond_tag_exists(options->tag)) || options->library > POND_MOST_LIBRARIES) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "%u and %u are not a tag and a library.", options->tag,
                     options->library);
  }
  return POND_OK;
}

pond_status_t pond_pool_alloc_with(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                                   const pond_alloc_options_t *options, void **out_ptr) {
  POND_REQUIRE_OUT(out_ptr);
  POND_REQUIRE(pool);
  pond_alloc_options_t ours;
  if (POND_UNLIKELY(!options || options->struct_size != sizeof ours)) {
    POND_TRY(POND_OPTIONS_READ(&ours, options, library));
    options = &ours;
  }
  POND_TRY(check_options(options));
  bool zeroed = options->flags & POND_ALLOC_ZEROED;
  bool quick = options->alignment <= pool->alignment &&
               (!zeroed || (size <= MOST_TO_CLEAR_QUICKLY && !stream &&
                            pool->device->traits.default_is_caller));
  const pond_label_t label = {options->tag ? options->tag : pond_tag_here(), options->library};
  if (quick) *out_ptr = (void *)alloc_quickly(pool, size, stream, label);
  if (!quick && pond_pool_is_observed(pool)) pond_observer_before_request();
  if (!*out_ptr) return alloc_slowly(pool, size, stream, options, out_ptr);
  if (zeroed) memset(*out_ptr, 0, size);
  return POND_OK;
}
