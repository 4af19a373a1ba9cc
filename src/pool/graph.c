/* What the start of a capture means for blocks that are live already. */
#include "base/status.h"
#include "device/device.h"
#include "pool/lease.h"
#include "pool/roster.h"

static bool is_used_until_free(const pond_range_t *block, const pond_owner_t *owner) {
  const pond_use_t *use = block->uses;
  while (use && use->owner != owner->index) use = use->link;
  return block->owner == owner->index || (use && use->position == POND_UNTIL_FREE);
}

/* Work on a stream may use such a block without telling us, and so may what the stream captures. */
static pond_status_t keep_blocks(pond_pool_t *pool, const pond_timeline_t *timeline,
                                 pond_timeline_t *keeper) {
  if (!pond_owner_of(pool, timeline)) return POND_OK;
  pond_leases_revoke(pool);
  pond_owner_t *graph;
  POND_TRY(pond_owner_find(pool, keeper, &graph));
  const pond_owner_t *owner = pond_owner_of(pool, timeline);
  for (size_t i = 0; owner && i < pool->blocks.size; i++) {
    for (pond_range_t *block = pool->blocks.buckets[i]; block; block = block->link) {
      if (!is_used_until_free(block, owner)) continue;
      if (!pond_records_reserve(&pool->records, 1)) return POND_OUT_OF_MEMORY;
      pond_uses_add(pool, &block->uses, graph->index, POND_GRAPH_POSITION);
    }
  }
  return POND_OK;
}

pond_status_t pond_graph_begin_capture(pond_graph_t *graph, pond_stream_t *stream) {
  POND_REQUIRE(graph);
  POND_REQUIRE(stream);
  pond_timeline_t *timeline;
  POND_TRY(pond_capture_prepare(graph, stream, &timeline));
  pond_status_t status = POND_OK;
  for (pond_pool_t *pool = NULL; timeline && (pool = pond_roster_next(stream->device, pool));) {
    if (status == POND_OK) status = keep_blocks(pool, timeline, pond_graph_held_timeline(graph));
  }
  if (status == POND_OK) status = pond_capture_begin(graph, stream, timeline);
  if (timeline) pond_timeline_release(timeline);
  return status;
}
