/* Changing a block's size: where it lies if that can be done, and otherwise by a copy. */
#include "base/status.h"
#include "base/tag.h"
#include "pool/block.h"
#include "pool/free.h"
#include "pool/headroom.h"
#include "pool/pages.h"
#include "pool/request.h"

/* The site of `size` more bytes after a block, if its own stream can have all of them at once. */
static pond_site_t site_after(const pond_pool_t *pool, const pond_range_t *block, uint64_t size) {
  pond_site_t site = {block->next, pond_range_end(block), 0};
  uint64_t end = site.address + size;
  for (const pond_range_t *range = site.first;; range = range->next) {
    bool hole = range->owner == POND_OWNER_UNMAPPED;
    if (pond_range_state(range) != POND_RANGE_IDLE ||
        !(hole || range->owner == POND_OWNER_NOBODY || range->owner == block->owner)) {
      return (pond_site_t){0};
    }
    uint64_t to = pond_round_up(end, pool->arenas[range->arena].page_size);
    if (hole) site.unmapped += pond_min(pond_range_end(range), to) - range->address;
    if (pond_range_end(range) >= end) break;
  }
  return site;
}

static bool suits_its_arena(const pond_pool_t *pool, const pond_range_t *block, uint64_t size) {
  unsigned family = block->arena < POND_ARENA_REGIONS ? POND_ARENA_PAGES : POND_ARENA_REGIONS;
  return pool->plain &&
         pond_arena_for(pool, family, pond_round_up(size, pool->alignment)) == block->arena;
}

/* Grows a block where it lies, if it is its stream's alone and there is room. Unlocks. */
static bool grow(pond_pool_t *pool, pond_range_t *block, uint64_t requested,
                 pond_stream_t *stream) {
  pond_owner_t *owner = pool->owners[block->owner];
  const pond_timeline_t *timeline = pond_pool_pinned_timeline(pool, stream);
  if (block->uses || !timeline || owner->timeline != timeline) return false;
  uint64_t size = pond_round_up(requested, pool->alignment), old_size = block->size;
  if (size > old_size) {
    pond_request_t request = {.requested = size - old_size,
                              .size = size - old_size,
                              .alignment = pool->alignment,
                              .stream = stream,
                              .user = owner,
                              .owner = owner,
                              .ceiling = pond_pool_room(pool),
                              .effort = POND_EFFORT_GROWING};
    pond_site_t site = site_after(pool, block, request.size);
    if (!site.first || pond_assemble(pool, &request, site) != POND_OK || !request.block)
      return false;
    pool->owners[request.block->owner]->references--;
    pond_range_absorb_next(pool, block);
    block->size = old_size; /* an observer is told of it as it was first */
  }
  pond_block_resize(pool, block, size, requested, timeline);
  return true;
}

/* A move that is `optional` waits for nothing, and its failure is not one of the pool's. */
static pond_status_t move(pond_pool_t *pool, const pond_range_t *old, size_t size,
                          pond_stream_t *stream, bool optional, void **out_ptr) {
  const pond_request_t request = {.requested = size,
                                  .label = {old->tag ? old->tag : pond_tag_here(), old->library},
                                  .never_wait = optional,
                                  .fails_quietly = optional,
                                  .stream = stream};
  void *from = (void *)old->address, *to;
  POND_TRY(pond_request_serve(pool, request, &to));
  pond_status_t status =
      pond_stream_copy(stream, to, from, pond_min(size, pond_block_requested(old)));
  if (status == POND_OK) status = pond_pool_free(pool, from, stream);
  if (status == POND_OK) {
    *out_ptr = to;
  } else {
    pond_pool_free(pool, to, stream);
  }
  return status;
}

pond_status_t pond_pool_realloc(pond_pool_t *pool, void *ptr, size_t size, pond_stream_t *stream,
                                void **out_ptr) {
  POND_REQUIRE_OUT(out_ptr);
  POND_REQUIRE(pool);
  if (!ptr) return pond_pool_alloc(pool, size, stream, out_ptr);
  if (size == 0) return pond_pool_free(pool, ptr, stream);
  POND_TRY(pond_stream_check(pool->device, &stream));
  if (pond_pool_is_observed(pool)) pond_observer_before_request();
  pond_pool_enter(pool);
  pond_pool_give_way(pool);
  pond_range_t *block = *pond_table_find(&pool->blocks, (uintptr_t)ptr);
  if (!block || !pond_block_is_held(pool, block)) {
    pond_status_t refusal = pond_refuse_address(pool, "resize", (uintptr_t)ptr);
    pond_pool_leave(pool);
    return refusal;
  }
  const pond_range_t old = *block;
  bool grows = size > pond_block_requested(block);
  bool suits = size <= POND_LARGEST_REQUEST && suits_its_arena(pool, block, size);
  bool has_grown = grows && suits && grow(pool, block, size, stream);
  pond_retired_unmap(pool);
  pond_pool_leave(pool);
  if (grows && !has_grown) return move(pool, &old, size, stream, false, out_ptr);

  /* What is left of a large block is better moved, since it would strand large pages. */
  if (size < pond_block_requested(&old) && !suits) {
    pond_status_t status = move(pool, &old, size, stream, true, out_ptr);
    if (status == POND_OK) return status;
  }
  if (!grows) POND_TRY(pond_block_truncate(pool, ptr, size, stream));
  *out_ptr = ptr;
  return POND_OK;
}
