/* The hash table, and above all while it is changing size. */
#include "base/map.h"
#include "support/heap_spy.h"
#include "support/testing.h"

enum { COUNT = 16 * POND_MAP_STEP + 1 }; /* the last of them begins a doubling */

static pond_map_node_t nodes[COUNT];

static void fill(pond_map_t *map) {
  for (size_t i = 0; i < COUNT; i++) {
    size_t left = map->old ? map->old_left : map->size;
    assert_true(pond_map_reserve(map, 1));
    if (map->old) assert_int_equal(map->old_left, left - POND_MAP_STEP);
    nodes[i].hash = pond_hash_number(i);
    pond_map_insert(map, &nodes[i]);
  }
}

static void assert_has_first(const pond_map_t *map, size_t count) {
  for (size_t i = 0; i < COUNT; i++)
    assert_ptr_equal(pond_map_find(map, nodes[i].hash, NULL), i < count ? &nodes[i] : NULL);
  size_t walked = 0;
  for (pond_map_node_t *node = NULL; (node = pond_map_next(map, node));) walked++;
  assert_int_equal(walked, count);
  assert_int_equal(map->count, count);
}

TEST(it_grows_a_step_at_a_time_and_finds_every_node_meanwhile) {
  pond_map_t map = {0};
  fill(&map);
  size_t steps = 1;
  for (; map.old; steps++) {
    assert_has_first(&map, COUNT);
    assert_true(pond_map_reserve(&map, 1));
  }
  assert_int_equal(steps, 16);
  assert_has_first(&map, COUNT);
  pond_map_deinit(&map);
  assert_heap_empties();
}

TEST(a_walk_can_empty_a_map_that_is_changing_size) {
  pond_map_t map = {0};
  fill(&map);
  assert_non_null(map.old);
  for (pond_map_node_t *node = pond_map_next(&map, NULL), *next; node; node = next) {
    next = pond_map_next(&map, node);
    pond_map_remove(&map, node);
  }
  assert_has_first(&map, 0);
  pond_map_deinit(&map);
  assert_heap_empties();
}

TEST(it_gives_its_memory_back_as_it_empties) {
  pond_map_t map = {0};
  fill(&map);
  for (size_t count = COUNT; count-- > 10;) {
    pond_map_remove(&map, &nodes[count]);
    if (pond_map_shrink(&map) && count % 8 == 0) assert_has_first(&map, count);
  }
  assert_has_first(&map, 10);
  assert_int_equal(pond_map_bytes(&map), POND_MAP_STEP * sizeof(void *));
  pond_map_deinit(&map);
  assert_heap_empties();
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(it_grows_a_step_at_a_time_and_finds_every_node_meanwhile),
      cmocka_unit_test(a_walk_can_empty_a_map_that_is_changing_size),
      cmocka_unit_test(it_gives_its_memory_back_as_it_empties),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
