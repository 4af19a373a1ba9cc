/* Changing a block's size: where it lies if that can be done, and otherwise by a copy. */
#include "base/status.h"
#include "pool/block.h"
#include "pool/pages.h"
#include "pool/request.h"
#include "pool/trim.h"

static bool shrink(pond_pool_t *pool, pond_range_t *block, uint64_t size) {
  if (!pond_records_reserve(&pool->records, 1)) return false;
  pond_owner_t *owner = pool->owners[block->owner];
  pond_range_t *tail = pond_record_take(&pool->records);
  *tail = (pond_range_t){.address = block->address + size,
                         .size = block->size - size,
                         .prev = block,
                         .next = block->next,
                         .owner = block->owner,
                         .arena = block->arena};
  block->next = tail->next->prev = tail;
  block->size = size;
  if (owner->index != POND_OWNER_NOBODY) {
    tail->position = pond_timeline_note(owner->timeline);
    pond_owner_await(pool, owner, tail->position, tail->size);
  }
  pond_idle_put(pool, tail);
  return true;
}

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

/* Unlocks. */
static bool grow(pond_pool_t *pool, pond_range_t *block, uint64_t size, pond_stream_t *stream) {
  pond_owner_t *owner = pool->owners[block->owner];
  pond_request_t request = {.requested = size - block->size,
                            .size = size - block->size,
                            .alignment = pool->alignment,
                            .stream = stream,
                            .user = owner,
                            .owner = owner,
                            .ceiling = pond_pool_room(pool),
                            .effort = POND_EFFORT_GROWING};
  pond_site_t site = site_after(pool, block, request.size);
  if (!site.first || pond_assemble(pool, &request, site) != POND_OK || !request.block) return false;
  pool->owners[request.block->owner]->references--;
  pond_range_absorb_next(pool, block);
  return true;
}

/* Gives the old size and label, and whether the block has been resized where it lies. Unlocks. */
static pond_status_t resize(pond_pool_t *pool, uint64_t address, uint64_t requested,
                            pond_stream_t *stream, pond_range_t *out_old, bool *out_done) {
  pond_range_t *block = *pond_table_find(&pool->blocks, address);
  if (!block || !pond_block_is_held(pool, block))
    return pond_refuse_address(pool, "resize", address);
  *out_old = *block;
  uint64_t size = pond_round_up(requested, pool->alignment);
  unsigned family = block->arena < POND_ARENA_REGIONS ? POND_ARENA_PAGES : POND_ARENA_REGIONS;
  const pond_timeline_t *timeline = pond_pool_pinned_timeline(pool, stream);
  if (!pool->plain || block->uses || !timeline ||
      pool->owners[block->owner]->timeline != timeline || requested > POND_LARGEST_REQUEST ||
      pond_arena_for(pool, family, size) != block->arena) {
    return POND_OK;
  }
  if (size > block->size) *out_done = grow(pool, block, size, stream);
  if (size <= out_old->size) *out_done = size == block->size || shrink(pool, block, size);
  if (!*out_done) return POND_OK;

  /* An observer that is new would introduce the block as it is now, so it is told of it as it was.
   */
  block->size = out_old->size;
  pond_tell(pool, POND_DID_FREE, block, timeline);
  block->size = size;
  block->padding = (uint16_t)(size - requested);
  pool->stats.live_bytes -= pond_block_requested(out_old);
  pond_pool_add_live(pool, requested);
  pond_tell(pool, POND_DID_ALLOC, block, timeline);
  return POND_OK;
}

static pond_status_t move(pond_pool_t *pool, const pond_range_t *old, size_t size,
                          pond_stream_t *stream, void **out_ptr) {
  const pond_alloc_options_t options = {
      .struct_size = sizeof options, .tag = old->tag, .library = old->library};
  void *from = (void *)old->address, *to;
  POND_TRY(pond_pool_alloc_with(pool, size, stream, &options, &to));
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
  pond_range_t old = {0};
  bool done = false;
  pond_pool_enter(pool);
  pond_status_t status = resize(pool, (uintptr_t)ptr, size, stream, &old, &done);
  pond_retired_unmap(pool);
  pond_pool_leave(pool);
  if (done) *out_ptr = ptr;
  return done || status != POND_OK ? status : move(pool, &old, size, stream, out_ptr);
}
