/* Runs a trace through a new pool. */
#ifndef MILLPOND_CLI_REPLAY_H
#define MILLPOND_CLI_REPLAY_H

#include <millpond/pool.h>

#include "trace.h"

/* From best to worst. A replay that meets several reports the worst. */
typedef enum replay_outcome_t {
  REPLAY_FITTED,
  REPLAY_OUT_OF_MEMORY,
  REPLAY_BAD_TRACE, /* trace_error() says why */
  REPLAY_FAILED,    /* a block was overwritten, or the device failed */
} replay_outcome_t;

typedef struct replay_result_t {
  replay_outcome_t outcome;
  pond_pool_stats_t stats;
  bool marked; /* whether the device's memory could be marked */
  uint64_t verified_pages;

  /* Where and why it ran out of memory or failed. */
  uint64_t line; /* 0 if no row is to blame */
  char message[1024];

  /* The request that ran out of memory. */
  uint64_t request_bytes;
  bool in_step; /* false before the first step */
  uint64_t step;
} replay_result_t;

/* Stops allocating at the first request that does not fit, but reads on to the end, to find any
 * fault and the trace's own peak. Leaves no block allocated. A `limit_bytes` of 0 is none. */
void replay_run(trace_t *trace, pond_device_t *device, uint64_t limit_bytes,
                replay_result_t *out_result);

#endif
