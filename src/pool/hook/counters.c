#include "pool/hook/counters.h"

#include "base/abi.h"
#include "base/status.h"

pond_status_t pond_hook_get_stats(pond_hook_t *hook, pond_hook_stats_t *stats) {
  POND_REQUIRE(hook);
  POND_REQUIRE(stats);
  pond_lock(hook->lock);
  pond_hook_count_held(hook);
  pond_hook_stats_t ours = hook->stats;
  pond_unlock(hook->lock);
  return POND_RESULT_WRITE(stats, &ours);
}

static void reset_each(pond_hook_t *hook, void (*reset)(pond_hook_counter_t *counter)) {
  pond_hook_stats_t *stats = &hook->stats;
  pond_hook_count_held(hook);
  reset(&stats->held_bytes);
  pond_hook_usage_t *usages[] = {&stats->all, &stats->small, &stats->large};
  for (size_t i = 0; i < sizeof usages / sizeof usages[0]; i++) {
    reset(&usages[i]->blocks);
    reset(&usages[i]->bytes);
    reset(&usages[i]->requested_bytes);
  }
}

static void reset_peak(pond_hook_counter_t *counter) { counter->peak = counter->current; }
static void reset_totals(pond_hook_counter_t *counter) { counter->added = counter->removed = 0; }

pond_status_t pond_hook_reset_peaks(pond_hook_t *hook) {
  POND_REQUIRE(hook);
  pond_lock(hook->lock);
  reset_each(hook, reset_peak);
  pond_unlock(hook->lock);
  return POND_OK;
}

pond_status_t pond_hook_reset_totals(pond_hook_t *hook) {
  POND_REQUIRE(hook);
  pond_lock(hook->lock);
  reset_each(hook, reset_totals);
  hook->stats.rises = hook->stats.falls = 0;
  pond_unlock(hook->lock);
  return POND_OK;
}
