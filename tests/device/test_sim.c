/* The controls of the simulated device. */
#include "support/rig.h"

static void advance(rig_t *rig, pond_stream_t *stream, size_t steps) {
  assert_ok(pond_sim_advance(rig->device, pond_stream_native(stream), steps));
}

static void a_step_is_one_function_copy_or_fill(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, 512, rig->a);
  int runs = 0;
  assert_ok(pond_stream_launch(rig->a, count_up, &runs));
  assert_ok(pond_stream_fill(rig->a, block, 1, 512));
  assert_ok(pond_stream_copy(rig->a, block, block + 256, 256));
  assert_ok(pond_stream_launch(rig->a, count_up, &runs));

  advance(rig, rig->a, 0);
  advance(rig, rig->b, SIZE_MAX);
  assert_int_equal(sim_stats(rig->device).queued_work, 4);
  advance(rig, rig->a, 3);
  assert_int_equal(sim_stats(rig->device).queued_work, 1);
  assert_int_equal(runs, 1);
  advance(rig, rig->a, SIZE_MAX);
  assert_int_equal(sim_stats(rig->device).queued_work, 0);
  assert_int_equal(runs, 2);
}

static void advancing_stops_at_a_wait(void **state) {
  rig_t *rig = *state;
  int runs = 0;
  gate_t *stall = rig_stall(rig, rig->a);
  assert_ok(pond_stream_wait_stream(rig->b, rig->a));
  assert_ok(pond_stream_launch(rig->b, count_up, &runs));
  advance(rig, rig->b, SIZE_MAX);
  assert_int_equal(runs, 0);
  assert_false(gate_is_passed(stall));

  advance(rig, rig->a, 1);
  advance(rig, rig->b, 1);
  assert_int_equal(runs, 1);
}

static void all_streams_include_the_destroyed_and_the_special(void **state) {
  rig_t *rig = *state;
  void *natives[] = {NULL, POND_SIM_PER_THREAD, NULL};
  assert_ok(pond_sim_stream_create(rig->device, &natives[2]));
  int runs = 0;
  for (size_t i = 0; i < COUNT_OF(natives); i++) {
    assert_ok(pond_sim_stream_launch(rig->device, natives[i], count_up, &runs));
  }
  assert_ok(pond_sim_stream_destroy(rig->device, natives[2]));

  assert_ok(pond_sim_advance(rig->device, POND_SIM_ALL_STREAMS, 2));
  assert_int_equal(runs, 2);
  assert_ok(pond_sim_advance(rig->device, POND_SIM_ALL_STREAMS, SIZE_MAX));
  assert_int_equal(runs, 3);
}

static void a_new_stream_gets_the_lowest_unused_handle(void **state) {
  rig_t *rig = *state;
  void *natives[40], *reborn;
  for (size_t i = 0; i < COUNT_OF(natives); i++) {
    assert_ok(pond_sim_stream_create(rig->device, &natives[i]));
  }
  assert_ok(pond_sim_stream_destroy(rig->device, natives[5]));
  assert_ok(pond_sim_stream_destroy(rig->device, natives[30]));
  assert_ok(pond_sim_stream_create(rig->device, &reborn));
  assert_ptr_equal(reborn, natives[5]);
  assert_ok(pond_sim_stream_create(rig->device, &reborn));
  assert_ptr_equal(reborn, natives[30]);
}

static void a_dead_handle_is_refused_and_counted(void **state) {
  (void)state;
  pond_device_t *sim = new_sim(0);
  void *native;
  int runs = 0;
  assert_ok(pond_sim_stream_create(sim, &native));
  pond_stream_t *stream = import_stream(sim, native, 0);
  assert_ok(pond_sim_stream_destroy(sim, native));

  const pond_status_t refused = POND_INVALID_ARGUMENT;
  assert_fails(pond_sim_stream_destroy(sim, native), refused, "destroyed");
  assert_fails(pond_sim_stream_launch(sim, native, count_up, &runs), refused, "destroyed");
  assert_fails(pond_sim_advance(sim, native, 1), refused, "destroyed");
  assert_int_equal(sim_stats(sim).dead_handle_calls, 0); /* those were not millpond's calls */
  assert_fails(pond_stream_launch(stream, count_up, &runs), refused, "destroyed");
  assert_int_equal(sim_stats(sim).dead_handle_calls, 1);
  pond_stream_release(stream);
  pond_device_release(sim);
}

static void failures_are_injected_by_kind_and_by_count(void **state) {
  rig_t *rig = *state;
  int runs = 0;
  assert_ok(pond_sim_fail(rig->device, POND_SIM_CALL_STREAM, 1, 2));
  assert_ok(pond_sim_stream_launch(rig->device, NULL, count_up, &runs)); /* not millpond's call */
  assert_ok(pond_stream_launch(rig->a, count_up, &runs));
  assert_fails(pond_stream_launch(rig->a, count_up, &runs), POND_DEVICE_ERROR, "told to fail");
  assert_fails(pond_stream_launch(rig->a, count_up, &runs), POND_DEVICE_ERROR, "told to fail");
  assert_ok(pond_stream_launch(rig->a, count_up, &runs));
  assert_int_equal(sim_stats(rig->device).injected_failures, 2);

  assert_ok(pond_sim_fail(rig->device, POND_SIM_CALL_MAP, 0, UINT64_MAX));
  assert_ok(pond_stream_launch(rig->a, count_up, &runs));
  assert_fails(rig_try_alloc(rig, MIB, rig->a, 0, 0, NULL), POND_DEVICE_ERROR, "told to fail");
  assert_ok(pond_sim_fail(rig->device, 0, 0, 0));
  rig_alloc(rig, MIB, rig->a);
  rig_finish(rig);
  assert_int_equal(runs, 4);
}

static void a_shortage_of_addresses_reads_differently_from_one_of_memory(void **state) {
  rig_t *rig = *state;
  const uint32_t nor_regions = POND_SIM_CALL_RESERVE | POND_SIM_CALL_CREATE;
  assert_ok(pond_sim_fail(rig->device, nor_regions, 0, UINT64_MAX));
  assert_fails(rig_try_alloc(rig, MIB, NULL, 0, 0, NULL), POND_OUT_OF_MEMORY, "addresses");
  assert_ok(pond_sim_fail(rig->device, POND_SIM_CALL_CREATE, 0, UINT64_MAX));
  assert_fails(rig_try_alloc(rig, MIB, NULL, 0, 0, NULL), POND_OUT_OF_MEMORY, "free memory");
}

static void closing_runs_the_work_that_is_left(void **state) {
  (void)state;
  pond_device_t *sim = new_sim(0);
  int runs = 0;
  assert_ok(pond_sim_stream_launch(sim, NULL, count_up, &runs));
  assert_int_equal(runs, 0);
  pond_device_release(sim);
  assert_int_equal(runs, 1);
}

static void the_controls_refuse_another_platform(void **state) {
  rig_t *rig = *state;
  pond_device_t *host = rig->device;
  void *native = pond_stream_native(rig->a), *created;
  pond_sim_stats_t stats = {.struct_size = sizeof stats};
  const pond_status_t refused = POND_INVALID_ARGUMENT;
  assert_fails(pond_sim_stream_create(host, &created), refused, "host");
  assert_fails(pond_sim_stream_destroy(host, native), refused, "host");
  assert_fails(pond_sim_stream_launch(host, native, count_up, NULL), refused, "host");
  assert_fails(pond_sim_advance(host, native, 1), refused, "host");
  assert_fails(pond_sim_fail(host, POND_SIM_CALL_MAP, 0, 1), refused, "host");
  assert_fails(pond_sim_get_stats(host, &stats), refused, "host");
}

int main(void) {
  const struct CMUnitTest sim[] = {
      ON_SIM(a_step_is_one_function_copy_or_fill),
      ON_SIM(advancing_stops_at_a_wait),
      ON_SIM(all_streams_include_the_destroyed_and_the_special),
      ON_SIM(a_new_stream_gets_the_lowest_unused_handle),
      cmocka_unit_test(a_dead_handle_is_refused_and_counted),
      ON_SIM(failures_are_injected_by_kind_and_by_count),
      ON_SIM(a_shortage_of_addresses_reads_differently_from_one_of_memory),
      cmocka_unit_test(closing_runs_the_work_that_is_left),
      ON_HOST(the_controls_refuse_another_platform),
  };
  return cmocka_run_group_tests(sim, NULL, NULL);
}
