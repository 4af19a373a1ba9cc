#include "pool/partition/partition.h"

static void init_arena(pond_partition_t *partition, pond_arena_t *arena, unsigned size_class,
                       uint64_t largest_block, uint64_t page_size) {
  *arena = (pond_arena_t){.largest_block = largest_block,
                          .page_size = page_size,
                          .size_class = (uint8_t)size_class,
                          .holes = &pond_no_bins,
                          .traits = &partition->source->traits,
                          .partition = partition};
  pond_index_add_arena(partition->index, arena);
}

/* Blocks that are smaller than a page keep to themselves, so that they fill their pages. */
static void init_arenas(pond_partition_t *partition) {
  uint64_t page_size = partition->source->traits.page_size;
  const uint64_t on_pages[POND_PAGED_CLASSES] = {page_size - 1, UINT64_MAX};
  const uint64_t in_regions[POND_REGION_CLASSES] = {POND_MIB - 1, 16 * POND_MIB - 1,
                                                    128 * POND_MIB - 1, UINT64_MAX};
  for (unsigned i = 0; i < POND_PAGED_CLASSES; i++)
    init_arena(partition, &partition->paged[i], i, on_pages[i], page_size);
  for (unsigned i = 0; i < POND_REGION_CLASSES; i++)
    init_arena(partition, &partition->regions[i], i, in_regions[i], POND_NO_PAGES);
}

static bool overcommits(const pond_source_t *source) {
  return source->traits.is_anonymous && source->kind != POND_MEMORY_PINNED;
}

void pond_partition_init(pond_partition_t *partition, pond_order_t *order, pond_source_t *source,
                         const pond_pool_options_t *options) {
  bool uses_pages = source->traits.maps_pages &&
                    !(options->flags & (POND_POOL_PLAIN_REGIONS | POND_POOL_PASS_THROUGH));
  *partition = (pond_partition_t){
      .index = order->index,
      .order = order,
      .alignment = source->device->traits.alignment,
      .most_surplus = UINT64_MAX,
      .trim_threshold = UINT64_MAX,
      .care.least_alone = source->traits.is_anonymous ? POND_FIRST_LEAST_ALONE : UINT64_MAX,
      .usual_family = uses_pages ? partition->paged : partition->regions,
      .smallest_region = UINT64_MAX,
      .source = source,
      .passes_through = options->flags & POND_POOL_PASS_THROUGH,
      .allows_huge_pages = !(options->flags & POND_POOL_SMALL_PAGES),
      .limit = {.bytes = options->limit_bytes,
                .capacity = source->capacity,
                .overcommits = overcommits(source)},
  };
  pond_care_route(&partition->care);
  init_arenas(partition);
}

uint64_t pond_partition_fresh_size(const pond_partition_t *partition, uint64_t size) {
  return pond_partition_uses_pages(partition)
             ? pond_round_up(size, partition->source->traits.page_size)
             : pond_region_size(partition->source, size);
}

/* ---- Segments ---- */

pond_segment_t *pond_partition_create_segment(pond_partition_t *partition, pond_arena_t *arena,
                                              uint64_t size, uint64_t reach) {
  pond_order_t *order = partition->order;
  pond_index_t *index = partition->index;
  if (!pond_owner_make_bins(order, pond_nobody(order), arena)) return NULL;
  if (pond_arena_has_pages(arena) &&
      !pond_bins_make(&arena->holes, arena->page_size, &order->bytes))
    return NULL;
  return pond_segment_create(&index->segments, &index->records, arena, size, reach);
}

void pond_partition_destroy_segment(pond_partition_t *partition, pond_segment_t *segment) {
  pond_segment_destroy(&partition->index->segments, &partition->index->records, segment);
}

void pond_partition_list_segment(pond_partition_t *partition, pond_segment_t *segment,
                                 uint64_t address) {
  uint64_t size = segment->ends->size;
  pond_segment_list(&partition->index->segments, segment, address);
  partition->reserved_bytes += size;
  if (!segment->pages) {
    partition->region_count++;
    partition->smallest_region = pond_min(partition->smallest_region, size);
  }
  pond_idle_put(partition->order, segment->ends->next);
}

void pond_partition_unlist_segment(pond_partition_t *partition, pond_segment_t *segment) {
  pond_range_t *only = segment->ends->next;
  POND_ASSERT(pond_range_fills_segment(only) && only->owner == POND_OWNER_NOBODY);
  pond_bins_remove(pond_bins_of(partition->order, only), only);
  only->state = POND_RANGE_NONE;
  pond_segment_unlist(&partition->index->segments, segment);
  partition->reserved_bytes -= only->size;
  if (!segment->pages) partition->region_count--;
}
