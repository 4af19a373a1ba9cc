#include "pool/partition/partition.h"

/* In MiB, for a device whose smallest page is 2 MiB; others scale them. Where the driver charges by
 * the page, larger ones save calls; but each gap between live blocks can strand two. So an arena
 * takes only blocks of several pages, and opens only when the partition is many of them in size. */
static const struct {
  uint64_t smallest_block, page_size, smallest_partition;
} paged_shapes[POND_SIZE_CLASSES] = {
    [POND_SMALL] = {0, 2, 0},
    [POND_MEDIUM] = {1, 2, 0},
    [POND_LARGE] = {24, 8, 512 * 8},
    [POND_LARGEST] = {128, 32, 512 * 32},
};

/* In MiB, the smallest block of each arena of regions. */
static const uint64_t region_shapes[POND_SIZE_CLASSES] = {0, 1, 16, 128};

static uint64_t shape_unit(const pond_partition_t *partition) {
  return partition->source->traits.page_size / 2;
}

void pond_partition_open_arenas(pond_partition_t *partition, uint64_t size) {
  uint64_t unit = shape_unit(partition);
  if (!partition->source->traits.pages_are_costly) size = 0;
  for (unsigned i = 0; i < POND_SIZE_CLASSES; i++) {
    bool is_open = size >= paged_shapes[i].smallest_partition * unit;
    partition->paged[i].smallest_block =
        is_open ? paged_shapes[i].smallest_block * unit : UINT64_MAX;
  }
}

static void init_family(pond_partition_t *partition, pond_arena_t *family) {
  for (unsigned i = 0; i < POND_SIZE_CLASSES; i++) {
    family[i] = (pond_arena_t){.smallest_block = region_shapes[i] * POND_MIB,
                               .page_size = POND_NO_PAGES,
                               .size_class = (uint8_t)i,
                               .holes = &pond_no_bins,
                               .traits = &partition->source->traits,
                               .partition = partition};
    if (family == partition->paged)
      family[i].page_size = paged_shapes[i].page_size * shape_unit(partition);
    pond_index_add_arena(partition->index, &family[i]);
  }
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
  init_family(partition, partition->paged);
  init_family(partition, partition->regions);
  pond_partition_open_arenas(partition, 0);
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
