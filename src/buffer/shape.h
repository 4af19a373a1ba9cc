/* A shape, as the layers above see it. */
#ifndef POND_BUFFER_SHAPE_H
#define POND_BUFFER_SHAPE_H

#include <millpond/shape.h>

#include "base/count.h"

struct pond_shape_t {
  pond_count_t references;
  pond_shape_info_t info;
  size_t depth;            /* 0 for an array */
  size_t node_count;       /* itself and all that is nested in it */
  pond_shape_t **elements; /* of a tuple */
};

static inline bool pond_shape_is_tuple(const pond_shape_t *shape) {
  return shape->info.type == POND_TYPE_TUPLE;
}

/* Returned by value, so that `pond_shape_text(shape).text` can be an argument of a message. */
typedef struct {
  char text[96];
} pond_shape_text_t;

/* Ends in "..." if the whole does not fit. */
pond_shape_text_t pond_shape_text(const pond_shape_t *shape);

#endif
