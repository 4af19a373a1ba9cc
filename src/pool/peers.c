/* Opening the pages that pools have mapped already to another device. */
#include "base/status.h"
#include "pool/roster.h"
#include "pool/segment.h"
#include "source/pages.h"

static pond_status_t grant_segment(pond_pool_t *pool, const pond_segment_t *segment) {
  uint64_t from = segment->ends->address;
  for (const pond_range_t *range = segment->ends->next;; range = range->next) {
    bool at_end = range == segment->ends;
    if (!at_end && range->owner != POND_OWNER_UNMAPPED) continue;
    uint64_t to = at_end ? pond_range_end(range) : range->address;
    if (to > from) POND_TRY(pond_source_grant(pool->source, from, to - from));
    if (at_end) return POND_OK;
    from = pond_range_end(range);
  }
}

/* The lock is held throughout, so that nothing is unmapped meanwhile. It happens once for a peer.
 */
static pond_status_t grant_pool(pond_pool_t *pool) {
  if (!pond_pool_settle(pool)) {
    return POND_FAIL(POND_FAILED_PRECONDITION, "A visitor cannot allow a peer.");
  }
  for (size_t i = 0; i < pool->segment_count; i++) {
    if (pool->segments[i]->pages) POND_TRY(grant_segment(pool, pool->segments[i]));
  }
  return POND_OK;
}

static pond_status_t grant_pools(pond_device_t *device) {
  atomic_store(&device->has_peers, true);
  pond_status_t status = POND_OK;
  for (pond_pool_t *pool = NULL; (pool = pond_roster_next(device, pool));) {
    if (status == POND_OK) status = grant_pool(pool);
  }
  return status;
}

pond_status_t pond_device_allow_peer(pond_device_t *device, pond_device_t *peer) {
  POND_REQUIRE(device);
  POND_REQUIRE(peer);
  if (device == peer) return POND_OK;
  if (!pond_device_same_platform(device, peer)) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "%s and %s are of two platforms, so cannot be peers.",
                     device->traits.name, peer->traits.name);
  }
  if (!device->ops->allow_peer) {
    return POND_FAIL(POND_UNAVAILABLE, "%s cannot reach the memory of %s.", peer->traits.name,
                     device->traits.name);
  }
  POND_TRY(pond_device_check(peer));
  POND_TRY(device->ops->allow_peer(device, peer));
  return grant_pools(device);
}

pond_status_t pond_device_allow_peers(pond_device_t *device) {
  POND_REQUIRE(device);
  POND_TRY(pond_device_check(device));
  if (!device->ops->allow_peers) return POND_OK;
  POND_TRY(device->ops->allow_peers(device));
  return grant_pools(device);
}
