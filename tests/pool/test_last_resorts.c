/* What a request does when it is about to fail, and what it does only then. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "support/rig.h"

static void a_small_block_waits_rather_than_strand_a_large_page(void **state) {
  rig_t *rig = *state;
  rig_limit_on_large_pages(rig, LARGE_POOL);
  char *large;
  rig_free_behind_stall(rig, LARGE_POOL, rig->a, &large);
  assert_false(overlap(rig_alloc(rig, KIB, rig->a), KIB, large, LARGE_POOL));
  assert_ok(pond_pool_trim(rig->pool, 0));
  assert_int_equal(pool_stats(rig->pool).committed_bytes, PAGE);
}

static void but_takes_one_rather_than_fail(void **state) {
  rig_t *rig = *state;
  rig_limit_on_large_pages(rig, LARGE_POOL);
  char *large = rig_alloc(rig, LARGE_POOL - MIB, rig->a);
  assert_ptr_equal(rig_alloc(rig, KIB, rig->a), large + LARGE_POOL - MIB);
}

static void an_aligned_block_fits_the_gap_that_another_left(void **state) {
  rig_t *rig = *state;
  enum { SIZE = 4 * KIB, COUNT = PAGE / SIZE };
  rig_limit(rig, PAGE);
  char *blocks[COUNT];
  for (size_t i = 0; i < COUNT; i++) blocks[i] = rig_alloc_with(rig, SIZE, NULL, SIZE, 0);
  /* Larger gaps than those, which start badly and so are of no use, must not hide them. */
  for (size_t i = 2; i < COUNT / 2; i += 4) {
    rig_free(rig, blocks[i], NULL);
    rig_free(rig, blocks[i + 1], NULL);
    rig_alloc(rig, SIZE / 4, NULL);
    char *middle = rig_alloc(rig, SIZE + SIZE / 2, NULL);
    rig_alloc(rig, SIZE / 4, NULL);
    blocks[i] = middle;
  }
  for (size_t i = 2; i < COUNT / 2; i += 4) rig_free(rig, blocks[i], NULL);
  rig_free(rig, blocks[COUNT - 2], NULL);
  assert_ptr_equal(rig_alloc_with(rig, SIZE, NULL, SIZE, 0), blocks[COUNT - 2]);
}

static void the_memory_of_a_released_pool_is_waited_for(void **state) {
  (void)state;
  pond_device_t *device = new_sim(8 * PAGE);
  pond_stream_t *stream = new_stream(device);
  int runs = 0;
  for (int round = 0; round < 2; round++) {
    pond_pool_t *pool = new_pool(device, 0);
    void *block;
    assert_ok(pond_pool_alloc(pool, 8 * PAGE, stream, &block));
    assert_int_equal(runs, round);
    assert_ok(pond_stream_launch(stream, count_up, &runs));
    assert_ok(pond_pool_free(pool, block, stream));
    pond_pool_release(pool);
  }
  pond_stream_release(stream);
  pond_device_release(device);
}

static void *ask_for_too_much(void *pool) {
  void *block;
  return (void *)(uintptr_t)pond_pool_alloc(pool, 1500 * PAGE, NULL, &block);
}

static void threads_that_are_all_refused_pages_all_give_up(void **state) {
  (void)state;
  pond_device_t *device = new_sim(LARGE_POOL);
  pond_pool_t *pool = new_pool(device, 0), *rival = new_pool(device, 0);
  void *held;
  assert_ok(pond_pool_alloc(rival, LARGE_POOL - 1024 * PAGE, NULL, &held));
  pthread_t threads[8];
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, ask_for_too_much, pool), 0);
  }
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    void *status;
    assert_int_equal(pthread_join(threads[i], &status), 0);
    assert_int_equal((uintptr_t)status, POND_OUT_OF_MEMORY);
  }
  assert_int_equal(pool_stats(pool).committed_bytes, 0);
  assert_ok(pond_pool_free(rival, held, NULL));
  pond_pool_release(rival);
  pond_pool_release(pool);
  pond_device_release(device);
}

/* ---- A process under `ulimit` ---- */

static struct rlimit data_limit, address_limit;

static int up_with_limits(void **state) {
  getrlimit(RLIMIT_DATA, &data_limit);
  getrlimit(RLIMIT_AS, &address_limit);
  return rig_up_on_host(state);
}

static int down_with_limits(void **state) {
  setrlimit(RLIMIT_DATA, &data_limit);
  setrlimit(RLIMIT_AS, &address_limit);
  return rig_down(state);
}

/* Lets the process take `bytes` more than it has of what `field` of its status counts. */
static void allow(unsigned resource, const char *field, size_t bytes) {
  FILE *status = fopen("/proc/self/status", "r");
  assert_non_null(status);
  size_t used = 0;
  for (char line[256]; fgets(line, sizeof line, status);) {
    if (strncmp(line, field, strlen(field)) == 0)
      used = strtoull(line + strlen(field), NULL, 10) * KIB;
  }
  fclose(status);
  assert_at_least(used, 1);
  struct rlimit limit;
  assert_int_equal(getrlimit(resource, &limit), 0);
  limit.rlim_cur = used + bytes;
  assert_int_equal(setrlimit(resource, &limit), 0);
}

static void pages_that_cannot_be_moved_for_want_of_room_are_traded_in(void **state) {
  rig_t *rig = *state;
  allow(RLIMIT_DATA, "VmData:", 600 * MIB);
  char *first = rig_alloc(rig, 200 * MIB, NULL);
  rig_alloc(rig, 4 * MIB, NULL);
  char *second = rig_alloc(rig, 200 * MIB, NULL);
  rig_alloc(rig, 4 * MIB, NULL);
  rig_free(rig, first, NULL);
  rig_free(rig, second, NULL);
  char *both = rig_alloc(rig, 400 * MIB, NULL);
  both[0] = both[400 * MIB - 1] = 1;
  assert_int_equal(pool_stats(rig->pool).committed_bytes, 408 * MIB);
}

static void a_small_block_leaves_scarce_addresses_to_a_large_one(void **state) {
  rig_t *rig = *state;
  allow(RLIMIT_AS, "VmSize:", 1200 * MIB);
  rig_alloc(rig, 64, NULL);
  rig_alloc(rig, GIB, NULL);
  assert_at_most(pool_stats(rig->pool).reserved_bytes, 1200 * MIB);
}

#define UNDER_LIMITS(test) cmocka_unit_test_setup_teardown(test, up_with_limits, down_with_limits)

int main(void) {
  const struct CMUnitTest last_resorts[] = {
      ON_SIM(a_small_block_waits_rather_than_strand_a_large_page),
      ON_SIM(but_takes_one_rather_than_fail),
      ON_BOTH(an_aligned_block_fits_the_gap_that_another_left),
      cmocka_unit_test(the_memory_of_a_released_pool_is_waited_for),
      cmocka_unit_test(threads_that_are_all_refused_pages_all_give_up),
      UNDER_LIMITS(pages_that_cannot_be_moved_for_want_of_room_are_traded_in),
      UNDER_LIMITS(a_small_block_leaves_scarce_addresses_to_a_large_one),
  };
  return cmocka_run_group_tests(last_resorts, NULL, NULL);
}
