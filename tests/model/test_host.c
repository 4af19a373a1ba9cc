/* Random programs on `host`, with real threads, never see a byte change under them. */
#include "breach.h"
#include "host_run.h"
#include "seeds.h"
#include "testing.h"

enum { USUAL_SEEDS = 4 };

static void random_programs_keep_their_data(void **state) {
  (void)state;
  seeds_t seeds = seeds_choose(USUAL_SEEDS);
  pond_pool_stats_t totals = {0};
  for (uint64_t seed = seeds.first; seed < seeds.end; seed++) {
    /* Beforehand, since a sanitizer that finds something ends the process. */
    print_message("MILLPOND_SEED=%" PRIu64 "\n", seed);
    host_run(seed, &totals);
    if (breach_rule()) fail_msg("%s", breach_text());
  }
  if (!seeds.plenty) return;
  ASSERT_REACHED(totals.allocations);
  ASSERT_REACHED(totals.failures);
  ASSERT_REACHED(totals.moved_bytes);
  ASSERT_REACHED(totals.stream_waits);
  ASSERT_REACHED(totals.thread_waits);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(random_programs_keep_their_data)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
