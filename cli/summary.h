/* Prints the result of a replay that fitted or ran out of memory. */
#ifndef MILLPOND_CLI_SUMMARY_H
#define MILLPOND_CLI_SUMMARY_H

#include "replay.h"

typedef struct summary_t {
  const char *trace_name;
  uint64_t trace_peak_live_bytes;
  const char *device_name;
  uint64_t capacity_bytes; /* as asked for; 0 if it was not */
  const replay_result_t *result;
} summary_t;

void summary_print_text(const summary_t *summary);
void summary_print_json(const summary_t *summary);

#endif
