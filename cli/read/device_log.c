#include "device_log.h"

#include <string.h>

#include "ranges.h"

action_t action_of(value_t event) {
  static const struct {
    const char *name;
    action_t action;
  } actions[] = {{"alloc", ALLOC},
                 {"free_requested", REQUEST},
                 {"free_completed", COMPLETION},
                 {"free", REQUEST},
                 {"oom", OOM},
                 {"segment_alloc", GROWTH},
                 {"segment_map", GROWTH},
                 {"segment_free", SHRINKAGE},
                 {"segment_unmap", SHRINKAGE},
                 {"", NO_ACTION}};
  const char *name = value_text(value_at(event, "action"));
  for (size_t i = 0; i < sizeof actions / sizeof *actions; i++) {
    if (strcmp(name, actions[i].name) == 0) return actions[i].action;
  }
  return OTHER;
}

/* Whether two events of one kind have the same address, which takes one of the other between. */
static bool find_repeat(const device_log_t *log, action_t action, bool *out_repeats) {
  ranges_t seen = {0};
  bool has_memory = true;
  EACH(event, log->events) {
    if (action_of(*event) != action) continue;
    range_t range = {count_at(*event, "addr"), 1, 0};
    *out_repeats = ranges_find(&seen, range.address, 1) != NULL;
    if (*out_repeats || !(has_memory = ranges_add(&seen, range))) break;
  }
  ranges_deinit(&seen);
  return has_memory;
}

bool device_log_survey(device_log_t *log) {
  EACH(event, log->events) log->counts[action_of(*event)]++;
  if (log->counts[ALLOC] == 0) {
    log->lacks_allocations = log->counts[GROWTH] > 0;
    return log->lacks_allocations ||
           find_repeat(log, device_log_free_action(log), &log->lacks_allocations);
  }
  return log->counts[REQUEST] || log->counts[COMPLETION] ||
         find_repeat(log, ALLOC, &log->lacks_frees);
}
