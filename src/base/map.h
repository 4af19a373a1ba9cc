/* The library's hash table, of nodes that are embedded in their owners.
 *
 * A node's `hash` is any number that follows from its key. A key that is a number can be its own
 * hash, since the map spreads the bits. For other keys, walk the nodes of one hash and compare. All
 * zeros is an empty map. The caller does the locking. */
#ifndef POND_BASE_MAP_H
#define POND_BASE_MAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/assert.h"

typedef struct pond_map_node_t {
  struct pond_map_node_t *next;
  uint64_t hash; /* set before insertion */
} pond_map_node_t;

typedef struct {
  pond_map_node_t **buckets;
  size_t size, count;
  unsigned shift; /* 64 less the power of two that `size` is */
} pond_map_t;

/* Makes room, so that the next `extra` insertions need none. False if there is no memory. */
bool pond_map_reserve(pond_map_t *map, size_t extra);
/* Frees the buckets, and leaves the nodes alone. */
void pond_map_deinit(pond_map_t *map);

POND_INLINE pond_map_node_t **pond_map_bucket(const pond_map_t *map, uint64_t hash) {
  POND_ASSERT(map->size > 0);
  return &map->buckets[(hash * UINT64_C(0x9e3779b97f4a7c15)) >> map->shift];
}

/* The map must have been given room once; past that room it only gets slower. */
POND_INLINE void pond_map_insert(pond_map_t *map, pond_map_node_t *node) {
  pond_map_node_t **bucket = pond_map_bucket(map, node->hash);
  node->next = *bucket;
  *bucket = node;
  map->count++;
}

POND_INLINE void pond_map_remove(pond_map_t *map, pond_map_node_t *node) {
  pond_map_node_t **link = pond_map_bucket(map, node->hash);
  while (POND_UNLIKELY(*link != node)) link = &(*link)->next;
  *link = node->next;
  map->count--;
}

/* The first node with `hash` after `node`, or the very first if that is NULL. */
POND_INLINE pond_map_node_t *pond_map_find(const pond_map_t *map, uint64_t hash,
                                           const pond_map_node_t *node) {
  if (POND_UNLIKELY(map->count == 0)) return NULL;
  pond_map_node_t *next = node ? node->next : *pond_map_bucket(map, hash);
  while (next && POND_UNLIKELY(next->hash != hash)) next = next->next;
  return next;
}

/* Walks all the nodes, in no particular order. Pass NULL to get the first. */
pond_map_node_t *pond_map_next(const pond_map_t *map, const pond_map_node_t *node);

/* Spreads every bit of `n` over the result. */
static inline uint64_t pond_hash_number(uint64_t n) {
  n = (n ^ (n >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
  n = (n ^ (n >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
  return n ^ (n >> 32);
}

#endif
