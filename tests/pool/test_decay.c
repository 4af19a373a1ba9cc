/* Idle pages go back by themselves. */
#include <sys/mman.h>
#include <unistd.h>

#include "support/child.h"
#include "support/heap_spy.h"

static pond_pool_t *pool;

static bool ebbs_to(uint64_t bytes) {
  for (int patience = 20000; patience > 0; patience--, usleep(1000)) {
    pond_pool_stats_t stats = {.struct_size = sizeof stats};
    if (pond_pool_get_stats(pool, &stats) == POND_OK && stats.committed_bytes == bytes) return true;
  }
  return false;
}

static void burst_in_child(void) {
  void *block;
  child_check(pond_pool_alloc(pool, 64 * MIB, NULL, &block) == POND_OK);
  child_check(pond_pool_free(pool, block, NULL) == POND_OK && ebbs_to(PAGE));
}

TEST(after_a_burst_only_what_is_live_stays) {
  pool = new_host_pool(0, 0);
  void *kept = new_block(pool, 1, NULL);
  assert_ok(pond_pool_set_idle_time(pool, 20));
  assert_ok(pond_pool_free(pool, new_block(pool, 256 * MIB, NULL), NULL));
  assert_true(ebbs_to(PAGE));
#ifndef UNDER_TSAN
  assert_child_succeeds(burst_in_child);
#else
  (void)burst_in_child;
#endif
  assert_ok(pond_pool_free(pool, kept, NULL));
  assert_true(ebbs_to(0));
  pond_pool_release(pool);
  assert_heap_empties();
}

TEST(releasing_a_pool_does_not_wait_for_the_clock) {
  pool = new_host_pool(0, 0);
  assert_ok(pond_pool_set_idle_time(pool, UINT64_MAX));
  assert_ok(pond_pool_free(pool, new_block(pool, MIB, NULL), NULL));
  assert_int_not_equal(pool_stats(pool).committed_bytes, 0);
  pond_pool_release(pool);
  assert_heap_empties();
}

TEST(no_other_device_is_trimmed_in_the_background) {
  pond_device_t *sim = new_sim(0);
  pool = new_pool(sim, 0);
  assert_fails(pond_pool_set_idle_time(pool, 1), POND_UNAVAILABLE, "Only the host");
  pond_pool_release(pool);
  pond_device_release(sim);
}

TEST(a_large_zeroed_block_is_not_touched_even_on_used_pages) {
  const pond_alloc_options_t zeroed = {.struct_size = sizeof zeroed, .flags = POND_ALLOC_ZEROED};
  pool = new_host_pool(0, 0);
  char *block = new_block(pool, 64 * MIB, NULL);
  block[32 * MIB] = 1;
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_ok(pond_pool_alloc_with(pool, 64 * MIB, NULL, &zeroed, (void **)&block));
  unsigned char resident;
  assert_int_equal(mincore(block + 32 * MIB, 1, &resident), 0);
  assert_true(!(resident & 1) && is_filled(block, 64 * MIB, 0));
  assert_ok(pond_pool_free(pool, block, NULL));
  pond_pool_release(pool);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(after_a_burst_only_what_is_live_stays),
      cmocka_unit_test(releasing_a_pool_does_not_wait_for_the_clock),
      cmocka_unit_test(no_other_device_is_trimmed_in_the_background),
      cmocka_unit_test(a_large_zeroed_block_is_not_touched_even_on_used_pages),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
