/* One device's part of a snapshot: its events, and its segments at the end. */
#ifndef MILLPOND_CLI_DEVICE_LOG_H
#define MILLPOND_CLI_DEVICE_LOG_H

#include "document.h"

typedef enum { ALLOC, REQUEST, COMPLETION, OOM, GROWTH, SHRINKAGE, OTHER, NO_ACTION } action_t;

#define ANY_DEVICE UINT64_MAX

typedef struct device_log_t {
  value_t events, segments;
  uint64_t ordinal; /* in the segments, or ANY_DEVICE */
  bool cut_off;
  uint64_t counts[NO_ACTION + 1];
  bool lacks_allocations, lacks_frees; /* as `skip_actions` has left them out */
} device_log_t;

static inline uint64_t count_at(value_t dict, const char *key) {
  return value_count(value_at(dict, key));
}

action_t action_of(value_t event);

/* Where requests are in the history, a completion alone is that of a request from before it. */
static inline action_t device_log_free_action(const device_log_t *log) {
  return log->counts[REQUEST] ? REQUEST : COMPLETION;
}

/* After a cut, the final state does not follow from the history, so it cannot be added to it. */
static inline bool device_log_has_segment(const device_log_t *log, value_t segment) {
  return (log->ordinal == ANY_DEVICE || count_at(segment, "device") == log->ordinal) &&
         !(log->cut_off && value_length(log->events));
}

/* Fills in the counts, and what the events lack. Returns false if the heap is full. */
bool device_log_survey(device_log_t *log);

#endif
