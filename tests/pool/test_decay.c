/* Idle pages go back by themselves. The tests move the clock, so none of them waits. */
#include "support/child.h"
#include "support/clock.h"
#include "support/heap_spy.h"

enum { IDLE_TIME = 1000 }; /* in milliseconds, like every time here */
#define BURST (64 * MIB)

static pond_pool_t *pool;
static void *kept; /* a live block, on one page */

static int set_up(void **state) {
  (void)state;
  pool = new_host_pool(0, 0);
  kept = new_block(pool, 1, NULL);
  assert_ok(pond_pool_set_idle_time(pool, IDLE_TIME));
  return 0;
}

/* The clock stands still, so this also shows that a release does not wait for it. */
static int tear_down(void **state) {
  (void)state;
  assert_ok(pond_pool_free(pool, kept, NULL));
  pond_pool_release(pool);
  assert_int_equal(clock_count_threads(), 0);
  assert_heap_empties();
  return 0;
}

static uint64_t committed(void) { return pool_stats(pool).committed_bytes; }

static void burst(void) { assert_ok(pond_pool_free(pool, new_block(pool, BURST, NULL), NULL)); }

/* The pool looks at its pages now and then, so the bursts come at all moments between two looks. */
TEST(a_bursts_pages_stay_for_most_of_the_idle_time_and_go_within_it) {
  for (uint64_t pause = 0; pause < IDLE_TIME; pause += 37) {
    clock_advance(pause);
    burst();
    clock_advance(IDLE_TIME * 3 / 4 - 1);
    assert_at_least(committed(), BURST);
    clock_advance(IDLE_TIME / 4 + 1);
    assert_int_equal(committed(), PAGE);
  }
}

TEST(a_loop_that_takes_less_than_three_quarters_of_it_keeps_its_pages) {
  burst();
  const uint64_t needed = committed();
  for (int lap = 0; lap < 300; lap++) {
    clock_advance(IDLE_TIME * 3 / 4 - 1);
    assert_int_equal(committed(), needed);
    burst();
  }
}

TEST(an_empty_pool_has_no_thread_until_it_grows_again) {
  assert_ok(pond_pool_free(pool, kept, NULL));
  clock_advance(IDLE_TIME);
  assert_int_equal(committed(), 0);
  assert_int_equal(clock_count_threads(), 0);

  kept = new_block(pool, 1, NULL);
  burst();
  clock_advance(IDLE_TIME);
  assert_int_equal(committed(), PAGE);
}

TEST(a_shorter_time_does_not_wait_for_the_longer_one) {
  assert_ok(pond_pool_set_idle_time(pool, UINT64_MAX));
  burst();
  clock_advance(1000 * IDLE_TIME);
  assert_at_least(committed(), BURST);
  assert_ok(pond_pool_set_idle_time(pool, IDLE_TIME));
  clock_advance(IDLE_TIME);
  assert_int_equal(committed(), PAGE);
}

TEST(a_time_of_zero_is_never) {
  burst();
  assert_ok(pond_pool_set_idle_time(pool, 0));
  clock_advance(1000 * IDLE_TIME);
  assert_at_least(committed(), BURST);
  assert_int_equal(clock_count_threads(), 0);
}

static void burst_and_decay(void) {
  void *block;
  pond_pool_stats_t stats = {.struct_size = sizeof stats};
  child_check(pond_pool_alloc(pool, BURST, NULL, &block) == POND_OK);
  child_check(pond_pool_free(pool, block, NULL) == POND_OK);
  clock_advance(IDLE_TIME);
  child_check(pond_pool_get_stats(pool, &stats) == POND_OK && stats.committed_bytes == PAGE);
}

TEST(a_forked_childs_pages_go_too) {
#ifdef UNDER_TSAN
  skip(); /* it lets no child of a process with threads start one */
#endif
  burst(); /* so that the child's own needs no growth */
  assert_int_equal(clock_count_threads(), 1);
  assert_child_succeeds(burst_and_decay);
}

TEST(no_other_device_is_trimmed_in_the_background) {
  pond_device_t *sim = new_sim(0);
  pool = new_pool(sim, 0);
  assert_fails(pond_pool_set_idle_time(pool, 1), POND_UNAVAILABLE, "Only the host");
  pond_pool_release(pool);
  pond_device_release(sim);
}

#define ON_A_HOST_POOL(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_A_HOST_POOL(a_bursts_pages_stay_for_most_of_the_idle_time_and_go_within_it),
      ON_A_HOST_POOL(a_loop_that_takes_less_than_three_quarters_of_it_keeps_its_pages),
      ON_A_HOST_POOL(an_empty_pool_has_no_thread_until_it_grows_again),
      ON_A_HOST_POOL(a_shorter_time_does_not_wait_for_the_longer_one),
      ON_A_HOST_POOL(a_time_of_zero_is_never),
      ON_A_HOST_POOL(a_forked_childs_pages_go_too),
      cmocka_unit_test(no_other_device_is_trimmed_in_the_background),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
