/* Streams: work runs later, in order, and apart from other streams' unless told to wait. */
#include "support/rig.h"

static void launching_returns_before_the_work_runs(void **state) {
  rig_t *rig = *state;
  int runs = 0;
  gate_t *stall = rig_stall(rig, rig->a);
  assert_ok(pond_stream_launch(rig->a, count_up, &runs));
  assert_int_equal(runs, 0);

  gate_open_on_wait(stall);
  assert_ok(pond_stream_synchronize(rig->a));
  assert_int_equal(runs, 1);
}

typedef struct {
  int *clock;
  int ran_at;
} step_t;

static void note_the_time(void *arg) {
  step_t *step = arg;
  step->ran_at = (*step->clock)++;
}

static void work_runs_in_order(void **state) {
  rig_t *rig = *state;
  int clock = 0;
  step_t steps[200];
  for (size_t i = 0; i < COUNT_OF(steps); i++) {
    steps[i] = (step_t){&clock, -1};
    assert_ok(pond_stream_launch(rig->a, note_the_time, &steps[i]));
  }
  assert_ok(pond_stream_synchronize(rig->a));
  for (size_t i = 0; i < COUNT_OF(steps); i++) assert_int_equal(steps[i].ran_at, i);
}

static void waits_order_work_that_alternates_between_streams(void **state) {
  rig_t *rig = *state;
  pond_stream_t *streams[] = {rig->a, rig->b, rig->c};
  int clock = 0;
  step_t steps[300];
  for (size_t i = 0; i < COUNT_OF(steps); i++) {
    steps[i] = (step_t){&clock, -1};
    assert_ok(pond_stream_wait_stream(streams[i % 3], streams[(i + 2) % 3]));
    assert_ok(pond_stream_launch(streams[i % 3], note_the_time, &steps[i]));
  }
  assert_ok(pond_stream_synchronize(rig->c));
  for (size_t i = 0; i < COUNT_OF(steps); i++) assert_int_equal(steps[i].ran_at, i);
}

static void a_stalled_stream_holds_up_no_other(void **state) {
  rig_t *rig = *state;
  pond_stream_t *default_stream = import_stream(rig->device, NULL, 0);
  gate_t *stall = rig_stall(rig, rig->a);
  int runs = 0;
  assert_ok(pond_stream_launch(rig->b, count_up, &runs));
  assert_true(rig_runs_despite(rig->b, stall));
  assert_ok(pond_stream_launch(default_stream, count_up, &runs));
  assert_true(rig_runs_despite(default_stream, stall));
  assert_int_equal(runs, 2);
  pond_stream_release(default_stream);
}

static void a_wait_is_for_the_work_queued_so_far(void **state) {
  rig_t *rig = *state;
  gate_t *earlier = rig_stall(rig, rig->a);
  assert_ok(pond_stream_wait_stream(rig->b, rig->a));
  gate_t *later = rig_stall(rig, rig->a);
  assert_true(rig_runs_after(rig, rig->b, earlier));
  assert_false(gate_is_passed(later));
}

static void streams_may_wait_for_themselves_and_each_other(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  assert_ok(pond_stream_wait_stream(rig->a, rig->a));
  assert_ok(pond_stream_wait_stream(rig->b, rig->a));
  assert_ok(pond_stream_wait_stream(rig->a, rig->b));
  assert_true(rig_runs_after(rig, rig->a, stall));
}

static void a_released_stream_still_runs_its_work(void **state) {
  rig_t *rig = *state;
  pond_stream_t *stream = new_stream(rig->device);
  gate_t *stall = rig_stall(rig, stream);
  int runs = 0;
  assert_ok(pond_stream_launch(stream, count_up, &runs));
  assert_ok(pond_stream_wait_stream(rig->a, stream));
  pond_stream_release(stream);
  assert_false(gate_is_passed(stall));

  assert_true(rig_runs_after(rig, rig->a, stall));
  assert_int_equal(runs, 1);
}

static void release_stream(void *stream) { pond_stream_release(stream); }

static void a_function_may_release_the_stream_that_runs_it(void **state) {
  rig_t *rig = *state;
  pond_stream_t *stream = new_stream(rig->device);
  gate_t *stall = rig_stall(rig, stream);
  int runs = 0;
  assert_ok(pond_stream_launch(stream, release_stream, stream));
  assert_ok(pond_stream_launch(stream, count_up, &runs));
  assert_ok(pond_stream_wait_stream(rig->a, stream));
  assert_true(rig_runs_after(rig, rig->a, stall));
  assert_int_equal(runs, 1);
}

static void an_import_is_the_same_stream_and_does_not_own_it(void **state) {
  rig_t *rig = *state;
  void *native = pond_stream_native(rig->a);
  for (uint32_t flags = 0; flags <= POND_STREAM_LONG_LIVED; flags++) {
    pond_stream_t *alias = import_stream(rig->device, native, flags);
    assert_ptr_equal(pond_stream_native(alias), native);
    gate_t *stall = rig_stall(rig, alias);
    pond_stream_release(alias);
    assert_true(rig_runs_after(rig, rig->a, stall));
  }
}

static void fills_and_copies_take_their_turn(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, 100, rig->a), early[100] = {0}, late[100] = {0};
  gate_t *stall = rig_stall(rig, rig->a);
  assert_ok(pond_stream_fill(rig->a, block, 0x11, 100));
  assert_ok(pond_stream_copy(rig->a, early, block, 100));
  assert_ok(pond_stream_fill(rig->a, block + 1, 0xEE, 98));
  assert_ok(pond_stream_copy(rig->a, late, block, 100));
  assert_true(is_filled(early, 100, 0));

  assert_true(rig_runs_after(rig, rig->a, stall));
  assert_true(is_filled(early, 100, 0x11));
  assert_true(late[0] == 0x11 && is_filled(late + 1, 98, 0xEE) && late[99] == 0x11);
}

static void a_copy_is_refused_only_if_its_ranges_overlap(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, 64, rig->a);
  assert_fails(pond_stream_copy(rig->a, block, block + 31, 32), POND_INVALID_ARGUMENT, "overlap");
  assert_fails(pond_stream_copy(rig->a, block + 31, block, 32), POND_INVALID_ARGUMENT, "overlap");
  assert_ok(pond_stream_copy(rig->a, block, block + 32, 32));
  assert_ok(pond_stream_copy(rig->a, block, block, 0));
}

static void the_default_stream_is_the_calling_thread(void **state) {
  rig_t *rig = *state;
  pond_stream_t *caller = import_stream(rig->device, NULL, 0);
  assert_null(pond_stream_native(caller));
  int runs = 0;
  char bytes[8] = {0};
  assert_ok(pond_stream_launch(caller, count_up, &runs));
  assert_ok(pond_stream_fill(caller, bytes, 7, sizeof bytes));
  assert_int_equal(runs, 1);
  assert_true(is_filled(bytes, sizeof bytes, 7));

  gate_t *stall = rig_stall(rig, rig->a);
  gate_open_on_wait(stall);
  assert_ok(pond_stream_wait_stream(caller, rig->a));
  assert_true(gate_is_passed(stall));
  pond_stream_release(caller);
}

int main(void) {
  const struct CMUnitTest streams[] = {
      ON_BOTH(launching_returns_before_the_work_runs),
      ON_BOTH(work_runs_in_order),
      ON_BOTH(waits_order_work_that_alternates_between_streams),
      ON_BOTH(a_stalled_stream_holds_up_no_other),
      ON_BOTH(a_wait_is_for_the_work_queued_so_far),
      ON_BOTH(streams_may_wait_for_themselves_and_each_other),
      ON_BOTH(a_released_stream_still_runs_its_work),
      ON_BOTH(a_function_may_release_the_stream_that_runs_it),
      ON_BOTH(an_import_is_the_same_stream_and_does_not_own_it),
      ON_HOST(fills_and_copies_take_their_turn),
      ON_BOTH(a_copy_is_refused_only_if_its_ranges_overlap),
      ON_HOST(the_default_stream_is_the_calling_thread),
  };
  return cmocka_run_group_tests(streams, NULL, NULL);
}
