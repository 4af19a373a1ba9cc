#include <errno.h>
#include <inttypes.h>
#include <millpond/sim.h>
#include <stdio.h>
#include <string.h>

#include "command.h"
#include "replay.h"
#include "summary.h"

typedef struct target_t {
  pond_device_t *device;
  char name[64];        /* as the library spells it */
  uint64_t limit_bytes; /* for the pool */
} target_t;

static bool is_sim(const char *name) {
  return strcmp(name, "sim") == 0 || strncmp(name, "sim:", strlen("sim:")) == 0;
}

/* Opens the device by name even if a simulated one of another size will take its place, so that
 * the library alone decides which names are valid. The caller releases the device in any case. */
static pond_status_t open_target(const options_t *options, target_t *target) {
  pond_status_t status = pond_device_open(options->device, &target->device);
  if (status != POND_OK) return status;
  pond_device_info_t info = {.struct_size = sizeof info};
  status = pond_device_get_info(target->device, &info);
  if (status != POND_OK) return status;
  snprintf(target->name, sizeof target->name, "%s", info.name);

  if (!is_sim(target->name) || options->capacity_bytes == 0) {
    target->limit_bytes = options->capacity_bytes;
    return POND_OK;
  }
  pond_device_release(target->device);
  pond_sim_options_t sim = {.struct_size = sizeof sim, .capacity_bytes = options->capacity_bytes};
  return pond_sim_create(&sim, &target->device);
}

static exit_status_t replay_on(const target_t *target, trace_t *trace, const options_t *options) {
  replay_result_t result;
  replay_run(trace, target->device, target->limit_bytes, &result);
  if (result.outcome == REPLAY_BAD_TRACE) {
    fprintf(stderr, "%s\n", trace_error(trace));
    return STATUS_BAD_INPUT;
  }
  if (result.outcome == REPLAY_FAILED) {
    if (result.line) {
      fprintf(stderr, "%s:%" PRIu64 ": %s\n", trace_name(trace), result.line, result.message);
    } else {
      fprintf(stderr, "millpond: %s\n", result.message);
    }
    return STATUS_FAILED;
  }
  summary_t summary = {.trace_name = trace_name(trace),
                       .trace_peak_live_bytes = trace_peak_live_bytes(trace),
                       .device_name = target->name,
                       .capacity_bytes = options->capacity_bytes,
                       .result = &result};
  (options->json ? summary_print_json : summary_print_text)(&summary);
  return result.outcome == REPLAY_FITTED ? STATUS_OK : STATUS_OUT_OF_MEMORY;
}

exit_status_t command_replay(const options_t *options) {
  trace_t *trace = trace_open(options->trace);
  if (!trace) {
    fprintf(stderr, "millpond: cannot open %s: %s\n", options->trace, strerror(errno));
    return STATUS_BAD_INPUT;
  }
  target_t target = {0};
  exit_status_t status = STATUS_BAD_INPUT;
  if (open_target(options, &target) == POND_OK) {
    status = replay_on(&target, trace, options);
  } else {
    fprintf(stderr, "millpond: %s\n", pond_last_error());
  }
  pond_device_release(target.device);
  trace_close(trace);
  return status;
}
