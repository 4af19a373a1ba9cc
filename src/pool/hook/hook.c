/* The calls of hook.h. A hook's blocks belong to fenced streams; see device/timeline/fence.h. */
#include <millpond/hook.h>

#include "base/heap.h"
#include "base/status.h"
#include "base/tag.h"
#include "pool/end.h"
#include "pool/hook/graphs.h"
#include "pool/hook/streams.h"
#include "pool/limits.h"
#include "pool/order/poll.h"
#include "pool/policy/fallback.h"
#include "pool/report/notify.h"
#include "pool/serve.h"
#include "pool/supply/headroom.h"

struct pond_hook_t {
  pond_pool_t *pool; /* which it keeps alive, as a call in progress does */
  pond_tag_t library;
  pond_quota_t quota;
  pond_stream_t *default_stream;
  pond_stream_t any_stream;
  pond_hook_streams_t streams;
};

pond_status_t pond_hook_create(pond_pool_t *pool, pond_tag_t library, pond_hook_t **out_hook) {
  POND_REQUIRE_OUT(out_hook);
  POND_REQUIRE(pool);
  pond_device_t *device = pool->device;
  if (library > POND_MOST_LIBRARIES)
    return POND_FAIL(POND_INVALID_ARGUMENT, "%u is not a library.", library);
  if (!device->ops->synchronize || device->traits.default_is_caller) {
    return POND_FAIL(POND_UNAVAILABLE, "Hooks are for GPUs and for sim, and not for %s.",
                     device->traits.name);
  }
  POND_TRY(pond_device_check(device));
  pond_timeline_t *any = pond_device_any_stream(device);
  pond_hook_t *hook = any ? pond_heap_alloc(sizeof *hook) : NULL;
  if (!hook) return POND_OUT_OF_MEMORY;
  hook->default_stream = pond_stream_create_fenced(device, NULL, device->default_stream.timeline);
  if (!hook->default_stream) {
    pond_heap_free(hook);
    return POND_OUT_OF_MEMORY;
  }
  hook->pool = hook->streams.pool = pool;
  pond_mutex_init(&hook->streams.lock, POND_RANK_HOOK_STREAMS);
  hook->library = library;
  hook->any_stream = (pond_stream_t){device, NULL, any, NULL, 1};
  pond_owner_t *owner;
  pond_pool_enter(pool);
  pond_status_t status = pond_owner_find_or_add(&pool->order, any, &owner);
  pond_unlock(&pool->lock.mutex);
  if (status == POND_OK) {
    *out_hook = hook;
  } else {
    pond_hook_release(hook);
  }
  return status;
}

void pond_hook_release(pond_hook_t *hook) {
  if (!hook) return;
  pond_hook_streams_clear(&hook->streams);
  pond_stream_release(hook->default_stream);
  pond_lock(&hook->pool->lock.mutex);
  pond_pool_leave(hook->pool);
  pond_heap_free(hook);
}

static bool is_default(const pond_hook_t *hook, const void *native) {
  return !native || native == hook->pool->device->traits.default_alias;
}

static pond_status_t ask_capture(const pond_hook_t *hook, void *native, uint64_t *out_capture) {
  pond_device_t *device = hook->pool->device;
  *out_capture = 0;
  if (native == POND_HOOK_ANY_STREAM || is_default(hook, native) || !device->ops->capture_of)
    return POND_OK;
  POND_TRY(pond_device_check(device));
  return device->ops->capture_of(device, native, out_capture);
}

static pond_status_t check_flags(uint32_t flags) {
  if (!(flags & ~(POND_HOOK_LONG_LIVED | POND_HOOK_FOR_ANY_STREAM))) return POND_OK;
  return POND_FAIL(POND_INVALID_ARGUMENT, "A hook has no such flags as %#x.", flags);
}

/* ---- Allocating ---- */

POND_INLINE void *alloc_quickly(pond_hook_t *hook, size_t size, const pond_stream_t *stream,
                                pond_label_t label) {
  pond_pool_t *pool = hook->pool;
  pond_timeline_t *timeline = pond_pool_fast_timeline(pool, stream);
  if (POND_UNLIKELY(!timeline || size > POND_LARGEST_REQUEST)) return NULL;
  pond_lock(&pool->lock.mutex);
  const pond_range_t *block = NULL;
  if (POND_LIKELY(!pool->slow && pond_quota_has_room(&hook->quota, size) &&
                  !pond_headroom_check_is_due(&pool->supply.headroom)))
    block = pond_block_take_quickly(&pool->partition, size, timeline, label);
  void *ptr = block ? (void *)block->address : NULL;
  if (POND_LIKELY(block)) {
    hook->quota.live_bytes += size;
    pond_notify(pool, POND_OP_ALLOC, block, timeline);
  }
  pond_unlock(&pool->lock.mutex);
  return ptr;
}

static POND_NOINLINE pond_status_t alloc_slowly(pond_hook_t *hook, size_t size,
                                                pond_stream_t *stream, pond_label_t label,
                                                void **out_ptr) {
  pond_pool_t *pool = hook->pool;
  POND_TRY(pond_device_check(pool->device));
  pond_lock(&pool->lock.mutex);
  if (pond_headroom_check_is_due(&pool->supply.headroom))
    pond_headroom_check_may_unlock(&pool->supply, &pool->partition);
  pond_pool_unlock(pool);
  const pond_request_t request = {.requested = size,
                                  .label = label,
                                  .quota = &hook->quota,
                                  .for_any_stream = stream == &hook->any_stream,
                                  .stream = stream};
  return pond_pool_serve(pool, &request, out_ptr);
}

POND_INLINE pond_status_t alloc_on(pond_hook_t *hook, size_t size, pond_stream_t *stream,
                                   pond_label_t label, void **out_ptr) {
  *out_ptr = alloc_quickly(hook, size, stream, label);
  return POND_LIKELY(*out_ptr) ? POND_OK : alloc_slowly(hook, size, stream, label, out_ptr);
}

pond_status_t pond_hook_alloc(pond_hook_t *hook, size_t size, void *stream, uint32_t flags,
                              void **out_ptr) {
  POND_REQUIRE_OUT(out_ptr);
  POND_REQUIRE(hook);
  POND_TRY(check_flags(flags));
  if (size == 0) return POND_OK;
  pond_pool_t *pool = hook->pool;
  if (pond_pool_is_observed(pool)) pond_observer_before_request();
  const pond_label_t label = {pond_tag_here(), hook->library};
  if (POND_UNLIKELY(flags & POND_HOOK_FOR_ANY_STREAM)) {
    uint64_t capture;
    POND_TRY(ask_capture(hook, stream, &capture));
    if (!capture) stream = POND_HOOK_ANY_STREAM;
  }
  if (stream == POND_HOOK_ANY_STREAM)
    return alloc_slowly(hook, size, &hook->any_stream, label, out_ptr);
  if (is_default(hook, stream) || pond_partition_is_pinned(&pool->partition))
    return alloc_on(hook, size, hook->default_stream, label, out_ptr);

  pond_stream_t *fenced;
  pond_found_graph_t *graph;
  POND_TRY(pond_device_check(pool->device));
  POND_TRY(pond_hook_stream_find(&hook->streams, stream, flags & POND_HOOK_LONG_LIVED, &fenced));
  pond_status_t status = pond_found_capture_begin(fenced, &graph);
  if (status == POND_OK) status = alloc_on(hook, size, fenced, label, out_ptr);
  pond_found_capture_end(graph);
  pond_stream_release(fenced);
  return status;
}

/* ---- Freeing ---- */

/* The hook's block at `ptr`, as its link in the table, or NULL. Caller holds the pool's lock. */
POND_INLINE pond_range_t **find_block(const pond_hook_t *hook, const void *ptr) {
  pond_range_t **link = pond_table_find(&hook->pool->index.blocks, (uintptr_t)ptr);
  const pond_range_t *block = *link;
  bool is_ours =
      block && !block->is_cached && !block->is_put_off && block->library == hook->library;
  return POND_LIKELY(is_ours) ? link : NULL;
}

static POND_NOINLINE void end_slowly_may_unlock(pond_pool_t *pool, pond_range_t **link,
                                                bool is_ordered) {
  const pond_timeline_t *own = pond_owner_of(&pool->order, *link)->timeline;
  if (!is_ordered || pond_block_end_may_unlock(pool, link, own) != POND_OK)
    pond_block_end_after_all_may_unlock(pool, *link);
}

/* Unless `is_ordered`, nobody has the block before a fence. */
POND_INLINE pond_status_t end_block(pond_hook_t *hook, void *ptr, bool is_ordered) {
  pond_pool_t *pool = hook->pool;
  pond_lock(&pool->lock.mutex);
  pond_range_t **link = find_block(hook, ptr);
  if (POND_UNLIKELY(!link)) {
    pond_unlock(&pool->lock.mutex);
    return POND_FAIL(POND_INVALID_ARGUMENT, "Cannot free %p: it is no live block of this hook's.",
                     ptr);
  }
  const pond_range_t *block = *link;
  pond_owner_t *owner = pond_owner_of(&pool->order, block);
  hook->quota.live_bytes = pond_excess(hook->quota.live_bytes, pond_block_requested(block));
  if (POND_LIKELY(is_ordered && !block->uses && !pool->slow && pond_owner_is_fenced(owner) &&
                  !owner->timeline->of_graph)) {
    pond_notify(pool, POND_OP_FREE, block, owner->timeline);
    pond_block_end_quickly(&pool->partition, link, owner);
  } else {
    end_slowly_may_unlock(pool, link, is_ordered);
  }
  pond_pool_unlock(pool);
  return POND_OK;
}

/* False if the stream's work cannot be followed by an event, as while it captures. */
static bool follow(pond_hook_t *hook, void *ptr, void *native) {
  pond_stream_t stream = {hook->pool->device, native, NULL, NULL, 1}; /* it needs no heap */
  return native != POND_HOOK_ANY_STREAM && !pond_stream_graph(&stream) &&
         pond_pool_record_use(hook->pool, ptr, is_default(hook, native) ? NULL : &stream) ==
             POND_OK;
}

static POND_NOINLINE pond_status_t free_after(pond_hook_t *hook, void *ptr, size_t count,
                                              void *const *streams) {
  pond_pool_t *pool = hook->pool;
  pond_lock(&pool->lock.mutex);
  pond_range_t **link = find_block(hook, ptr);
  pond_timeline_t *own = link ? pond_owner_of(&pool->order, *link)->timeline : NULL;
  if (own) pond_timeline_retain(own);
  pond_unlock(&pool->lock.mutex);
  if (!own) return end_block(hook, ptr, true);

  /* A pinned block's next user is the CPU, which no stream holds back. */
  bool is_on_default =
      own == hook->default_stream->timeline && !pond_partition_is_pinned(&pool->partition);
  void *own_native = NULL;
  bool is_ordered = true;
  for (size_t i = 0; i < count; i++) {
    if (is_on_default && is_default(hook, streams[i])) continue;
    if (pond_hook_stream_is(&hook->streams, streams[i], own)) {
      own_native = streams[i];
    } else {
      is_ordered &= follow(hook, ptr, streams[i]);
    }
  }
  pond_timeline_release(own);
  POND_TRY(end_block(hook, ptr, is_ordered));
  if (own_native) pond_hook_stream_note_free(&hook->streams, own_native);
  return POND_OK;
}

pond_status_t pond_hook_free(pond_hook_t *hook, void *ptr, size_t count, void *const *streams) {
  POND_REQUIRE(hook);
  if (count) POND_REQUIRE(streams);
  if (!ptr || pond_device_is(hook->pool->device, POND_DEVICE_INHERITED)) return POND_OK;
  return POND_LIKELY(count == 0) ? end_block(hook, ptr, true)
                                 : free_after(hook, ptr, count, streams);
}

pond_status_t pond_hook_record_use(pond_hook_t *hook, const void *ptr, void *stream) {
  POND_REQUIRE(hook);
  if (stream == POND_HOOK_ANY_STREAM)
    return pond_pool_record_use(hook->pool, ptr, &hook->any_stream);
  pond_found_graph_t *graph;
  pond_stream_t *imported;
  POND_TRY(pond_stream_import(hook->pool->device, stream, 0, &imported));
  pond_status_t status = pond_found_capture_begin(imported, &graph);
  if (status == POND_OK) status = pond_pool_record_use(hook->pool, ptr, imported);
  pond_found_capture_end(graph);
  pond_stream_release(imported);
  return status;
}

/* ---- The rest ---- */

pond_status_t pond_hook_begin_capture(pond_hook_t *hook, pond_graph_t *graph, void *stream,
                                      uint32_t flags) {
  POND_REQUIRE(hook);
  POND_REQUIRE(graph);
  POND_TRY(check_flags(flags));
  if (is_default(hook, stream) || stream == POND_HOOK_ANY_STREAM)
    return pond_graph_begin_capture(graph, hook->default_stream); /* which refuses it */
  pond_stream_t *fenced;
  POND_TRY(pond_device_check(hook->pool->device));
  POND_TRY(pond_hook_stream_find(&hook->streams, stream, flags & POND_HOOK_LONG_LIVED, &fenced));
  pond_status_t status = pond_graph_begin_capture(graph, fenced);
  pond_stream_release(fenced);
  return status;
}

pond_status_t pond_hook_set_limit(pond_hook_t *hook, uint64_t limit_bytes) {
  POND_REQUIRE(hook);
  pond_lock(&hook->pool->lock.mutex);
  hook->quota.limit_bytes = limit_bytes;
  pond_unlock(&hook->pool->lock.mutex);
  return POND_OK;
}

pond_status_t pond_hook_may_wait(pond_hook_t *hook, void *stream) {
  POND_REQUIRE(hook);
  pond_pool_t *pool = hook->pool;
  pond_device_t *device = pool->device;
  if (!pond_device_is_alive(device)) return POND_OK;
  pond_lock(&pool->lock.mutex);
  const pond_owner_t *any = pond_any_stream_owner(&pool->order);
  bool is_due = any->needed > atomic_load(&device->fences_ended) &&
                any->unrecorded > pond_max(64 * POND_MIB, pool->partition.usage.live_bytes / 2);
  pond_unlock(&pool->lock.mutex);
  if (!is_due) return POND_OK;
  uint64_t capture;
  POND_TRY(ask_capture(hook, stream, &capture));
  pond_status_t status = capture ? POND_OK : pond_fence(device, 0);
  if (status != POND_OK) return status == POND_FAILED_PRECONDITION ? POND_OK : status;
  pond_lock(&pool->lock.mutex);
  status = pond_order_poll_may_unlock(&pool->order, NULL);
  pond_unlock(&pool->lock.mutex);
  return status;
}

pond_status_t pond_hook_trim(pond_hook_t *hook) {
  POND_REQUIRE(hook);
  return pond_pool_trim_with_timeout(hook->pool, 0, POND_HOOK_GATE_TIMEOUT);
}
