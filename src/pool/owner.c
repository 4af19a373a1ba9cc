#include "pool/owner.h"

#include <string.h>

#include "base/heap.h"
#include "base/status.h"
#include "pool/idle.h"

enum { FIRST_OWNER_COUNT = 8 };

static pond_owner_t *create(pond_pool_t *pool, uint32_t index, pond_timeline_t *timeline) {
  if (!pond_map_reserve(&pool->owners_by_stream, 1)) return NULL;
  pond_owner_t *owner = pond_heap_alloc(sizeof *owner);
  if (!owner) return NULL;
  owner->index = index;
  owner->earliest_shared = UINT64_MAX;
  if (timeline) {
    owner->timeline = pond_timeline_retain(timeline);
    owner->listed = true;
    owner->by_stream.hash = timeline->id;
    pond_map_insert(&pool->owners_by_stream, &owner->by_stream);
  }
  pool->stats.bookkeeping_bytes += sizeof *owner;
  return pool->owners[index] = owner;
}

static void destroy(pond_pool_t *pool, pond_owner_t *owner) {
  pool->owners[owner->index] = NULL;
  pool->stats.bookkeeping_bytes -= sizeof *owner;
  if (owner->listed) pond_map_remove(&pool->owners_by_stream, &owner->by_stream);
  if (owner->timeline) pond_timeline_release(owner->timeline);
  pond_heap_free(owner);
}

static pond_status_t resize(pond_pool_t *pool, uint32_t count) {
  pond_owner_t **owners = pond_heap_alloc(count * sizeof(pond_owner_t *));
  if (!owners) return POND_OUT_OF_MEMORY;
  if (pool->owners) memcpy(owners, pool->owners, pool->owner_count * sizeof(pond_owner_t *));
  pond_heap_free(pool->owners);
  pool->owners = owners;
  pool->owner_count = count;
  return POND_OK;
}

pond_status_t pond_owners_init(pond_pool_t *pool) {
  POND_TRY(resize(pool, FIRST_OWNER_COUNT));
  pond_device_t *device = pool->device;
  pond_timeline_t *caller =
      device->traits.default_is_caller ? device->default_stream.timeline : NULL;
  for (uint32_t i = 0; i < POND_OWNER_STREAMS; i++) {
    if (!create(pool, i, i == POND_OWNER_NOBODY ? caller : NULL)) return POND_OUT_OF_MEMORY;
  }
  return POND_OK;
}

void pond_owners_deinit(pond_pool_t *pool) {
  for (uint32_t i = pool->owner_count; i-- > 0;) {
    if (pool->owners[i]) destroy(pool, pool->owners[i]);
  }
  pond_heap_free(pool->owners);
  pond_map_deinit(&pool->owners_by_stream);
}

void pond_owners_disinherit(pond_pool_t *pool) {
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    pond_owner_t *owner = pool->owners[i];
    if (!owner || !owner->listed) continue;
    pond_map_remove(&pool->owners_by_stream, &owner->by_stream);
    owner->listed = false;
  }
}

static uint32_t count_owners(const pond_pool_t *pool) {
  uint32_t count = 0;
  for (uint32_t i = 0; i < pool->owner_count; i++) count += pool->owners[i] != NULL;
  return count;
}

static pond_status_t add(pond_pool_t *pool, pond_timeline_t *timeline, pond_owner_t **out_owner) {
  uint32_t count = count_owners(pool);
  pool->exact |= count > POND_OWNER_STREAMS || pond_timeline_is_fenced(timeline);
  if (count == pool->owner_count) {
    /* Streams come and go, so see who has gone before making room. */
    POND_TRY(pond_owners_poll(pool, NULL));
    if (count_owners(pool) > count / 4 * 3) POND_TRY(resize(pool, 2 * count));
  }
  uint32_t index = POND_OWNER_STREAMS;
  while (pool->owners[index]) index++;
  *out_owner = create(pool, index, timeline);
  return *out_owner ? POND_OK : POND_OUT_OF_MEMORY;
}

pond_status_t pond_owner_find(pond_pool_t *pool, pond_timeline_t *timeline,
                              pond_owner_t **out_owner) {
  *out_owner = pond_owner_of(pool, timeline);
  return *out_owner ? POND_OK : add(pool, timeline, out_owner);
}

/* ---- Uses ---- */

bool pond_range_finished(const pond_pool_t *pool, pond_range_t *range) {
  for (pond_use_t *use = pond_range_first_use(range); use; use = pond_range_next_use(range, use)) {
    if (!pond_use_ended(pool, use)) return false;
  }
  return true;
}

bool pond_range_can_follow(const pond_pool_t *pool, pond_range_t *range, uint32_t requester) {
  for (pond_use_t *use = pond_range_first_use(range); use; use = pond_range_next_use(range, use)) {
    if (use->owner == requester || pond_use_ended(pool, use)) continue;
    if (!pond_use_can_end(pool, use) || pond_owner_is_fenced(pool->owners[use->owner]))
      return false;
  }
  return true;
}

void pond_uses_add(pond_pool_t *pool, pond_use_t **uses, uint32_t owner, uint64_t position) {
  pond_use_t *use = *uses;
  while (use && use->owner != owner) use = use->link;
  if (use) {
    use->position = pond_max(use->position, position);
    return;
  }
  use = pond_record_take(&pool->records);
  use->owner = owner;
  use->position = position;
  use->link = *uses;
  *uses = use;
  pool->owners[owner]->references++;
}

static void unlink_use(pond_pool_t *pool, pond_use_t **link) {
  pond_use_t *use = *link;
  *link = use->link;
  pool->owners[use->owner]->references--;
  pond_record_drop(&pool->records, use);
}

void pond_uses_drop(pond_pool_t *pool, pond_use_t *uses) {
  while (uses) unlink_use(pool, &uses);
}

static void note_shared(pond_pool_t *pool, const pond_use_t *uses) {
  for (const pond_use_t *use = uses; use; use = use->link) {
    pond_owner_t *owner = pool->owners[use->owner];
    owner->earliest_shared = pond_min(owner->earliest_shared, use->position);
  }
}

void pond_range_own_by_uses(pond_pool_t *pool, pond_range_t *range) {
  for (pond_use_t **link = &range->uses; *link;) {
    if (pond_use_ended(pool, *link)) {
      unlink_use(pool, link);
    } else {
      link = &(*link)->link;
    }
  }
  pond_use_t *uses = range->uses;
  if (uses && uses->link) {
    range->owner = POND_OWNER_SEVERAL;
    note_shared(pool, uses);
  } else {
    range->owner = uses ? uses->owner : POND_OWNER_NOBODY;
    range->position = uses ? uses->position : 0;
    pond_uses_drop(pool, uses);
  }
}

/* ---- Polling ---- */

static bool some_use_ended(const pond_pool_t *pool, pond_range_t *range) {
  for (pond_use_t *use = pond_range_first_use(range); use; use = pond_range_next_use(range, use)) {
    if (pond_use_ended(pool, use)) return true;
  }
  return false;
}

/* Takes out of an owner's bins the ranges of which a use has ended, or `all`, and lists them. None
 * can go back during the walk, since going back merges ranges. */
static pond_range_t *take_out(pond_pool_t *pool, pond_owner_t *owner, bool all) {
  pond_range_t *list = NULL;
  for (unsigned arena = 0; arena < POND_ARENA_COUNT; arena++) {
    pond_bins_t *bins = &owner->bins[arena];
    for (pond_range_t *range = pond_bins_next_largest(bins, NULL), *next; range; range = next) {
      next = pond_bins_next_largest(bins, range);
      if (!all && !some_use_ended(pool, range)) {
        if (range->owner == POND_OWNER_SEVERAL) note_shared(pool, range->uses);
        continue;
      }
      pond_bins_remove(bins, range);
      pond_range_set_state(range, POND_RANGE_CLAIMED);
      range->link = list;
      list = range;
    }
  }
  return list;
}

/* Passes on each of an owner's ranges of which a use has ended. */
static void sweep(pond_pool_t *pool, pond_owner_t *owner) {
  for (pond_range_t *range = take_out(pool, owner, false), *next; range; range = next) {
    next = range->link;
    if (range->owner != POND_OWNER_SEVERAL) range->uses = NULL;
    pond_range_own_by_uses(pool, range);
    pond_idle_put(pool, range);
  }
  owner->swept = owner->reached;
}

/* Under a hook, a graph that is known to have finished leaves its memory to the stream that it was
 * captured on. What else is gone, and waits for a fence, needs no bins of its own. */
static pond_owner_t *heir_of(const pond_pool_t *pool, const pond_owner_t *owner) {
  pond_timeline_t *timeline = owner->timeline;
  pond_owner_t *any = pond_any_owner(pool);
  if (timeline->returns_home) {
    pond_owner_t *home = pond_owner_of(pool, timeline->home);
    return owner->reached == 0 ? NULL : home ? home : any;
  }
  bool is_over = pond_owner_is_fenced(owner) && owner->references == 0 &&
                 owner->needed > owner->reached && !pond_timeline_has_stream(timeline);
  return is_over && owner != any ? any : NULL;
}

static void bequeath(pond_pool_t *pool, pond_owner_t *owner, pond_owner_t *heir) {
  for (pond_range_t *range = take_out(pool, owner, true), *next; range; range = next) {
    next = range->link;
    if (heir == pond_any_owner(pool)) pool->stray_bytes += range->size;
    range->owner = heir->index;
    range->position = heir->needed = pond_timeline_now(heir->timeline);
    pond_idle_put(pool, range);
  }
}

static bool is_gone(const pond_pool_t *pool, const pond_owner_t *owner) {
  for (unsigned arena = 0; arena < POND_ARENA_COUNT; arena++) {
    if (owner->bins[arena].rows) return false;
  }
  return owner->references == 0 && !pond_timeline_has_stream(owner->timeline) &&
         owner != pond_any_owner(pool);
}

bool pond_owners_are_awaited(const pond_pool_t *pool) {
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    if (pool->owners[i] && pool->owners[i]->needed > pool->owners[i]->reached) return true;
  }
  return false;
}

/* Work that will never run counts as finished. */
static pond_status_t poll_owner(const pond_pool_t *pool, const pond_owner_t *owner,
                                uint64_t *out_reached) {
  *out_reached = POND_UNTIL_FREE - 1;
  if (pond_timeline_is_inherited(owner->timeline) ||
      pond_device_is(pool->device, POND_DEVICE_LOST)) {
    return POND_OK;
  }
  pond_status_t status = pond_timeline_poll(owner->timeline, owner->needed);
  *out_reached = pond_timeline_reached(owner->timeline);
  return status;
}

pond_status_t pond_owners_poll(pond_pool_t *pool, const pond_owner_t *keeper) {
  pond_status_t status = POND_OK;
  bool shared_use_ended = false;
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    pond_owner_t *owner = pool->owners[i];
    if (!owner) continue;
    uint64_t reached;
    pond_status_t polled = poll_owner(pool, owner, &reached);
    if (polled != POND_OK) status = polled;
    pool->retiring_changed |= reached > owner->reached && owner->needed > owner->reached;
    if (reached > owner->reached && pond_owner_is_fenced(owner)) owner->unrecorded = 0;
    if (reached > owner->reached && owner == pond_any_owner(pool)) pool->stray_bytes = 0;
    owner->reached = reached;
    if (reached < owner->earliest_shared) continue;
    owner->earliest_shared = UINT64_MAX; /* until the sweep finds it again */
    shared_use_ended = true;
  }
  if (shared_use_ended) sweep(pool, pool->owners[POND_OWNER_SEVERAL]);

  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    pond_owner_t *owner = pool->owners[i];
    if (!owner || owner == keeper) continue;
    pond_owner_t *heir = heir_of(pool, owner);
    if (heir) bequeath(pool, owner, heir);
    if (owner->swept != owner->reached) sweep(pool, owner);
    if (is_gone(pool, owner)) destroy(pool, owner);
  }
  return status;
}
