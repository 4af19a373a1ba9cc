#include "base/map.h"

#include "base/bytes.h"
#include "base/heap.h"

bool pond_map_reserve(pond_map_t *map, size_t extra) {
  if (map->count + extra <= map->size) return true;
  pond_map_t larger = {.size = map->size ? 2 * map->size : 16};
  while (larger.size < map->count + extra) larger.size *= 2;
  larger.shift = 64 - pond_lowest_bit(larger.size);
  larger.buckets = pond_heap_alloc_table(larger.size * sizeof(pond_map_node_t *));
  if (!larger.buckets) return false;
  /* It goes by bucket, and not by pond_map_next(), so that the nodes' cache misses overlap. */
  for (size_t i = 0; i < map->size; i++) {
    for (pond_map_node_t *node = map->buckets[i], *next; node; node = next) {
      next = node->next;
      pond_map_insert(&larger, node);
    }
  }
  pond_map_deinit(map);
  *map = larger;
  return true;
}

void pond_map_deinit(pond_map_t *map) {
  pond_heap_free_table(map->buckets, map->size * sizeof(pond_map_node_t *));
  *map = (pond_map_t){0};
}

pond_map_node_t *pond_map_next(const pond_map_t *map, const pond_map_node_t *node) {
  if (node && node->next) return node->next;
  size_t first = node ? (size_t)(pond_map_bucket(map, node->hash) - map->buckets) + 1 : 0;
  for (size_t i = first; i < map->size; i++) {
    if (map->buckets[i]) return map->buckets[i];
  }
  return NULL;
}
