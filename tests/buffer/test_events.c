/* Events: making, asking, waiting, joining, importing and lending. */
#include "buffer/kit.h"

#define BRIEFLY UINT64_C(1000000)
#define ALMOST_FOR_EVER (POND_NO_TIMEOUT - 1)

/* ---- By hand ---- */

static void an_event_is_done_once_it_is_completed(void **state) {
  (void)state;
  pond_event_t *event = by_hand();
  assert_false(is_done(event));
  succeed(event);
  assert_true(is_done(event));
  assert_ok(await(event));
  assert_ok(pond_event_wait(event, 0));
}

static void an_error_is_copied_and_reported_every_time(void **state) {
  (void)state;
  pond_event_t *event = by_hand();
  char message[] = "100%s wrong";
  assert_ok(pond_event_complete(event, POND_UNAVAILABLE, message));
  message[0] = 'x';
  bool done = false;
  assert_fails(pond_event_query(event, &done), POND_UNAVAILABLE, "100%s wrong");
  assert_true(done);
  assert_fails(await(event), POND_UNAVAILABLE, "100%s wrong");
  assert_fails(pond_event_wait(event, 0), POND_UNAVAILABLE, "100%s wrong");
  assert_fails(pond_event_wait(event, BRIEFLY), POND_UNAVAILABLE, "100%s wrong");
}

static void an_error_needs_no_message(void **state) {
  (void)state;
  pond_event_t *event = by_hand();
  assert_ok(pond_event_complete(event, POND_DEVICE_ERROR, NULL));
  assert_fails(await(event), POND_DEVICE_ERROR, "failed");
}

static void the_first_completion_stands(void **state) {
  (void)state;
  pond_event_t *good = by_hand(), *bad = by_hand();
  succeed(good);
  spoil(bad);
  assert_fails(pond_event_complete(good, POND_NOT_FOUND, ""), POND_FAILED_PRECONDITION, "already");
  assert_fails(pond_event_complete(bad, POND_OK, NULL), POND_FAILED_PRECONDITION, "already");
  assert_ok(await(good));
  assert_spoiled(await(bad));
}

static void no_other_kind_is_completed_by_hand(void **state) {
  rig_t *rig = *state;
  pond_event_t *manual = by_hand();
  pond_event_t *others[] = {record(rig->a), join(manual, manual),
                            definition(defined_by(rig, "f32[]", manual))};
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    assert_fails(pond_event_complete(others[i], POND_OK, NULL), POND_FAILED_PRECONDITION, "hand");
  }
  assert_false(is_done(manual));
}

static void an_event_is_abandoned_with_the_programs_last_reference(void **state) {
  rig_t *rig = *state;
  pond_event_t *event = by_hand(), *joined = join(event, event);
  pond_buffer_t *buffer = defined_by(rig, "f32[4]", event);
  probe_t *probe = probe_event(event);
  assert_ok(pond_stream_wait_event(rig->a, event));
  assert_ptr_equal(pond_event_retain(event), event);
  pond_event_release(event);
  assert_false(is_done(joined));

  drop(event);
  assert_int_equal(probe->status, POND_FAILED_PRECONDITION);
  assert_fails(await(joined), POND_FAILED_PRECONDITION, "released without");
  assert_fails(await(definition(buffer)), POND_FAILED_PRECONDITION, "released without");
  assert_fails(pond_stream_synchronize(rig->a), POND_FAILED_PRECONDITION, "released without");
}

static void releasing_a_completed_event_does_not_fail_it(void **state) {
  (void)state;
  pond_event_t *event = by_hand(), *joined = join(event, event);
  succeed(event);
  drop(event);
  assert_ok(await(joined));
}

static void *wait_for_it(void *event) { return (void *)(uintptr_t)await(event); }

static void completing_wakes_every_waiting_thread(void **state) {
  (void)state;
  pond_event_t *event = by_hand();
  pthread_t threads[3];
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, wait_for_it, event), 0);
  }
  assert_fails(pond_event_wait(event, BRIEFLY), POND_TIMED_OUT, "");
  spoil(event);
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    void *status;
    assert_int_equal(pthread_join(threads[i], &status), 0);
    assert_int_equal((uintptr_t)status, POND_NOT_FOUND);
  }
}

/* ---- Recorded ---- */

static void a_recorded_event_stands_for_earlier_work_only(void **state) {
  rig_t *rig = *state;
  gate_t *earlier = rig_stall(rig, rig->a);
  pond_event_t *event = record(rig->a);
  gate_t *later = rig_stall(rig, rig->a);
  assert_false(is_done(event));
  gate_open_on_wait(earlier);
  assert_ok(await(event));
  assert_true(gate_is_passed(earlier));
  assert_false(gate_is_passed(later));
  assert_true(is_done(event));
}

static void an_event_of_an_idle_stream_is_done(void **state) {
  rig_t *rig = *state;
  assert_true(is_done(record(rig->a)));
  assert_true(is_done(record(keep_stream(import_stream(rig->device, NULL, 0)))));
}

static void an_event_outlives_its_stream(void **state) {
  rig_t *rig = *state;
  pond_stream_t *stream = new_stream(rig->device);
  gate_t *stall = rig_stall(rig, stream);
  pond_event_t *event = record(stream);
  pond_stream_release(stream);
  assert_false(is_done(event));
  assert_ok(pond_stream_wait_event(rig->a, event));
  assert_true(rig_runs_after(rig, rig->a, stall));
  assert_ok(await(event));
}

static void an_event_is_not_confused_by_a_reused_handle(void **state) {
  rig_t *rig = *state;
  void *native, *again;
  assert_ok(pond_sim_stream_create(rig->device, &native));
  pond_stream_t *stream = keep_stream(import_stream(rig->device, native, 0));
  gate_t *stall = rig_stall(rig, stream);
  pond_event_t *event = record(stream);
  assert_ok(pond_sim_stream_destroy(rig->device, native));
  assert_ok(pond_sim_stream_create(rig->device, &again));
  assert_ptr_equal(again, native);

  finish(stream);
  assert_false(is_done(event));
  assert_ok(pond_stream_wait_event(stream, event));
  assert_true(rig_runs_after(rig, stream, stall));
}

/* A stream thins its own events past a few hundred, and must spare those that the program holds. */
static void each_of_many_events_is_done_exactly_at_its_place(void **state) {
  rig_t *rig = *state;
  pond_event_t *events[1000];
  int count = 0;
  for (size_t i = 0; i < COUNT_OF(events); i++) {
    assert_ok(pond_stream_launch(rig->a, count_up, &count));
    events[i] = record(rig->a);
  }
  for (size_t i = 0; i < COUNT_OF(events); i++) {
    assert_false(is_done(events[i]));
    assert_ok(pond_sim_advance(rig->device, pond_stream_native(rig->a), 1));
    assert_true(is_done(events[i]));
  }
}

/* ---- Waiting ---- */

static void a_wait_times_out_and_can_be_repeated(void **state) {
  rig_t *rig = *state;
  pond_event_t *manual = by_hand();
  assert_ok(pond_stream_wait_event(rig->a, manual));
  pond_event_t *events[] = {manual, record(rig->a), join(manual, record(rig->b))};
  for (size_t i = 0; i < COUNT_OF(events); i++) {
    assert_fails(pond_event_wait(events[i], 0), POND_TIMED_OUT, "0 ms");
    assert_fails(pond_event_wait(events[i], 1), POND_TIMED_OUT, "not done");
    assert_fails(pond_event_wait(events[i], BRIEFLY), POND_TIMED_OUT, "1 ms");
  }
  succeed(manual);
  for (size_t i = 0; i < COUNT_OF(events); i++) assert_ok(await(events[i]));
}

static void the_longest_timeout_does_not_wrap_around(void **state) {
  rig_t *rig = *state;
  gate_open_on_wait(rig_stall(rig, rig->a));
  assert_ok(pond_event_wait(record(rig->a), ALMOST_FOR_EVER));
}

typedef struct {
  pond_event_t *event;
  pond_status_t status;
} wait_t;

static void wait_inside(void *arg) {
  wait_t *wait = arg;
  wait->status = await(wait->event);
}

static void a_function_cannot_wait_for_an_event_behind_itself(void **state) {
  rig_t *rig = *state;
  wait_t wait = {0};
  rig_stall(rig, rig->a);
  assert_ok(pond_stream_launch(rig->a, wait_inside, &wait));
  assert_ok(pond_stream_wait_event(rig->b, record(rig->a)));
  wait.event = record(rig->b);
  rig_finish(rig);
  assert_int_equal(wait.status, POND_FAILED_PRECONDITION);
  assert_ok(await(wait.event));
}

/* ---- Joins ---- */

static void a_join_of_nothing_has_succeeded(void **state) {
  (void)state;
  pond_event_t *event;
  assert_ok(pond_event_join(0, NULL, &event));
  assert_true(is_done(keep_event(event)));
  assert_ok(await(event));
  assert_int_equal(probe_event(event)->calls, 1);
}

static void a_join_is_done_when_all_its_events_are(void **state) {
  rig_t *rig = *state;
  rig_stall(rig, rig->a);
  gate_t *last = rig_stall(rig, rig->b);
  pond_event_t *manual = by_hand();
  pond_event_t *all = join(join(record(rig->b), manual), record(rig->a));
  succeed(manual);
  assert_false(is_done(all));
  gate_open(&rig->gates[0]);
  finish(rig->a);
  assert_false(is_done(all));
  gate_open_on_wait(last);
  assert_ok(await(all));
  assert_true(gate_is_passed(last));
}

static void a_join_of_one_stream_waits_for_the_later_event_in_either_order(void **state) {
  rig_t *rig = *state;
  gate_t *first = rig_stall(rig, rig->a);
  pond_event_t *early = record(rig->a);
  rig_stall(rig, rig->a);
  pond_event_t *late = record(rig->a), *forward = join(early, late), *backward = join(late, early);
  gate_open(first);
  assert_ok(await(early));
  assert_false(is_done(forward));
  assert_false(is_done(backward));
}

static void a_wide_join_misses_none_of_its_events(void **state) {
  (void)state;
  pond_event_t *events[300], *all;
  for (size_t i = 0; i < COUNT_OF(events); i++) events[i] = by_hand();
  assert_ok(pond_event_join(COUNT_OF(events), events, &all));
  probe_t *probe = probe_event(keep_event(all));
  for (size_t i = 0; i < COUNT_OF(events); i++) {
    assert_false(is_done(all));
    assert_int_equal(probe->calls, 0);
    succeed(events[i * 7 % COUNT_OF(events)]);
  }
  assert_ok(await(all));
}

/* ---- Streams that wait ---- */

static void a_stream_waits_for_anothers_event_and_the_caller_does_not(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  assert_ok(pond_stream_wait_event(rig->b, record(rig->a)));
  assert_true(rig_runs_despite(rig->c, stall));
  assert_true(rig_runs_after(rig, rig->b, stall));
}

static void a_stream_waits_for_events_that_are_completed_by_hand(void **state) {
  rig_t *rig = *state;
  pond_event_t *first = by_hand(), *second = by_hand();
  int count = 0;
  assert_ok(pond_stream_wait_event(rig->a, join(first, second)));
  assert_ok(pond_stream_launch(rig->a, count_up, &count));
  pond_event_t *after = record(rig->a);
  succeed(second);
  assert_fails(pond_event_wait(after, BRIEFLY), POND_TIMED_OUT, "");
  assert_int_equal(count, 0);
  succeed(first);
  assert_ok(await(after));
  assert_int_equal(count, 1);
}

static void two_streams_each_wait_for_one_event(void **state) {
  rig_t *rig = *state;
  pond_event_t *manual = by_hand();
  pond_stream_t *streams[] = {rig->a, rig->b, rig->a};
  for (size_t i = 0; i < COUNT_OF(streams); i++) {
    pond_launch_abort(begin(streams[i], defined_by(rig, "f32[]", manual), POND_READ));
    assert_fails(pond_event_wait(record(streams[i]), BRIEFLY), POND_TIMED_OUT, "");
  }
  succeed(manual);
  assert_ok(await(join(record(rig->a), record(rig->b))));
}

static void the_hosts_default_stream_waits_by_blocking(void **state) {
  rig_t *rig = *state;
  pond_stream_t *caller = keep_stream(import_stream(rig->device, NULL, 0));
  gate_t *stall = rig_stall(rig, rig->a);
  gate_open_on_wait(stall);
  assert_ok(pond_stream_wait_event(caller, record(rig->a)));
  assert_true(gate_is_passed(stall));

  pond_event_t *bad = by_hand();
  spoil(bad);
  assert_spoiled(pond_stream_wait_event(caller, bad));
  assert_ok(pond_stream_synchronize(caller));
}

static void a_stream_waits_for_an_event_of_another_sim(void **state) {
  rig_t *rig = *state;
  place_t other = other_sim();
  int count = 0;
  assert_ok(pond_stream_launch(other.stream, count_up, &count));
  assert_ok(pond_stream_wait_event(rig->a, record(other.stream)));
  assert_ok(pond_stream_launch(rig->a, count_up, &count));
  pond_event_t *after = record(rig->a);
  if (!rig->on_host) advance(rig->device, rig->a);
  assert_false(is_done(after));
  advance(other.device, other.stream);
  assert_ok(await(after));
  assert_int_equal(count, 2);
}

static void a_stream_of_sim_waits_for_an_event_of_the_host(void **state) {
  rig_t *rig = *state;
  place_t other = other_sim();
  gate_t *stall = rig_stall(rig, rig->a);
  assert_ok(pond_stream_wait_event(other.stream, record(rig->a)));
  pond_event_t *after = record(other.stream);
  advance(other.device, other.stream);
  assert_false(is_done(after));
  assert_true(rig_runs_after(rig, other.stream, stall));
}

/* ---- Native events ---- */

static void an_imported_event_no_longer_needs_the_native_one(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  pond_event_t *lender = record(rig->a), *imported;
  void *native;
  assert_ok(pond_event_native(lender, &native));
  assert_ok(pond_event_import(rig->device, native, &imported));
  drop(lender);
  gate_t *later = rig_stall(rig, rig->a);
  record(rig->a);

  assert_false(is_done(keep_event(imported)));
  assert_ok(pond_event_native(imported, &native));
  gate_open_on_wait(stall);
  assert_ok(await(imported));
  assert_true(gate_is_passed(stall));
  assert_false(gate_is_passed(later));
}

static void a_lent_handle_keeps_its_meaning_while_the_event_is_held(void **state) {
  rig_t *rig = *state;
  pond_event_t *lender = record(rig->a), *imported;
  void *native;
  assert_ok(pond_event_native(lender, &native));
  finish(rig->a);
  gate_t *stall = rig_stall(rig, rig->a);
  for (int i = 0; i < 600; i++) drop(record(rig->a));
  assert_ok(pond_event_import(rig->device, native, &imported));
  assert_ok(await(keep_event(imported)));
  assert_false(gate_is_passed(stall));
}

static void a_lent_handle_knows_nothing_of_errors(void **state) {
  rig_t *rig = *state;
  pond_event_t *bad = by_hand(), *imported;
  spoil(bad);
  assert_ok(pond_stream_wait_event(rig->a, bad));
  pond_event_t *lender = record(rig->a);
  void *native;
  assert_ok(pond_event_native(lender, &native));
  assert_ok(pond_event_import(rig->device, native, &imported));
  assert_ok(await(keep_event(imported)));
  assert_spoiled(await(lender));
  assert_spoiled(pond_stream_synchronize(rig->a));
}

static void other_events_have_no_native_handle(void **state) {
  rig_t *rig = *state;
  rig_stall(rig, rig->a);
  rig_stall(rig, rig->b);
  pond_event_t *events[] = {by_hand(), join(record(rig->a), record(rig->b))};
  for (size_t i = 0; i < COUNT_OF(events); i++) {
    void *native = rig;
    assert_fails(pond_event_native(events[i], &native), POND_FAILED_PRECONDITION, "no native");
    assert_null(native);
  }
}

int main(void) {
  const struct CMUnitTest events[] = {
      WITH_SIM(an_event_is_done_once_it_is_completed),
      WITH_SIM(an_error_is_copied_and_reported_every_time),
      WITH_SIM(an_error_needs_no_message),
      WITH_SIM(the_first_completion_stands),
      WITH_BOTH(no_other_kind_is_completed_by_hand),
      WITH_BOTH(an_event_is_abandoned_with_the_programs_last_reference),
      WITH_SIM(releasing_a_completed_event_does_not_fail_it),
      WITH_SIM(completing_wakes_every_waiting_thread),
      WITH_BOTH(a_recorded_event_stands_for_earlier_work_only),
      WITH_BOTH(an_event_of_an_idle_stream_is_done),
      WITH_BOTH(an_event_outlives_its_stream),
      WITH_SIM(an_event_is_not_confused_by_a_reused_handle),
      WITH_SIM(each_of_many_events_is_done_exactly_at_its_place),
      WITH_BOTH(a_wait_times_out_and_can_be_repeated),
      WITH_BOTH(the_longest_timeout_does_not_wrap_around),
      WITH_BOTH(a_function_cannot_wait_for_an_event_behind_itself),
      WITH_SIM(a_join_of_nothing_has_succeeded),
      WITH_BOTH(a_join_is_done_when_all_its_events_are),
      WITH_BOTH(a_join_of_one_stream_waits_for_the_later_event_in_either_order),
      WITH_SIM(a_wide_join_misses_none_of_its_events),
      WITH_BOTH(a_stream_waits_for_anothers_event_and_the_caller_does_not),
      WITH_BOTH(a_stream_waits_for_events_that_are_completed_by_hand),
      WITH_BOTH(two_streams_each_wait_for_one_event),
      WITH_HOST(the_hosts_default_stream_waits_by_blocking),
      WITH_BOTH(a_stream_waits_for_an_event_of_another_sim),
      WITH_HOST(a_stream_of_sim_waits_for_an_event_of_the_host),
      WITH_BOTH(an_imported_event_no_longer_needs_the_native_one),
      WITH_BOTH(a_lent_handle_keeps_its_meaning_while_the_event_is_held),
      WITH_BOTH(a_lent_handle_knows_nothing_of_errors),
      WITH_BOTH(other_events_have_no_native_handle),
  };
  return cmocka_run_group_tests(events, NULL, NULL);
}
