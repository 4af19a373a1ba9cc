#include "base/map.h"

#include "base/bytes.h"
#include "base/heap.h"

enum { SMALLEST = 16 };

static void free_buckets(pond_map_node_t **buckets, unsigned shift) {
  if (buckets) pond_heap_free_table(buckets, sizeof(pond_map_node_t *) << (64 - shift));
}

static void take_step(pond_map_t *map) {
  if (!map->old) return; /* it had no buckets before */
  for (size_t stop = pond_excess(map->old_left, POND_MAP_STEP); map->old_left > stop;) {
    for (pond_map_node_t *node = map->old[--map->old_left], *next; node; node = next) {
      next = node->next;
      map->count--;
      pond_map_insert(map, node);
    }
  }
  if (map->old_left) return;
  free_buckets(map->old, map->old_shift);
  map->old = NULL;
  pond_heap_note_table_filled(map->buckets, map->size * sizeof(pond_map_node_t *));
}

/* Begins a change to enough buckets for `room` nodes. */
static bool begin_resize(pond_map_t *map, size_t room) {
  POND_ASSERT(!map->old);
  size_t size = SMALLEST;
  while (size < room) size *= 2;
  pond_map_node_t **buckets = pond_heap_alloc_table(size * sizeof(pond_map_node_t *));
  if (!buckets) return false;
  *map = (pond_map_t){.buckets = buckets,
                      .size = size,
                      .count = map->count,
                      .shift = 64 - pond_lowest_bit(size),
                      .old = map->buckets,
                      .old_left = map->size,
                      .old_shift = map->shift};
  return true;
}

bool pond_map_reserve(pond_map_t *map, size_t extra) {
  if (!map->old && map->count + extra <= map->size) return true;
  if (!map->old && !begin_resize(map, map->count + extra)) return false;
  take_step(map);
  return true;
}

void pond_map_shrink_slowly(pond_map_t *map) {
  if (map->old || begin_resize(map, pond_max(4 * map->count, POND_MAP_STEP))) take_step(map);
}

void pond_map_deinit(pond_map_t *map) {
  free_buckets(map->buckets, map->shift);
  free_buckets(map->old, map->old_shift);
  *map = (pond_map_t){0};
}

size_t pond_map_bytes(const pond_map_t *map) {
  size_t old_size = map->old ? (size_t)1 << (64 - map->old_shift) : 0;
  return (map->size + old_size) * sizeof(pond_map_node_t *);
}

static size_t chain_of(const pond_map_t *map, const pond_map_node_t *node) {
  uint64_t spread = pond_map_spread(node->hash);
  bool is_old = spread >> map->old_shift < map->old_left;
  return is_old ? map->size + (spread >> map->old_shift) : spread >> map->shift;
}

pond_map_node_t *pond_map_next(const pond_map_t *map, const pond_map_node_t *node) {
  if (node && node->next) return node->next;
  for (size_t i = node ? chain_of(map, node) + 1 : 0; i < pond_map_chain_count(map); i++) {
    if (pond_map_chain(map, i)) return pond_map_chain(map, i);
  }
  return NULL;
}
