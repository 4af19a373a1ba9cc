/* What the start of a capture means for the blocks that are live already. The call is here, and not
 * with the device's other calls on graphs, because it has to go through every pool. */
#include "base/status.h"
#include "pool/core/registry.h"
#include "pool/order/poll.h"

static bool is_used_until_free(const pond_range_t *block, const pond_owner_t *owner) {
  const pond_use_t *use = block->uses;
  while (use && use->owner != owner->number) use = use->link;
  return block->owner == owner->number || (use && use->position == POND_UNTIL_FREE);
}

/* Work on a stream may use such a block without telling us, and so may what the stream captures. */
static pond_status_t hold_blocks(pond_pool_t *pool, const pond_timeline_t *timeline,
                                 pond_timeline_t *held) {
  pond_order_t *order = &pool->order;
  if (!pond_owner_find(order, timeline)) return POND_OK;
  POND_TRY(pond_order_make_room_may_unlock(order, held));
  pond_caches_drain(&pool->caches);
  pond_owner_t *graph;
  POND_TRY(pond_owner_find_or_add(order, held, &graph));
  const pond_owner_t *owner = pond_owner_find(order, timeline);
  if (!owner) return POND_OK;
  POND_EACH_BLOCK(block, &pool->index.blocks) {
    if (is_used_until_free(block, owner))
      POND_TRY(pond_block_add_use(order, block, held, POND_GRAPH_POSITION));
  }
  return POND_OK;
}

pond_status_t pond_graph_begin_capture(pond_graph_t *graph, pond_stream_t *stream) {
  POND_REQUIRE(graph);
  POND_REQUIRE(stream);
  pond_timeline_t *timeline;
  POND_TRY(pond_capture_prepare(graph, stream, &timeline));
  pond_status_t status = POND_OK;
  for (pond_pool_t *pool = NULL; timeline && (pool = pond_registry_next(stream->device, pool));) {
    if (status == POND_OK) status = hold_blocks(pool, timeline, pond_graph_held_timeline(graph));
  }
  if (status == POND_OK) status = pond_capture_begin(graph, stream, timeline);
  if (timeline) pond_timeline_release(timeline);
  return status;
}
