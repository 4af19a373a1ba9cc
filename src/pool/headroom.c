#include "pool/headroom.h"

#include "base/status.h"
#include "pool/trim.h"

static uint64_t room_with(const pond_pool_t *pool, uint64_t left) {
  return pond_excess(pool->stats.committed_bytes + left, pool->headroom);
}

uint64_t pond_pool_room(pond_pool_t *pool) {
  uint64_t ceiling = pond_pool_ceiling(pool), left;
  if (!pool->headroom || !pond_source_memory_left(pool->source, &left)) return ceiling;
  return pond_min(ceiling, room_with(pool, left));
}

/* A hook's memory can go back only after a fence, which stalls the program and may ruin a capture.
 * So that is done only for a headroom that the program has insisted on, once half of it is gone,
 * and is not tried again in vain until still more is. */
void pond_headroom_check(pond_pool_t *pool) {
  uint64_t left;
  pool->headroom_checked = pond_rough_time();
  if (!pond_source_memory_left(pool->source, &left)) return;
  if (left >= pool->headroom) pool->least_left = UINT64_MAX;
  if (left >= pond_min(pool->headroom, pool->least_left)) return;
  if (pool->headroom_yields || left >= pool->headroom / 2) {
    pond_shrink(pool, room_with(pool, left));
    return;
  }
  uint64_t fences = atomic_load(&pool->device->fences_ended);
  pond_shrink_fencing(pool, room_with(pool, left), 0);
  if (atomic_load(&pool->device->fences_ended) != fences &&
      pond_source_memory_left(pool->source, &left)) {
    pool->least_left = left;
  }
}

static pond_status_t set(pond_pool_t *pool, uint64_t bytes, bool yields) {
  POND_TRY(pond_device_check(pool->device));
  if (bytes && !pond_source_knows_memory_left(pool->source)) {
    return POND_FAIL(POND_UNAVAILABLE, "%s does not say how much of that memory is left.",
                     pool->device->traits.name);
  }
  pond_pool_enter(pool);
  pool->headroom = bytes;
  pool->headroom_yields = yields;
  uint64_t room = pond_pool_room(pool);
  pond_status_t status =
      pool->stats.committed_bytes > room ? pond_shrink_fencing(pool, room, 0) : POND_OK;
  pond_pool_leave(pool);
  return status;
}

pond_status_t pond_pool_set_headroom(pond_pool_t *pool, uint64_t bytes) {
  POND_REQUIRE(pool);
  return set(pool, bytes, false);
}

pond_status_t pond_pool_prefer_headroom(pond_pool_t *pool, uint64_t bytes) {
  POND_REQUIRE(pool);
  return set(pool, bytes, true);
}
