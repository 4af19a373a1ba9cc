/* Placement: choosing the addresses at which a block lacks the fewest pages. */
#ifndef POND_POOL_SUPPLY_PLACEMENT_H
#define POND_POOL_SUPPLY_PLACEMENT_H

#include "pool/supply/request.h"

/* Adjoining idle ranges and holes, from `first` on, in which a block would lie at `address`. */
typedef struct {
  pond_range_t *first; /* NULL if there is no such place */
  uint64_t address;
  uint64_t absent; /* the bytes of the pages that it lacks */
  bool overhangs;  /* it lies in a hole that goes on for a page of any size */
} pond_placement_t;

pond_placement_t pond_placement_choose(const pond_request_t *request, const pond_arena_t *arena);

/* A placement that overhangs, in a hole of at least `size` bytes. */
pond_placement_t pond_placement_in_hole(const pond_request_t *request, const pond_arena_t *arena,
                                        uint64_t size);

/* The placement of `size` more bytes after a live block, if its own stream can have them at once.
 */
pond_placement_t pond_placement_after(const pond_index_t *index, const pond_range_t *block,
                                      uint64_t size);

#endif
