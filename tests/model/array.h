/* Memory for the tests' own records. A test cannot go on without it, so a shortage aborts. */
#ifndef TESTS_RANDOM_ARRAY_H
#define TESTS_RANDOM_ARRAY_H

#include <stdlib.h>

static inline void *allocate_zeroed(size_t size) {
  void *memory = calloc(1, size);
  if (!memory) abort();
  return memory;
}

/* A growable array, empty when zeroed. Free `items` when done. */
#define ARRAY(type)                                                     \
  struct {                                                              \
    type *items; /* NOLINT(bugprone-macro-parentheses): it is a type */ \
    size_t count, capacity;                                             \
  }

static inline void *array_make_room(void *items, size_t count, size_t *capacity, size_t item_size) {
  if (count < *capacity) return items;
  *capacity = 2 * count + 4;
  void *grown = realloc(items, *capacity * item_size);
  if (!grown) abort();
  return grown;
}

#define ARRAY_PUSH(array, item)                                                                 \
  ((array).items =                                                                              \
       array_make_room((array).items, (array).count, &(array).capacity, sizeof *(array).items), \
   (array).items[(array).count++] = (item))

/* Puts the last item in the place of the one at `index`. */
#define ARRAY_REMOVE(array, index) ((array).items[index] = (array).items[--(array).count])

#endif
