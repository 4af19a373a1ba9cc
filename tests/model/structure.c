#include "structure.h"

#include "array.h"
#include "breach.h"
#include "pool/owner.h"
#include "pool/segment.h"

#define SOUND(condition) \
  HOLDS(RULE_STRUCTURE, condition, "structure.c:%d: %s", __LINE__, #condition)
#define CHECK(condition) ((void)SOUND(condition))

/* What the rings hold, to compare with the indexes and the counters. */
typedef struct {
  pond_pool_t *pool;
  size_t *references; /* by owner */
  size_t records, blocks, idle, claimed;
  uint64_t live_bytes, mapped_bytes, reserved_bytes;
} census_t;

static bool owner_exists(const pond_pool_t *pool, uint32_t index) {
  return index < pool->owner_count && pool->owners[index];
}

static size_t count_uses(census_t *census, const pond_use_t *uses) {
  size_t count = 0;
  for (const pond_use_t *use = uses; use; use = use->link, count++) {
    if (!SOUND(use->owner >= POND_OWNER_STREAMS && owner_exists(census->pool, use->owner))) break;
    CHECK(pond_range_state(use) == POND_RANGE_NONE);
    for (const pond_use_t *other = uses; other != use; other = other->link) {
      CHECK(other->owner != use->owner);
    }
    census->references[use->owner]++;
  }
  census->records += count;
  return count;
}

/* Polling goes only as far as `needed`, so work beyond it would never be seen to end. */
static void check_awaited(const pond_pool_t *pool, pond_range_t *range) {
  for (pond_use_t *use = pond_range_first_use(range); use; use = pond_range_next_use(range, use)) {
    CHECK(owner_exists(pool, use->owner) && use->position <= pool->owners[use->owner]->needed);
  }
}

static void count_range(census_t *census, const pond_segment_t *segment, pond_range_t *range) {
  pond_pool_t *pool = census->pool;
  pond_range_state_t state = pond_range_state(range);
  census->records++;
  if (state == POND_RANGE_LIVE) {
    CHECK(*pond_table_find(&pool->blocks, range->address) == range);
    CHECK(range->owner == POND_OWNER_NOBODY || range->owner >= POND_OWNER_STREAMS);
    CHECK(range->padding < range->size);
    census->blocks++;
    census->live_bytes += range->size - range->padding;
    count_uses(census, range->uses);
  } else {
    CHECK(state == POND_RANGE_IDLE || state == POND_RANGE_CLAIMED);
    ++*(state == POND_RANGE_IDLE ? &census->idle : &census->claimed);
    if (range->owner == POND_OWNER_SEVERAL) CHECK(count_uses(census, range->uses) >= 2);
    check_awaited(pool, range);
  }
  census->references[range->owner] += state != POND_RANGE_IDLE;

  if (range->owner == POND_OWNER_UNMAPPED || state == POND_RANGE_CLAIMED) {
    CHECK((range->address | range->size) % segment->page_size == 0);
  } else {
    census->mapped_bytes += range->size;
  }
}

/* Neighbours that wait for the very same thing have no reason to be apart. */
static bool should_have_merged(const pond_range_t *a, const pond_range_t *b) {
  return pond_range_state(a) == POND_RANGE_IDLE && pond_range_state(b) == POND_RANGE_IDLE &&
         a->owner == b->owner && a->owner != POND_OWNER_SEVERAL && a->position == b->position;
}

static void check_ring(census_t *census, const pond_segment_t *segment) {
  const pond_pool_t *pool = census->pool;
  const pond_range_t *ends = segment->ends;
  uint64_t address = ends->address;
  CHECK(pond_range_state(ends) == POND_RANGE_NONE && ends->next->prev == ends);
  for (pond_range_t *range = ends->next; range != ends; range = range->next) {
    if (!SOUND(range->address == address && range->size > 0 && range->next->prev == range) ||
        !SOUND(owner_exists(pool, range->owner) && range->arena < POND_ARENA_COUNT)) {
      return;
    }
    CHECK(range->size % pool->alignment == 0);
    CHECK(range->arena == ends->next->arena);
    CHECK(pool->arenas[range->arena].page_size ==
          (segment->pages ? segment->page_size : POND_NO_PAGES));
    CHECK(!should_have_merged(range, range->next));
    count_range(census, segment, range);
    address += range->size;
  }
  CHECK(address == pond_range_end(ends));
  census->records++;
  census->reserved_bytes += ends->size;
}

/* Returns how many ranges the bin holds. */
static size_t check_bin(const pond_pool_t *pool, const pond_owner_t *owner, unsigned arena,
                        unsigned bin) {
  const pond_range_t *first = owner->bins[arena].first[bin], *range = first;
  size_t count = 0;
  bool among_movable = false;
  do {
    if (!SOUND(pond_range_state(range) == POND_RANGE_IDLE && range->link->bin_prev == range)) break;
    CHECK(range->owner == owner->index && range->arena == arena);
    CHECK(pond_bin_of(range->size) == bin);
    bool movable = pond_range_has_page(range, pool->arenas[arena].page_size);
    CHECK(movable || !among_movable);
    among_movable = movable;
    count++;
    range = range->link;
  } while (range != first);
  return count;
}

/* Returns how many ranges the bins hold. */
static size_t check_bins(const pond_pool_t *pool, const pond_owner_t *owner, unsigned arena) {
  const pond_bins_t *bins = &owner->bins[arena];
  size_t count = 0;
  uint64_t rows = 0;
  for (unsigned row = 0; row < POND_BIN_ROWS; row++) {
    uint32_t columns = 0;
    for (unsigned column = 0; column < 32; column++) {
      if (!bins->first[32 * row + column]) continue;
      columns |= UINT32_C(1) << column;
      count += check_bin(pool, owner, arena, 32 * row + column);
    }
    CHECK(bins->columns[row] == columns);
    rows |= (uint64_t)(columns != 0) << row;
  }
  CHECK(bins->rows == rows);
  return count;
}

static void check_owners(const census_t *census) {
  const pond_pool_t *pool = census->pool;
  size_t binned = 0;
  for (uint32_t i = 0; i < pool->owner_count; i++) {
    const pond_owner_t *owner = pool->owners[i];
    if (!owner) continue;
    CHECK(owner->index == i);
    CHECK(owner->references == census->references[i]);
    for (unsigned arena = 0; arena < POND_ARENA_COUNT; arena++) {
      binned += check_bins(pool, owner, arena);
    }
  }
  CHECK(binned == census->idle);
  for (pond_map_node_t *node = NULL; (node = pond_map_next(&pool->owners_by_stream, node));) {
    const pond_owner_t *mapped = POND_CONTAINER(node, pond_owner_t, by_stream);
    CHECK(owner_exists(pool, mapped->index) && pool->owners[mapped->index] == mapped);
  }
}

static size_t list_length(const pond_range_t *list, pond_range_state_t state) {
  size_t length = 0;
  for (; list; list = list->link, length++) CHECK(pond_range_state(list) == state);
  return length;
}

static void check_totals(const census_t *census) {
  const pond_pool_t *pool = census->pool;
  size_t in_table = 0;
  for (size_t i = 0; i < pool->blocks.size; i++) {
    in_table += list_length(pool->blocks.buckets[i], POND_RANGE_LIVE);
  }
  CHECK(in_table == census->blocks && pool->blocks.count == census->blocks);
  CHECK(list_length(pool->retiring, POND_RANGE_CLAIMED) == census->claimed);

  size_t records = census->records + list_length(pool->records.spare, POND_RANGE_NONE);
  for (const pond_range_t *slab = pool->records.slabs; slab; slab = slab->link) records++;
  CHECK(records * sizeof(pond_range_t) == pool->records.bytes);

  CHECK(pool->stats.live_bytes == census->live_bytes);
  CHECK(pool->stats.committed_bytes == census->mapped_bytes);
  CHECK(pool->stats.reserved_bytes == census->reserved_bytes);
}

void structure_check(pond_pool_t *pool) {
  pond_lock(&pool->lock);
  census_t census = {.pool = pool};
  census.references = allocate_zeroed(pool->owner_count * sizeof *census.references);
  CHECK(pool->busy_threads == 0);
  for (size_t i = 0; i < pool->segment_count; i++) {
    const pond_range_t *ends = pool->segments[i]->ends;
    CHECK(i == 0 || pond_range_end(pool->segments[i - 1]->ends) <= ends->address);
    check_ring(&census, pool->segments[i]);
  }
  check_owners(&census);
  check_totals(&census);
  free(census.references);
  pond_unlock(&pool->lock);
}
