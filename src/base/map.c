#include "base/map.h"

#include "base/assert.h"
#include "base/heap.h"

static pond_map_node_t **bucket_of(const pond_map_t *map, uint64_t hash) {
  return &map->buckets[hash & (map->size - 1)];
}

bool pond_map_reserve(pond_map_t *map, size_t extra) {
  if (map->count + extra <= map->size) return true;
  pond_map_t larger = {.size = map->size ? 2 * map->size : 16};
  while (larger.size < map->count + extra) larger.size *= 2;
  larger.buckets = pond_heap_alloc_table(larger.size * sizeof(pond_map_node_t *));
  if (!larger.buckets) return false;
  for (pond_map_node_t *node = pond_map_next(map, NULL), *next; node; node = next) {
    next = pond_map_next(map, node);
    pond_map_insert(&larger, node);
  }
  pond_map_deinit(map);
  *map = larger;
  return true;
}

void pond_map_insert(pond_map_t *map, pond_map_node_t *node) {
  POND_ASSERT(map->size > 0);
  pond_map_node_t **bucket = bucket_of(map, node->hash);
  node->next = *bucket;
  *bucket = node;
  map->count++;
}

void pond_map_remove(pond_map_t *map, pond_map_node_t *node) {
  pond_map_node_t **link = bucket_of(map, node->hash);
  while (*link != node) link = &(*link)->next;
  *link = node->next;
  map->count--;
}

void pond_map_deinit(pond_map_t *map) {
  pond_heap_free_table(map->buckets, map->size * sizeof(pond_map_node_t *));
  *map = (pond_map_t){0};
}

pond_map_node_t *pond_map_next(const pond_map_t *map, const pond_map_node_t *node) {
  if (node && node->next) return node->next;
  for (size_t i = node ? (node->hash & (map->size - 1)) + 1 : 0; i < map->size; i++) {
    if (map->buckets[i]) return map->buckets[i];
  }
  return NULL;
}
