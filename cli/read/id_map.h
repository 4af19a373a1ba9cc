/* A map from the 64-bit ids in a trace to dense indices, over the library's hash table. That is
 * not exported, so the command links the library statically. A zeroed map is empty. */
#ifndef MILLPOND_CLI_ID_MAP_H
#define MILLPOND_CLI_ID_MAP_H

#include <stdbool.h>
#include <stdint.h>

#include "base/map.h"

typedef pond_map_t id_map_t;

void id_map_deinit(id_map_t *map);

bool id_map_find(const id_map_t *map, uint64_t id, uint32_t *out_index);

/* `id` must be absent. Returns false if the heap is full. */
bool id_map_insert(id_map_t *map, uint64_t id, uint32_t index);

/* `id` must be present. */
void id_map_remove(id_map_t *map, uint64_t id);

#endif
