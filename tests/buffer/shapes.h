/* What the tests of shapes share. */
#ifndef POND_TESTS_SHAPE_SHAPES_H
#define POND_TESTS_SHAPE_SHAPES_H

#include <millpond/shape.h>

#include "support/heap_spy.h"
#include "support/testing.h"

static inline pond_shape_t *parse(const char *text) {
  pond_shape_t *shape;
  assert_ok(pond_shape_parse(text, &shape));
  return shape;
}

static inline void assert_prints(const pond_shape_t *shape, const char *expected) {
  char text[256];
  pond_shape_print(shape, text, sizeof text);
  assert_string_equal(text, expected);
}

static inline int check_heap(void **state) {
  (void)state;
  assert_heap_empties();
  return 0;
}

#define SHAPE_TEST(name) cmocka_unit_test_teardown(name, check_heap)

#endif
