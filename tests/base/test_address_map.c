/* The map of addresses alone, over ranges that nothing maps, and as pond_host_owns() shows it. */
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/address_map.h"
#include "support/child.h"
#include "support/testing.h"

#define SMALL (4 * KIB)
#define ZONE (16 * GIB)
#define BASE (64 * ZONE) /* far below where the kernel puts mappings */

static void assert_edges(uint64_t start, uint64_t end, bool entered) {
  assert_false(pond_address_map_contains(start - 1));
  assert_int_equal(pond_address_map_contains(start), entered);
  assert_int_equal(pond_address_map_contains(start + (end - start) / 2), entered);
  assert_int_equal(pond_address_map_contains(end - 1), entered);
  assert_false(pond_address_map_contains(end));
}

TEST(ranges_are_exact_whatever_their_size_and_alignment) {
  const uint64_t edges[] = {0,
                            SMALL,
                            PAGE - SMALL,
                            PAGE,
                            PAGE + SMALL,
                            ZONE - SMALL,
                            ZONE,
                            ZONE + SMALL,
                            ZONE + PAGE,
                            3 * ZONE,
                            70 * ZONE + PAGE + SMALL};
  for (size_t i = 0; i < COUNT_OF(edges); i++) {
    for (size_t j = i + 1; j < COUNT_OF(edges); j++) {
      uint64_t start = BASE + edges[i], end = BASE + edges[j];
      assert_true(pond_address_map_add(start, end - start));
      assert_edges(start, end, true);
      for (size_t k = i; k < j; k++) assert_true(pond_address_map_contains(BASE + edges[k]));
      pond_address_map_remove(start, end - start);
      assert_edges(start, end, false);
    }
  }
}

TEST(a_range_can_leave_in_parts_and_ranges_that_adjoin_as_one) {
  uint64_t cut = BASE + ZONE + PAGE, end = BASE + 3 * ZONE;
  assert_true(pond_address_map_add(BASE, end - BASE) && pond_address_map_split(cut));
  assert_edges(BASE, end, true);
  pond_address_map_remove(BASE, cut - BASE);
  assert_edges(cut, end, true);
  assert_true(pond_address_map_add(BASE, cut - BASE));
  pond_address_map_remove(BASE, end - BASE);
  assert_edges(BASE, end, false);
}

TEST(addresses_beyond_the_map_are_refused_and_never_found) {
  uint64_t end = UINT64_C(1) << 48;
  assert_false(pond_address_map_add(end - SMALL, 2 * SMALL));
  assert_false(pond_address_map_contains(end - SMALL));
  assert_true(pond_address_map_add(BASE, SMALL));
  assert_false(pond_address_map_contains(end + BASE));
  assert_false(pond_address_map_contains(UINT64_MAX));
  assert_false(pond_address_map_contains(0));
  pond_address_map_remove(BASE, SMALL);
}

static void add_with_no_addresses_left(void) {
  uint64_t start = BASE + SMALL, size = 200 * ZONE; /* it ends in a zone that has no table */
  struct rlimit usual;
  child_check(pond_address_map_add(BASE, SMALL));
  child_check(getrlimit(RLIMIT_AS, &usual) == 0);
  child_check(setrlimit(RLIMIT_AS, &(struct rlimit){0, usual.rlim_max}) == 0);
  bool refused = !pond_address_map_add(start, size) && errno == ENOMEM;
  child_check(setrlimit(RLIMIT_AS, &usual) == 0);
  child_check(refused);
  child_check(!pond_address_map_contains(start) && !pond_address_map_contains(start + ZONE));
  child_check(pond_address_map_add(start, size) && pond_address_map_contains(start + size - 1));
}

TEST(a_failure_enters_nothing) { assert_child_succeeds(add_with_no_addresses_left); }

enum { THREADS = 4, FRESH_ZONES = 8, ROUNDS = 20000 };

/* The threads' pages share a word, and the threads race to make each zone's table. */
static void *add_and_remove(void *index) {
  bool right = true;
  for (uint64_t i = 0; i < ROUNDS; i++) {
    uint64_t page = BASE + (100 + i % FRESH_ZONES) * ZONE + (uintptr_t)index * SMALL;
    right &= pond_address_map_add(page, SMALL) && pond_address_map_contains(page);
    pond_address_map_remove(page, SMALL);
    right &= !pond_address_map_contains(page);
  }
  return right ? NULL : "wrong";
}

static void use_in_child(void) { child_check(!add_and_remove((void *)THREADS)); }

TEST(neighbours_change_at_once_and_across_a_fork) {
  pthread_t threads[THREADS];
  for (uintptr_t i = 0; i < THREADS; i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, add_and_remove, (void *)i), 0);
  }
  assert_child_succeeds(use_in_child);
  for (size_t i = 0; i < THREADS; i++) {
    void *complaint;
    pthread_join(threads[i], &complaint);
    assert_null(complaint);
  }
}

TEST(the_host_owns_the_blocks_of_its_pools_until_they_are_gone) {
  const uint64_t flags[] = {0, POND_POOL_PLAIN_REGIONS, POND_POOL_PASS_THROUGH};
  const size_t sizes[] = {1, 5000, 5 * MIB};
  for (size_t i = 0; i < COUNT_OF(flags) * COUNT_OF(sizes); i++) {
    size_t size = sizes[i % COUNT_OF(sizes)];
    pond_pool_t *pool = new_host_pool(0, flags[i / COUNT_OF(sizes)]);
    char *block = new_block(pool, size, NULL), *foreign = calloc(1, size);
    assert_true(pond_host_owns(block) && pond_host_owns(block + size - 1));
    assert_false(pond_host_owns(foreign) || pond_host_owns(&size) || pond_host_owns(NULL));
    free(foreign);
    assert_ok(pond_pool_free(pool, block, NULL));
    if (flags[i / COUNT_OF(sizes)] == 0) assert_true(pond_host_owns(block));
    pond_pool_release(pool);
    assert_false(pond_host_owns(block));
  }
}

int main(void) {
  const struct CMUnitTest address_map[] = {
      cmocka_unit_test(ranges_are_exact_whatever_their_size_and_alignment),
      cmocka_unit_test(a_range_can_leave_in_parts_and_ranges_that_adjoin_as_one),
      cmocka_unit_test(addresses_beyond_the_map_are_refused_and_never_found),
      cmocka_unit_test(a_failure_enters_nothing),
      cmocka_unit_test(neighbours_change_at_once_and_across_a_fork),
      cmocka_unit_test(the_host_owns_the_blocks_of_its_pools_until_they_are_gone),
  };
  return cmocka_run_group_tests(address_map, NULL, NULL);
}
