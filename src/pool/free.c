/* Freeing, and recording the uses that a free has to wait for. */
#include "pool/free.h"

#include <inttypes.h>

#include "base/status.h"
#include "pool/access.h"
#include "pool/checks.h"
#include "pool/lease.h"
#include "pool/region.h"
#include "pool/segment.h"
#include "pool/trim.h"

POND_INLINE bool is_idle(const pond_range_t *range) {
  return pond_range_state(range) == POND_RANGE_IDLE;
}

/* Whether a neighbour needs none of the thought that pond_idle_put() gives to merging: it is not
 * mapped and idle, or it is the same owner's and nothing is lost by its waiting longer. */
POND_INLINE bool is_plain(const pond_pool_t *pool, const pond_range_t *block,
                          const pond_range_t *neighbour) {
  if (!is_idle(neighbour) || neighbour->owner == POND_OWNER_UNMAPPED) return true;
  return neighbour->owner == block->owner &&
         (neighbour->position == block->position || !pool->exact);
}

/* Ends a block that only its own stream has used, in a pool that takes the constant-time paths. */
POND_INLINE void end_quickly(pond_pool_t *pool, pond_range_t **link, pond_owner_t *owner) {
  pond_timeline_t *timeline = owner->timeline;
  pond_tell(pool, POND_DID_FREE, *link, timeline);
  pond_range_t *block = pond_block_unpublish(pool, link, owner);
  block->position = 0;
  if (owner->index != POND_OWNER_NOBODY) {
    block->position = pond_timeline_note(timeline);
    pond_owner_await(pool, owner, block->position, block->size);
  }
  pond_range_t *prev = block->prev, *next = block->next;
  if (POND_UNLIKELY(!is_plain(pool, block, prev) || !is_plain(pool, block, next))) {
    pond_idle_put(pool, block);
    return;
  }
  pond_bins_t *bins = &owner->bins[block->arena];
  if (is_idle(prev) && prev->owner == owner->index) {
    pond_bins_remove(bins, prev);
    pond_range_absorb_prev(pool, block);
  }
  if (is_idle(next) && next->owner == owner->index) {
    pond_bins_remove(bins, next);
    pond_range_absorb_next(pool, block);
  }
  pond_idle_insert(pool, bins, block);
}

/* The common case: a block that one long-lived stream allocated, used and frees. */
POND_INLINE bool free_quickly(pond_pool_t *pool, uint64_t address, pond_timeline_t *timeline) {
  pond_owner_t *owner = pond_owner_of(pool, timeline);
  pond_range_t **link = pond_table_find(&pool->blocks, address);
  if (POND_UNLIKELY(!owner || !*link || (*link)->owner != owner->index || (*link)->uses ||
                    (*link)->leased || !pool->plain)) {
    return false;
  }
  end_quickly(pool, link, owner);
  return true;
}

/* ---- Every other case ---- */

pond_status_t pond_refuse_address(const pond_pool_t *pool, const char *action, uint64_t address) {
  const pond_range_t *range = pond_range_find(pool, address);
  if (range && pond_range_state(range) == POND_RANGE_LIVE &&
      !(range->leased && range->address == address)) {
    return POND_FAIL(POND_INVALID_ARGUMENT,
                     "Cannot %s %#" PRIx64 ": it is %" PRIu64
                     " bytes after the start of a block of "
                     "%" PRIu64 " bytes.",
                     action, address, address - range->address, range->size - range->padding);
  }
  return POND_FAIL(POND_INVALID_ARGUMENT, "Cannot %s %#" PRIx64 ": %s.", action, address,
                   range ? "no live block is there; it may have been freed already"
                         : "it is in no block of this pool");
}

/* Adds a stream's work to a live block's uses. */
static pond_status_t add_use(pond_pool_t *pool, pond_range_t *block, pond_timeline_t *timeline,
                             uint64_t position) {
  if (pond_timeline_is_inherited(timeline)) return POND_OK;
  pond_owner_t *owner;
  POND_TRY(pond_owner_find(pool, timeline, &owner));
  if (owner->index == POND_OWNER_NOBODY || owner->index == block->owner) return POND_OK;
  if (!pond_records_reserve(&pool->records, 1)) return POND_OUT_OF_MEMORY;
  pond_uses_add(pool, &block->uses, owner->index, position);
  return POND_OK;
}

/* Whoever frees a block or records a use. With no timeline, there is no queued work to follow. */
typedef struct {
  pond_capture_t capture;
  pond_timeline_t *timeline;
  uint64_t position;
  uint64_t kept; /* the bytes that stay, when it truncates a block */
} user_t;

static pond_status_t add_user(pond_pool_t *pool, pond_range_t *block, const user_t *user) {
  if (user->capture.timeline) {
    if (pool->owners[block->owner]->timeline == user->capture.timeline) return POND_OK;
    POND_TRY(add_use(pool, block, user->capture.held, POND_GRAPH_POSITION));
  }
  return user->timeline ? add_use(pool, block, user->timeline, user->position) : POND_OK;
}

/* Whether a block of a capture must also wait for its stream, whose later work may have used it. */
static bool needs_its_stream(const pond_range_t *block, pond_timeline_t *capture_timeline) {
  /* Memory that is such a capture timeline's alone goes back to the stream when the graph ends. */
  if (capture_timeline->returns_home) return block->uses || pond_timeline_reached(capture_timeline);
  /* The fence that ends a hook's graph covers that work, unless it has been asked for already. */
  if (pond_timeline_is_fenced(capture_timeline->home))
    return pond_timeline_is_fenced(capture_timeline);
  return !atomic_load(&capture_timeline->capturing);
}

/* Makes a use of the work of the stream that allocated a block. */
static pond_status_t add_allocator(pond_pool_t *pool, pond_range_t *block) {
  if (block->owner == POND_OWNER_NOBODY) return POND_OK;
  pond_timeline_t *timeline = pool->owners[block->owner]->timeline;
  if (timeline->of_graph && timeline->home && needs_its_stream(block, timeline)) {
    POND_TRY(add_use(pool, block, timeline->home, POND_UNTIL_FREE));
  }
  if (!pond_records_reserve(&pool->records, 1)) return POND_OUT_OF_MEMORY;
  pond_uses_add(pool, &block->uses, block->owner, POND_UNTIL_FREE);
  return POND_OK;
}

/* Makes a range that is no longer a block idle, until its uses have ended. Unlocks. */
static void make_idle(pond_pool_t *pool, pond_range_t *range) {
  for (pond_use_t *use = range->uses; use; use = use->link) {
    pond_owner_t *user = pool->owners[use->owner];
    if (use->position == POND_UNTIL_FREE) use->position = pond_timeline_now(user->timeline);
    if (pool->passes_through || pool->poisons)
      pond_pool_remind(pool, user->timeline, use->position);
    pond_owner_await(pool, user, use->position, range->size);
  }
  pond_range_own_by_uses(pool, range);
  pond_idle_put(pool, range);
  /* The work may have finished already. If these fail, the next call tries again. */
  if (pool->passes_through) pond_shrink(pool, 0);
  if (pool->poisons) pond_owners_poll(pool, NULL);
}

/* Ends the block at `link`, once its uses and its own stream's work so far have. Unlocks. */
static pond_status_t end_block(pond_pool_t *pool, pond_range_t **link,
                               const pond_timeline_t *freer) {
  pond_range_t *block = *link;
  POND_TRY(add_allocator(pool, block));
  pond_tell(pool, POND_DID_FREE, block, freer);
  pond_block_unpublish(pool, link, pool->owners[block->owner]);
  make_idle(pool, block);
  return POND_OK;
}

pond_status_t pond_block_end(pond_pool_t *pool, pond_range_t **link) {
  pond_owner_t *owner = pool->owners[(*link)->owner];
  if (POND_UNLIKELY((*link)->uses || !pool->plain || !pond_owner_is_fenced(owner) ||
                    owner->timeline->of_graph)) {
    return end_block(pool, link, owner->timeline);
  }
  end_quickly(pool, link, owner);
  return POND_OK;
}

void pond_block_abandon(pond_pool_t *pool, pond_range_t *block) {
  pond_timeline_t *any = atomic_load(&pool->device->any_stream); /* every hook has made it */
  pool->stray_bytes += block->is_abandoned ? 0 : block->size;
  if (add_use(pool, block, any, POND_UNTIL_FREE) == POND_OK &&
      pond_block_end(pool, pond_table_find(&pool->blocks, block->address)) == POND_OK) {
    return;
  }
  block->is_abandoned = true;
  pool->has_abandoned = true;
}

/* Ending a block may unlock, and the table may change meanwhile. So each search starts afresh. */
void pond_abandoned_end(pond_pool_t *pool) {
  while (pool->has_abandoned) {
    pond_range_t *found = NULL;
    for (size_t i = 0; i < pool->blocks.size && !found; i++) {
      for (found = pool->blocks.buckets[i]; found && !found->is_abandoned;) found = found->link;
    }
    pool->has_abandoned = false;
    if (!found) return;
    pond_block_abandon(pool, found);
    if (pool->has_abandoned) return;
    pool->has_abandoned = true;
  }
}

/* Returns a range that stands for a block's bytes from `size` on, with all the block's uses and in
 * no ring yet; or NULL if there is no memory for that. */
static pond_range_t *describe_tail(pond_pool_t *pool, const pond_range_t *block, uint64_t size) {
  size_t records = 1;
  for (const pond_use_t *use = block->uses; use; use = use->link) records++;
  if (!pond_records_reserve(&pool->records, records + 2)) return NULL;
  pond_range_t *tail = pond_record_take(&pool->records);
  *tail = (pond_range_t){.address = block->address + size,
                         .size = block->size - size,
                         .owner = block->owner,
                         .arena = block->arena};
  for (const pond_use_t *use = block->uses; use; use = use->link) {
    pond_uses_add(pool, &tail->uses, use->owner, use->position);
  }
  if (add_allocator(pool, tail) == POND_OK) return tail;
  pond_uses_drop(pool, tail->uses);
  pond_record_drop(&pool->records, tail);
  return NULL;
}

static pond_status_t truncate_block(pond_pool_t *pool, uint64_t address, const user_t *user) {
  pond_range_t *block = *pond_table_find(&pool->blocks, address), *tail = NULL;
  if (!pond_block_is_held(pool, block)) return pond_refuse_address(pool, "resize", address);
  POND_TRY(add_user(pool, block, user));
  /* A guard cannot move while queued work may still use the bytes where it would go. */
  if (pool->passes_through || pool->debug || pool->poisons) return POND_OK;
  uint64_t size = pond_round_up(user->kept, pool->alignment);
  if (size < block->size && !(tail = describe_tail(pool, block, size))) return POND_OK;
  pond_block_resize(pool, block, size, user->kept, user->timeline);
  if (!tail) return POND_OK;
  tail->prev = block;
  tail->next = block->next;
  block->next = tail->next->prev = tail;
  make_idle(pool, tail);
  return POND_OK;
}

static pond_status_t free_block(pond_pool_t *pool, uint64_t address, const user_t *user) {
  pond_range_t **link = pond_table_find(&pool->blocks, address);
  if (!pond_block_is_held(pool, *link)) return pond_refuse_address(pool, "free", address);
  POND_TRY(add_user(pool, *link, user));
  return end_block(pool, link, user->timeline);
}

static pond_status_t use_block(pond_pool_t *pool, uint64_t address, const user_t *user) {
  pond_range_t *block = *pond_table_find(&pool->blocks, address);
  if (!block) block = pond_range_find(pool, address);
  if (!block || pond_range_state(block) != POND_RANGE_LIVE || !pond_block_is_held(pool, block) ||
      address >= pond_range_end(block) - block->padding) {
    return pond_refuse_address(pool, "record a use of", address);
  }
  POND_TRY(add_user(pool, block, user));
  pond_tell(pool, POND_DID_USE, block, user->timeline);
  return POND_OK;
}

/* Finds where a stream's work so far ends. A stream that may vanish leaves its event now. */
static pond_status_t enter_user(pond_stream_t *stream, user_t *out_user) {
  *out_user = (user_t){pond_capture_enter(stream), NULL, POND_UNTIL_FREE, 0};
  if (out_user->capture.timeline) {
    out_user->timeline = out_user->capture.own;
    if (out_user->timeline && !stream->timeline) {
      out_user->position = pond_timeline_now(out_user->timeline);
    }
    return POND_OK;
  }
  pond_timeline_t *timeline;
  POND_TRY(pond_stream_enter(stream, &timeline));
  pond_status_t status = stream->timeline
                             ? POND_OK
                             : pond_timeline_record(timeline, stream->native, &out_user->position);
  if (status == POND_OK) {
    out_user->timeline = timeline;
  } else {
    pond_stream_leave(stream, timeline);
  }
  return status;
}

static void leave_user(pond_stream_t *stream, const user_t *user) {
  if (user->timeline && !user->capture.timeline) pond_stream_leave(stream, user->timeline);
  pond_capture_leave(user->capture);
}

typedef pond_status_t action_t(pond_pool_t *pool, uint64_t address, const user_t *user);

static POND_NOINLINE pond_status_t on_stream(pond_pool_t *pool, const void *ptr,
                                             pond_stream_t *stream, action_t *action,
                                             uint64_t kept) {
  POND_TRY(pond_stream_check(pool->device, &stream));
  if (pond_device_is(pool->device, POND_DEVICE_INHERITED)) return pond_device_check(pool->device);
  if (pool->debug && action == free_block)
    POND_TRY(pond_checks_before_free(pool, (void *)ptr, stream));
  user_t user;
  pond_status_t status = enter_user(stream, &user);
  if (status != POND_OK && pond_device_is_alive(pool->device)) return status;
  user.kept = kept;
  /* Once this block is gone, this free or another thread's may end the pool and close the device.
   */
  pond_stream_retain(stream);
  pond_pool_enter(pool);
  status = action(pool, (uintptr_t)ptr, &user);
  pond_pool_leave(pool);
  leave_user(stream, &user);
  pond_stream_release(stream);
  return status;
}

pond_status_t pond_pool_free(pond_pool_t *pool, void *ptr, pond_stream_t *stream) {
  POND_REQUIRE(pool);
  if (POND_UNLIKELY(!ptr)) return POND_OK;
  pond_timeline_t *timeline = pond_pool_pinned_timeline(pool, stream);
  if (POND_LIKELY(timeline)) {
    bool leasing = atomic_load_explicit(&pool->leasing, memory_order_acquire);
    if (leasing && pond_lease_free(pool, (uintptr_t)ptr, timeline)) return POND_OK;
    pond_pool_lock_briefly(pool);
    bool done = free_quickly(pool, (uintptr_t)ptr, timeline);
    pond_unlock(&pool->lock);
    if (POND_LIKELY(done)) return POND_OK;
  }
  return on_stream(pool, ptr, stream, free_block, 0);
}

pond_status_t pond_block_truncate(pond_pool_t *pool, void *ptr, uint64_t size,
                                  pond_stream_t *stream) {
  return on_stream(pool, ptr, stream, truncate_block, size);
}

pond_status_t pond_pool_free_after(pond_pool_t *pool, void *ptr, pond_event_t *const *points,
                                   size_t count) {
  pond_pool_enter(pool);
  pond_range_t **link = pond_table_find(&pool->blocks, (uintptr_t)ptr);
  pond_status_t status =
      pond_block_is_held(pool, *link) ? POND_OK : pond_refuse_address(pool, "free", (uintptr_t)ptr);
  for (size_t i = 0; i < count && status == POND_OK; i++) {
    pond_point_t point = points[i]->point;
    if (pond_leaf_peek(points[i]) == POND_OK || point.timeline->device != pool->device) continue;
    status = add_use(pool, *link, point.timeline, point.position);
  }
  if (status == POND_OK) status = end_block(pool, link, pool->owners[(*link)->owner]->timeline);
  pond_pool_leave(pool);
  return status;
}

pond_status_t pond_pool_record_use(pond_pool_t *pool, const void *ptr, pond_stream_t *stream) {
  POND_REQUIRE(pool);
  if (pond_pool_is_observed(pool)) pond_observer_keep_pace();
  return ptr ? on_stream(pool, ptr, stream, use_block, 0) : POND_OK;
}
