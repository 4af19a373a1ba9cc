/* Owners: the pool's view of each stream, and of how far its work has got. */
#ifndef POND_POOL_OWNER_H
#define POND_POOL_OWNER_H

#include "pool/pool.h"

/* Creates the three owners that are not streams. */
pond_status_t pond_owners_init(pond_pool_t *pool);
void pond_owners_deinit(pond_pool_t *pool);

/* In a new child: keeps the streams of its parent off the constant-time paths. */
void pond_owners_disinherit(pond_pool_t *pool);

/* The owner of a timeline, or NULL if it has none yet. */
POND_INLINE pond_owner_t *pond_owner_of(const pond_pool_t *pool, const pond_timeline_t *timeline) {
  pond_map_node_t *node = pond_map_find(&pool->owners_by_stream, timeline->id, NULL);
  pond_owner_t *owner = POND_LIKELY(node) ? POND_CONTAINER(node, pond_owner_t, by_stream) : NULL;
  return POND_LIKELY(owner && owner->timeline == timeline) ? owner : NULL;
}

/* The owner of memory that any stream may be using, or NULL. Once made, it lasts. */
static inline pond_owner_t *pond_any_owner(const pond_pool_t *pool) {
  const pond_timeline_t *any = atomic_load(&pool->device->any_stream);
  return any ? pond_owner_of(pool, any) : NULL;
}

/* Finds or creates it. Unless something refers to an owner, the next poll may drop it. */
pond_status_t pond_owner_find(pond_pool_t *pool, pond_timeline_t *timeline,
                              pond_owner_t **out_owner);

POND_INLINE bool pond_owner_is_fenced(const pond_owner_t *owner) {
  return owner->timeline && pond_timeline_is_fenced(owner->timeline);
}

/* An event recorded on demand lands behind all that was queued since the free, which would keep
 * other streams from the memory for no reason. So one is recorded whenever this much is freed. */
#define POND_BYTES_PER_EVENT (4 * POND_MIB)

/* Notes that `bytes` of idle memory wait for a stream's `position`. */
POND_INLINE void pond_owner_await(pond_pool_t *pool, pond_owner_t *owner, uint64_t position,
                                  uint64_t bytes) {
  owner->needed = pond_max(owner->needed, position);
  if (POND_UNLIKELY(position >= atomic_load(&owner->timeline->gated_from))) pool->exact = true;
  if (POND_UNLIKELY(pool->exact) && (owner->unrecorded += bytes) >= POND_BYTES_PER_EVENT &&
      !pond_owner_is_fenced(owner)) {
    owner->unrecorded = 0;
    pond_timeline_flush(owner->timeline);
  }
}

/* The uses of a range that is not live, as a list. One that has a single owner is its own use. */
static inline pond_use_t *pond_range_first_use(pond_range_t *range) {
  if (range->owner == POND_OWNER_SEVERAL) return range->uses;
  return range->owner >= POND_OWNER_STREAMS ? range : NULL;
}

static inline pond_use_t *pond_range_next_use(const pond_range_t *range, const pond_use_t *use) {
  return use == range ? NULL : use->link;
}

static inline bool pond_use_ended(const pond_pool_t *pool, const pond_use_t *use) {
  return use->position <= pool->owners[use->owner]->reached;
}

/* Whether a use can be waited for. It cannot if it is behind an event that the program has yet to
 * complete, perhaps only after this request; nor if it is a graph's, or a capture is in the way. */
static inline bool pond_use_can_end(const pond_pool_t *pool, const pond_use_t *use) {
  return pond_timeline_can_reach(pool->owners[use->owner]->timeline, use->position);
}

/* Whether `requester` may order itself after the work on a range that is not live. No stream can
 * wait for a fence, so only its own memory of that kind will do. */
bool pond_range_can_follow(const pond_pool_t *pool, pond_range_t *range, uint32_t requester);

/* Whether all the work on a range that is not live has finished. */
bool pond_range_finished(const pond_pool_t *pool, pond_range_t *range);

/* Adds a use to a list, or extends the one that its stream has there. Takes at most one record,
 * which the caller has reserved. */
void pond_uses_add(pond_pool_t *pool, pond_use_t **uses, uint32_t owner, uint64_t position);
void pond_uses_drop(pond_pool_t *pool, pond_use_t *uses);

/* Gives a range that is in no bin to the owner that its `uses` call for, less those that ended. */
void pond_range_own_by_uses(pond_pool_t *pool, pond_range_t *range);

/* Whether any idle memory or retiring address may still be waiting for a stream. */
bool pond_owners_are_awaited(const pond_pool_t *pool);

/* Asks each stream that memory waits for how far it has got, and passes finished ranges to nobody.
 * `keeper`, if not NULL, keeps its own, which it can use either way. */
pond_status_t pond_owners_poll(pond_pool_t *pool, const pond_owner_t *keeper);

#endif
