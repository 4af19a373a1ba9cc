/* What the start of a capture means for the blocks that are live already. The call is here, and not
 * with the device's other calls on graphs, because it has to go through every pool. */
#include "base/status.h"
#include "pool/core/registry.h"
#include "pool/order/captures.h"
#include "pool/order/poll.h"

/* A hook begins a capture that it has found again for each request in it. */
static bool is_held_already(const pond_owner_t *owner, const pond_graph_t *graph) {
  const pond_past_capture_t *last = owner->captures;
  return graph->is_found && last && last->is_complete && last->graph->timeline == graph->held;
}

static pond_status_t hold_blocks(pond_pool_t *pool, const pond_timeline_t *timeline,
                                 const pond_graph_t *graph) {
  pond_order_t *order = &pool->order;
  pond_owner_t *owner = pond_owner_find(order, timeline), *held;
  if (!owner || is_held_already(owner, graph)) return POND_OK;
  POND_TRY(pond_order_make_room_may_unlock(order, graph->held));
  pond_caches_drain(&pool->caches);
  POND_TRY(pond_owner_find_or_add(order, graph->held, &held));
  owner = pond_owner_find(order, timeline);
  return owner ? pond_capture_hold_blocks(order, owner, held) : POND_OK;
}

pond_status_t pond_graph_begin_capture(pond_graph_t *graph, pond_stream_t *stream) {
  POND_REQUIRE(graph);
  POND_REQUIRE(stream);
  pond_timeline_t *timeline;
  POND_TRY(pond_capture_prepare(graph, stream, &timeline));
  pond_status_t status = POND_OK;
  for (pond_pool_t *pool = NULL; timeline && (pool = pond_registry_next(stream->device, pool));) {
    if (status == POND_OK) status = hold_blocks(pool, timeline, graph);
  }
  if (status == POND_OK) status = pond_capture_begin(graph, stream, timeline);
  if (timeline) pond_timeline_release(timeline);
  return status;
}
