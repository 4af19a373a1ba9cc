/* Arrays that grow. */
#ifndef MILLPOND_CLI_GROW_H
#define MILLPOND_CLI_GROW_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/* Makes `room` at least `count`, with the new elements zeroed. False if the heap is full. */
#define GROW(array, room, count) /* NOLINTNEXTLINE(bugprone-sizeof-expression) */ \
  ((size_t)(count) <= (room) || grow_array(&(array), &(room), count, sizeof *(array)))

static inline bool grow_array(void *pointer_to_array, size_t *room, size_t count, size_t each) {
  char *array;
  memcpy(&array, pointer_to_array, sizeof array);
  size_t larger = count + *room / 2 + 2;
  array = realloc(array, larger * each);
  if (!array) return false;
  memset(array + *room * each, 0, (larger - *room) * each);
  memcpy(pointer_to_array, &array, sizeof array);
  *room = larger;
  return true;
}

#endif
