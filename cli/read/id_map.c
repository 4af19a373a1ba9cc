#include "id_map.h"

#include <stdlib.h>

typedef struct {
  pond_map_node_t node; /* first, so that a node is its entry */
  uint64_t id;
  uint32_t index;
} entry_t;

static entry_t *find(const id_map_t *map, uint64_t id) {
  uint64_t hash = pond_hash_number(id);
  pond_map_node_t *node = pond_map_find(map, hash, NULL);
  while (node && ((entry_t *)node)->id != id) node = pond_map_find(map, hash, node);
  return (entry_t *)node;
}

void id_map_deinit(id_map_t *map) {
  for (pond_map_node_t *node = pond_map_next(map, NULL), *next; node; node = next) {
    next = pond_map_next(map, node);
    free(node);
  }
  pond_map_deinit(map);
}

bool id_map_find(const id_map_t *map, uint64_t id, uint32_t *out_index) {
  const entry_t *entry = find(map, id);
  if (entry) *out_index = entry->index;
  return entry != NULL;
}

bool id_map_insert(id_map_t *map, uint64_t id, uint32_t index) {
  entry_t *entry = pond_map_reserve(map, 1) ? malloc(sizeof *entry) : NULL;
  if (!entry) return false;
  *entry = (entry_t){.node.hash = pond_hash_number(id), .id = id, .index = index};
  pond_map_insert(map, &entry->node);
  return true;
}

void id_map_remove(id_map_t *map, uint64_t id) {
  entry_t *entry = find(map, id);
  pond_map_remove(map, &entry->node);
  free(entry);
}
