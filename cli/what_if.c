#include "what_if.h"

#include <inttypes.h>
#include <millpond/sim.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "progress.h"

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

/* Starts at the peak of live bytes. Raising the limit on the way changes what the pool does later,
 * so only a trial that has not had to counts. The step grows, so that there are few. */
static void *find_smallest_capacity(void *arg) {
  what_if_t *what_if = arg;
  uint64_t peak = what_if->run.pool.peak_live_bytes;
  replay_plan_t plan = {.limit_bytes = (peak + REPLAY_PAGE - 1) / REPLAY_PAGE * REPLAY_PAGE,
                        .is_trial = true,
                        .is_bounded = true};
  if (plan.limit_bytes == 0 || pond_sim_create(NULL, &plan.device) != POND_OK) return NULL;
  for (uint64_t trial = 0; !what_if->smallest_capacity_bytes; trial++) {
    replay_result_t result;
    replay_run(&what_if->run, &plan, &result);
    if (result.outcome != REPLAY_FITTED) break;
    if (result.stats.limit_bytes == plan.limit_bytes)
      what_if->smallest_capacity_bytes = plan.limit_bytes;
    plan.limit_bytes = result.stats.limit_bytes + (trial < 2 ? 0 : REPLAY_PAGE << (trial - 2));
  }
  pond_device_release(plan.device);
  return NULL;
}

static exit_status_t conclude(what_if_t *what_if) {
  const replay_result_t *result = &what_if->result;
  if (result->outcome == REPLAY_FITTED) return STATUS_OK;
  if (result->outcome == REPLAY_OUT_OF_MEMORY) {
    pond_verdict_print(&result->verdict, what_if->verdict, sizeof what_if->verdict);
    return STATUS_OUT_OF_MEMORY;
  }
  if (result->line) {
    fprintf(stderr, "%s:%" PRIu64 ": %s\n", trace_name(what_if->run.trace), result->line,
            result->message);
  } else {
    fprintf(stderr, "millpond: %s\n", result->message);
  }
  return STATUS_FAILED;
}

exit_status_t what_if_replay(what_if_t *what_if, const options_t *options, replay_plan_t plan) {
  target_t target = {0};
  if (open_target(options, &target) != POND_OK) {
    fprintf(stderr, "millpond: %s\n", pond_last_error());
    pond_device_release(target.device);
    return STATUS_BAD_INPUT;
  }
  snprintf(what_if->device_name, sizeof what_if->device_name, "%s", target.name);
  what_if->capacity_bytes = options->capacity_bytes;
  plan.device = target.device;
  plan.limit_bytes = target.limit_bytes;
  plan.is_bounded = options->capacity_bytes != 0;

  pthread_t searcher;
  bool beside = pthread_create(&searcher, NULL, find_smallest_capacity, what_if) == 0;
  replay_run(&what_if->run, &plan, &what_if->result);
  if (beside) pthread_join(searcher, NULL);
  if (!beside) find_smallest_capacity(what_if);
  progress_clear();
  pond_device_release(target.device);
  return conclude(what_if);
}

void what_if_close(what_if_t *what_if) {
  free(what_if->result.piles.list);
  run_close(&what_if->run);
}
