/* Placement: choosing the addresses at which a block lacks the fewest pages. */
#ifndef POND_POOL_SUPPLY_PLACEMENT_H
#define POND_POOL_SUPPLY_PLACEMENT_H

#include "pool/supply/request.h"

/* Adjoining idle ranges and holes, from `first` on, in which a block would lie at `address`. */
typedef struct {
  pond_range_t *first; /* NULL if there is no such place */
  uint64_t address;
  uint64_t absent; /* the bytes of the pages that it lacks */
} pond_placement_t;

pond_placement_t pond_placement_choose(const pond_request_t *request, const pond_arena_t *arena);

/* The placement of `size` more bytes after a live block, if its own stream can have them at once.
 */
pond_placement_t pond_placement_after(const pond_index_t *index, const pond_range_t *block,
                                      uint64_t size);

#endif
