#include "pool/hook/put_off.h"

#include <millpond/event.h>

#include "pool/hook/uses.h"
#include "pool/policy/reclaim.h"

/* Whether another GPU has finished with a block of pinned memory. */
static bool has_finished(pond_recorded_t *stream) {
  if (stream->is_for_graph) return atomic_load(&stream->is_orphaned);
  if (!stream->end) stream->end = pond_native_end_of_work(stream->device, stream->native);
  bool is_done = false;
  if (stream->end) pond_event_query(stream->end, &is_done);
  return is_done;
}

/* Has the pool wait for a recorded stream. False if that cannot be done yet. */
static bool hand_to_pool(pond_hook_t *hook, pond_extras_t *extras, pond_recorded_t *stream) {
  pond_device_t *device = hook->pool->device;
  bool is_local = stream->device == device;
  if (pond_partition_is_pinned(&hook->pool->partition)) {
    if (!is_local) return has_finished(stream);
    bool is_capturing; /* false after a failure, and then following it fails too */
    pond_native_is_capturing(device, stream->native, &is_capturing);
    if (is_capturing) return false;
  } else if (pond_device_has_declared_capture(device)) {
    return false; /* the end of another GPU's would bring no retry */
  }
  bool is_followed =
      is_local ? pond_hook_follow(hook, extras->ptr, stream->native)
               : pond_hook_follow_other_gpu(hook, extras->ptr, stream->device, stream->native);
  if (!is_followed) extras->needs_fence = true;
  return true;
}

/* Ends the block and destroys its extras, unless some stream must still be waited for. */
static bool try_to_end(pond_hook_t *hook, pond_extras_t *extras) {
  for (pond_recorded_t **link = &extras->streams, *stream; (stream = *link);) {
    if (hand_to_pool(hook, extras, stream)) {
      *link = stream->next;
      pond_recorded_destroy(stream);
    } else {
      link = &stream->next;
    }
  }
  if (extras->streams) return false;

  pond_pool_t *pool = hook->pool;
  pond_lock(&pool->lock.mutex);
  pond_range_t *block = pond_table_find(&pool->index.blocks, (uintptr_t)extras->ptr);
  /* A program that has freed it twice, by pond_pool_free(), may have another block there now. */
  if (block && block->has_extras && block->library == hook->library &&
      !pond_extras_find(hook, extras->ptr)) {
    pond_hook_end_block_may_unlock(hook, block, extras->needs_fence);
  }
  pond_pool_unlock(pool);
  pond_extras_destroy(extras);
  return true;
}

static void push(pond_hook_t *hook, pond_extras_t *extras) {
  POND_ASSERT_HELD(&hook->pool->lock.mutex);
  extras->next_put_off = hook->put_off;
  hook->put_off = extras;
}

static bool can_try(const pond_device_t *device) {
  return !pond_device_has_declared_capture(device) &&
         !pond_device_is(device, POND_DEVICE_INHERITED);
}

/* One thread tries at a time, and has the list to itself meanwhile. */
static void try_all_may_unlock(pond_hook_t *hook) {
  pond_pool_t *pool = hook->pool;
  if (hook->trying_thread || !can_try(pool->device)) return;
  hook->trying_thread = pond_thread_serial();
  pond_extras_t *extras = hook->put_off;
  hook->put_off = NULL;
  for (pond_extras_t *next; extras; extras = next) {
    next = extras->next_put_off;
    pond_unlock(&pool->lock.mutex);
    bool has_ended = try_to_end(hook, extras);
    pond_lock(&pool->lock.mutex);
    if (!has_ended) push(hook, extras);
  }
  hook->trying_thread = 0;
  pond_cond_wake(&pool->lock.changed);
}

/* A request skips the clean-ups while another thread is at them. So before it fails, it waits for
 * that thread's try, and makes its own. */
static uint64_t reclaim(pond_pool_t *pool, size_t size, void *arg) {
  (void)size;
  pond_hook_t *hook = arg;
  if (!can_try(pool->device)) return 0;
  pond_lock(&pool->lock.mutex);
  uint64_t before = hook->quota.live_bytes;
  while (hook->trying_thread && hook->trying_thread != pond_thread_serial())
    pond_cond_wait(&pool->lock.changed, &pool->lock.mutex);
  try_all_may_unlock(hook);
  uint64_t freed = pond_excess(before, hook->quota.live_bytes);
  pond_pool_unlock(pool);
  return freed;
}

/* The hook keeps the device open, so that is never closing. */
static bool retry(pond_cleanup_t *cleanup, bool closing) {
  (void)closing;
  pond_hook_t *hook = POND_CONTAINER(cleanup, pond_hook_t, retry);
  bool may_leave = pond_can_remove_reclaimer();
  pond_lock(&hook->pool->lock.mutex);
  try_all_may_unlock(hook);
  bool is_done = may_leave && !hook->put_off && !hook->trying_thread;
  hook->is_retrying = !is_done;
  pond_unlock(&hook->pool->lock.mutex);
  if (!is_done) return false;
  pond_pool_remove_reclaimer(hook->pool, reclaim, hook);
  pond_hook_release(hook);
  return true;
}

void pond_hook_end_or_put_off(pond_hook_t *hook, pond_extras_t *extras) {
  if (try_to_end(hook, extras)) return;
  pond_lock(&hook->pool->lock.mutex);
  push(hook, extras);
  bool was_retrying = hook->is_retrying;
  hook->is_retrying = true;
  pond_unlock(&hook->pool->lock.mutex);
  if (was_retrying) return;
  pond_count_up(&hook->references);
  pond_pool_add_reclaimer(hook->pool, reclaim, hook); /* without it there are still the retries */
  hook->retry.run = retry;
  pond_device_defer(hook->pool->device, &hook->retry);
}
