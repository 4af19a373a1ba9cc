/* Linear probing, at most half full. A removal closes its gap instead of leaving a tombstone, so
 * the table's size follows the ids that are present, however many have come and gone. */
#include "id_map.h"

#include <stdlib.h>

typedef struct id_entry_t {
  uint64_t id;
  uint32_t index;
  bool used;
} id_entry_t;

enum { FIRST_CAPACITY = 64 };

/* Ids may be counters or aligned addresses, so every bit has to reach the low ones. */
static size_t home_of(const id_map_t *map, uint64_t id) {
  uint64_t hash = (id ^ (id >> 32)) * UINT64_C(0x9e3779b97f4a7c15);
  return (size_t)(hash ^ (hash >> 32)) & (map->capacity - 1);
}

/* The entry that holds `id`, or the unused one where it belongs. */
static id_entry_t *probe(const id_map_t *map, uint64_t id) {
  size_t at = home_of(map, id);
  while (map->entries[at].used && map->entries[at].id != id) at = (at + 1) & (map->capacity - 1);
  return &map->entries[at];
}

static bool grow(id_map_t *map) {
  id_map_t grown = {.capacity = map->capacity ? 2 * map->capacity : FIRST_CAPACITY,
                    .count = map->count};
  grown.entries = calloc(grown.capacity, sizeof *grown.entries);
  if (!grown.entries) return false;
  for (size_t i = 0; i < map->capacity; i++) {
    if (map->entries[i].used) *probe(&grown, map->entries[i].id) = map->entries[i];
  }
  free(map->entries);
  *map = grown;
  return true;
}

void id_map_deinit(id_map_t *map) { free(map->entries); }

bool id_map_find(const id_map_t *map, uint64_t id, uint32_t *out_index) {
  if (map->count == 0) return false;
  const id_entry_t *entry = probe(map, id);
  if (entry->used) *out_index = entry->index;
  return entry->used;
}

bool id_map_insert(id_map_t *map, uint64_t id, uint32_t index) {
  if (map->count >= map->capacity / 2 && !grow(map)) return false;
  *probe(map, id) = (id_entry_t){.id = id, .index = index, .used = true};
  map->count++;
  return true;
}

void id_map_remove(id_map_t *map, uint64_t id) {
  size_t mask = map->capacity - 1;
  size_t gap = (size_t)(probe(map, id) - map->entries);
  for (size_t at = (gap + 1) & mask; map->entries[at].used; at = (at + 1) & mask) {
    size_t from_home = (at - home_of(map, map->entries[at].id)) & mask;
    size_t from_gap = (at - gap) & mask;
    if (from_home >= from_gap) { /* its search passes through the gap */
      map->entries[gap] = map->entries[at];
      gap = at;
    }
  }
  map->entries[gap].used = false;
  map->count--;
}
