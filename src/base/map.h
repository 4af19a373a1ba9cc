/* The library's hash table, of nodes that are embedded in their owners.
 *
 * A node's `hash` is any number that follows from its key. A key that is a number can be its own
 * hash, since the map spreads the bits. For other keys, walk the nodes of one hash and compare. All
 * zeros is an empty map. The caller does the locking.
 *
 * No call pauses to rebuild a large map. While it changes size it has two arrays of buckets, and
 * each pond_map_reserve() or pond_map_shrink() empties a few more of the old ones. A node's hash
 * says which array it is in, so a lookup still reads one bucket. */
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
  size_t old_left;           /* how many of the old buckets, from the first, are still in use */
  unsigned shift, old_shift; /* 64 less the power of two that the array's size is */
  pond_map_node_t **old;     /* NULL unless the map is changing size */
} pond_map_t;

enum { POND_MAP_STEP = 4096 }; /* the most buckets that one call empties */

/* Makes room, so that the next `extra` insertions need none. False if there is no memory. */
bool pond_map_reserve(pond_map_t *map, size_t extra);
/* Frees the buckets, and leaves the nodes alone. */
void pond_map_deinit(pond_map_t *map);

/* The memory of the buckets. */
size_t pond_map_bytes(const pond_map_t *map);

void pond_map_shrink_slowly(pond_map_t *map);

/* Call it after a removal, but not during a walk, so that a map which empties gives its memory
 * back. Returns whether it has more to do. */
POND_INLINE bool pond_map_shrink(pond_map_t *map) {
  if (POND_UNLIKELY(map->old || (map->size > POND_MAP_STEP && 16 * map->count <= map->size)))
    pond_map_shrink_slowly(map);
  return map->old != NULL;
}

POND_INLINE uint64_t pond_map_spread(uint64_t hash) { return hash * UINT64_C(0x9e3779b97f4a7c15); }

POND_INLINE pond_map_node_t **pond_map_bucket(const pond_map_t *map, uint64_t hash) {
  POND_ASSERT(map->size > 0);
  uint64_t spread = pond_map_spread(hash);
  if (POND_UNLIKELY(map->old_left) && spread >> map->old_shift < map->old_left)
    return &map->old[spread >> map->old_shift];
  return &map->buckets[spread >> map->shift];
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

/* The same nodes as numbered chains. A walk of these is faster, as its cache misses overlap. */
static inline size_t pond_map_chain_count(const pond_map_t *map) {
  return map->size + map->old_left;
}

static inline pond_map_node_t *pond_map_chain(const pond_map_t *map, size_t number) {
  return number < map->size ? map->buckets[number] : map->old[number - map->size];
}

/* Spreads every bit of `n` over the result. */
static inline uint64_t pond_hash_number(uint64_t n) {
  n = (n ^ (n >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
  n = (n ^ (n >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
  return n ^ (n >> 32);
}

#endif
