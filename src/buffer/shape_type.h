/* The types of an array's elements. */
#ifndef POND_BUFFER_SHAPE_TYPE_H
#define POND_BUFFER_SHAPE_TYPE_H

#include <millpond/shape.h>

typedef struct {
  const char *name;
  pond_type_t type;
  uint32_t bits;
} pond_element_type_t;

/* Each returns NULL for what is not the type of an element, as "tuple" is not. */
const pond_element_type_t *pond_element_type(uint32_t type);
const pond_element_type_t *pond_element_type_named(const char *name, size_t length);

#endif
