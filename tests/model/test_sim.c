/* Random programs on `sim` keep promises 1 and 2, and the checker can tell when they do not. */
#include "breach.h"
#include "seeds.h"
#include "sim_run.h"
#include "testing.h"

enum { USUAL_SEEDS = 80, SABOTAGED_SEEDS = 100 };

static void random_programs_keep_the_promises(void **state) {
  (void)state;
  seeds_t seeds = seeds_choose(USUAL_SEEDS);
  tally_t tally = {0};
  unsigned failures = 0;
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
    breach_clear();
    unsigned steps = sim_run(seed, SABOTAGE_NONE, &tally);
    if (!breach_rule()) continue;
    print_error("MILLPOND_SEED=%" PRIu64 ", step %u: %s\n", seed, steps, breach_text());
    failures++;
  }
  assert_int_equal(failures, 0);
  if (!seeds.plenty) return;
  ASSERT_REACHED(tally.allocations);
  ASSERT_REACHED(tally.moves);
  ASSERT_REACHED(tally.stream_waits);
  ASSERT_REACHED(tally.thread_waits);
  ASSERT_REACHED(tally.large_pages);
  ASSERT_REACHED(tally.refusals);
  ASSERT_REACHED(tally.never_wait_refusals);
  ASSERT_REACHED(tally.refused_limits);
  ASSERT_REACHED(tally.failed_calls);
  ASSERT_REACHED(tally.reused_handles);
  ASSERT_REACHED(tally.busy_releases);
  ASSERT_REACHED(tally.late_frees);
}

/* Not every program gives a sabotage its chance, and some first break a lesser rule. */
static void assert_caught(sabotage_t sabotage, rule_t rule) {
  for (uint64_t seed = 1; seed <= SABOTAGED_SEEDS; seed++) {
    breach_clear();
    unsigned steps = sim_run(seed, sabotage, &(tally_t){0});
    if (breach_rule() != rule) continue;
    print_message("Caught at seed %" PRIu64 ", step %u: %s\n", seed, steps, breach_text());
    return;
  }
  fail_msg("The checker missed the sabotage in %d programs.", SABOTAGED_SEEDS);
}

static void a_dropped_wait_is_caught(void **state) {
  (void)state;
  assert_caught(SABOTAGE_DROP_WAITS, RULE_ORDER);
}

static void an_event_that_lies_is_caught(void **state) {
  (void)state;
  assert_caught(SABOTAGE_EVENTS_LIE, RULE_ORDER);
}

static void confusing_streams_with_one_handle_is_caught(void **state) {
  (void)state;
  assert_caught(SABOTAGE_HANDLES_AS_IDS, RULE_ORDER);
}

static void a_needless_refusal_is_caught(void **state) {
  (void)state;
  assert_caught(SABOTAGE_HIDE_ROOM, RULE_ROOM);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(random_programs_keep_the_promises),
      cmocka_unit_test(a_dropped_wait_is_caught),
      cmocka_unit_test(an_event_that_lies_is_caught),
      cmocka_unit_test(confusing_streams_with_one_handle_is_caught),
      cmocka_unit_test(a_needless_refusal_is_caught),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
