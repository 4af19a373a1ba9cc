/* An error reaches everything that depends on it, and nothing else. */
#include "buffer/kit.h"

static pond_event_t *spoiled(void) {
  pond_event_t *event = by_hand();
  spoil(event);
  return event;
}

/* ---- Joins ---- */

static void a_join_fails_only_once_all_its_events_are_done(void **state) {
  (void)state;
  pond_event_t *bad = by_hand(), *slow = by_hand(), *early = join(slow, bad);
  spoil(bad);
  pond_event_t *late = join(join(bad, slow), slow);
  probe_t *probe = probe_event(late);
  assert_false(is_done(early));
  assert_false(is_done(late));
  assert_int_equal(probe->calls, 0);
  succeed(slow);
  assert_spoiled(await(early));
  assert_spoiled(await(late));
  assert_int_equal(probe->status, POND_NOT_FOUND);
  assert_string_equal(probe->error, SPOILED);
  assert_ok(await(slow));
}

static void of_two_failures_a_join_reports_the_oldest_whenever_it_was_made(void **state) {
  (void)state;
  pond_event_t *first = by_hand(), *second = by_hand(), *before = join(first, second);
  assert_ok(pond_event_complete(second, POND_DEVICE_ERROR, "Another."));
  pond_event_t *between = join(first, second);
  spoil(first);
  assert_spoiled(await(before));
  assert_spoiled(await(between));
  assert_spoiled(await(join(first, second)));
  assert_spoiled(await(join(second, first)));
}

/* ---- Streams ---- */

static void a_stream_runs_its_work_and_reports_the_error_once(void **state) {
  rig_t *rig = *state;
  pond_event_t *bad = by_hand(), *before = record(rig->a);
  int count = 0;
  assert_ok(pond_stream_wait_event(rig->a, bad));
  assert_ok(pond_stream_launch(rig->a, count_up, &count));
  pond_event_t *behind = record(rig->a);
  spoil(bad);
  assert_ok(await(before));
  assert_spoiled(await(behind));
  assert_int_equal(count, 1);
  assert_spoiled(await(record(rig->a)));

  assert_spoiled(pond_stream_synchronize(rig->a));
  assert_ok(pond_stream_synchronize(rig->a));
  assert_ok(await(record(rig->a)));
  assert_spoiled(await(behind));
}

static void an_error_passes_from_stream_to_stream(void **state) {
  rig_t *rig = *state;
  pond_event_t *bad = by_hand();
  assert_ok(pond_stream_wait_event(rig->a, bad));
  assert_ok(pond_stream_wait_stream(rig->b, rig->a));
  probe_t *probe = probe_event(record(rig->b));
  spoil(bad);
  assert_spoiled(pond_stream_synchronize(rig->a));
  assert_spoiled(pond_stream_synchronize(rig->b));
  assert_ok(pond_stream_synchronize(rig->c));
  await_probe(probe);
  assert_string_equal(probe->error, SPOILED);
}

static void an_error_passes_to_another_device(void **state) {
  rig_t *rig = *state;
  place_t other = other_sim();
  assert_ok(pond_stream_wait_event(rig->a, spoiled()));
  assert_ok(pond_stream_wait_event(other.stream, record(rig->a)));
  assert_spoiled(pond_stream_synchronize(rig->a));
  assert_spoiled(pond_stream_synchronize(other.stream));
}

static void a_native_stream_remembers_an_error_and_its_successor_does_not(void **state) {
  rig_t *rig = *state;
  void *native;
  assert_ok(pond_sim_stream_create(rig->device, &native));
  pond_stream_t *stream = keep_stream(import_stream(rig->device, native, 0));
  assert_ok(pond_stream_wait_event(stream, spoiled()));
  assert_spoiled(await(record(stream)));
  assert_ok(pond_sim_stream_destroy(rig->device, native));
  assert_ok(pond_sim_stream_create(rig->device, &native));
  assert_ok(await(record(stream)));
}

static void a_failed_query_says_nothing_of_the_work(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  pond_event_t *event = record(rig->a);
  assert_ok(pond_sim_fail(rig->device, POND_SIM_CALL_STREAM, 0, UINT64_MAX));
  bool done = true;
  assert_fails(pond_event_query(event, &done), POND_DEVICE_ERROR, "");
  assert_false(done);
  probe_t *probe = probe_event(event);
  assert_int_equal(probe->calls, 0);
  assert_ok(pond_sim_fail(rig->device, 0, 0, 0));
  gate_open(stall);
  assert_ok(await(event));
  assert_int_equal(probe->calls, 1);
  assert_int_equal(probe->status, POND_OK);
}

/* ---- Buffers ---- */

static void a_launch_passes_its_inputs_error_to_all_that_it_defines(void **state) {
  rig_t *rig = *state;
  pond_event_t *bad = by_hand(), *done;
  pond_argument_t arguments[] = {
      {.buffer = defined_by(rig, "f32[4]", bad), .access = POND_READ},
      {.buffer = defined(rig->pool, "f32[4]", rig->b), .access = POND_READ},
      {.buffer = undefined(rig->pool, "(f32[4], s8[])", rig->a), .access = POND_WRITE},
      {.buffer = defined(rig->pool, "(f32[4], s8[])", rig->b), .access = POND_DONATE},
  };
  pond_launch_t *launch;
  pond_buffer_t *outputs[4];
  assert_ok(pond_launch_begin(rig->a, 4, arguments, &launch));
  assert_ok(pond_launch_commit(launch, NULL, outputs, &done));
  spoil(bad);
  assert_spoiled(await(keep_event(done)));
  assert_spoiled(await(definition(element(arguments[2].buffer, 1))));
  assert_spoiled(await(definition(element(keep_buffer(outputs[3]), 0))));
  assert_ok(await(definition(arguments[1].buffer)));
}

static void unrelated_launches_on_the_same_stream_succeed(void **state) {
  rig_t *rig = *state;
  pond_event_t *bad = by_hand(), *failing = read_on(rig->a, defined_by(rig, "f32[4]", bad));
  pond_buffer_t *unrelated = defined(rig->pool, "f32[4]", rig->a);
  spoil(bad);
  assert_spoiled(await(failing));
  assert_ok(await(definition(unrelated)));
  assert_ok(await(read_on(rig->b, unrelated)));
  assert_ok(await(record(rig->a)));
  assert_ok(pond_stream_synchronize(rig->a));
}

static void a_launch_on_a_stream_that_waited_for_an_error_fails(void **state) {
  rig_t *rig = *state;
  assert_ok(pond_stream_wait_event(rig->a, spoiled()));
  pond_buffer_t *buffer = defined(rig->pool, "f32[4]", rig->a);
  assert_spoiled(pond_stream_synchronize(rig->a));
  assert_spoiled(await(definition(buffer)));
  assert_ok(await(definition(defined(rig->pool, "f32[4]", rig->a))));
}

static void a_kernel_reports_an_error_through_its_own_event(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = undefined(rig->pool, "f32[4]", rig->a);
  pond_event_t *also = by_hand(), *done;
  assert_ok(pond_launch_commit(begin(rig->a, buffer, POND_WRITE), also, NULL, &done));
  finish(rig->a);
  assert_false(is_done(keep_event(done)));
  pond_event_t *reading = read_on(rig->b, buffer);
  assert_false(is_done(reading));
  spoil(also);
  assert_spoiled(await(done));
  assert_spoiled(await(reading));
}

static void a_failed_reader_spoils_neither_the_buffer_nor_its_donation(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = defined(rig->pool, "f32[4]", rig->a);
  assert_ok(pond_launch_commit(begin(rig->b, buffer, POND_READ), spoiled(), NULL, NULL));
  assert_ok(pond_buffer_add_use(buffer, spoiled()));
  assert_ok(await(definition(buffer)));
  assert_ok(await(definition(donate_on(rig->a, buffer))));
}

static void an_error_follows_a_chain_of_donations_and_copies(void **state) {
  rig_t *rig = *state;
  pond_event_t *bad = by_hand(), *copied, *fetched;
  pond_buffer_t *buffer = defined_by(rig, "f32[4]", bad);
  for (int i = 0; i < 6; i++) buffer = donate_on(i % 2 ? rig->a : rig->b, buffer);
  pond_buffer_t *copy = undefined(rig->pool, "f32[4]", rig->c);
  float host[4];
  assert_ok(pond_buffer_copy(copy, buffer, rig->c, &copied));
  assert_ok(pond_buffer_copy_to_host(host, copy, sizeof host, rig->a, &fetched));
  probe_t *probe = probe_event(keep_event(fetched));
  spoil(bad);
  assert_spoiled(await(fetched));
  assert_spoiled(await(keep_event(copied)));
  assert_spoiled(await(definition(buffer)));
  assert_spoiled(await(definition(copy)));
  await_probe(probe);
  assert_int_equal(probe->status, POND_NOT_FOUND);
}

static void an_error_reaches_views_and_tuples_but_not_siblings(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *bad = defined_by(rig, "f32[4]", spoiled());
  pond_buffer_t *good = defined(rig->pool, "f32[4]", rig->a), *part = view(bad, 4, "f32[]");
  pond_buffer_t *tuple = pair(rig, good, pair(rig, good, part));
  assert_spoiled(await(definition(part)));
  assert_spoiled(await(definition(tuple)));
  assert_spoiled(await(read_on(rig->a, tuple)));
  assert_ok(await(read_on(rig->a, element(tuple, 0))));
}

static void an_error_reaches_a_launch_on_the_default_stream(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = defined_by(rig, "f32[4]", spoiled());
  assert_spoiled(await(read_on(NULL, buffer)));
  assert_spoiled(await(definition(donate_on(NULL, buffer))));
}

static void the_memory_of_a_failed_buffer_returns_and_is_clean(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = defined_by(rig, "u8[2097152]", spoiled());
  rig_limit(rig, PAGE);
  drop(donate_on(rig->a, buffer));
  assert_int_equal(live_blocks(rig), 0);
  assert_ok(await(definition(defined(rig->pool, "u8[2097152]", rig->b))));
}

int main(void) {
  const struct CMUnitTest errors[] = {
      WITH_SIM(a_join_fails_only_once_all_its_events_are_done),
      WITH_SIM(of_two_failures_a_join_reports_the_oldest_whenever_it_was_made),
      WITH_BOTH(a_stream_runs_its_work_and_reports_the_error_once),
      WITH_BOTH(an_error_passes_from_stream_to_stream),
      WITH_BOTH(an_error_passes_to_another_device),
      WITH_SIM(a_native_stream_remembers_an_error_and_its_successor_does_not),
      WITH_SIM(a_failed_query_says_nothing_of_the_work),
      WITH_BOTH(a_launch_passes_its_inputs_error_to_all_that_it_defines),
      WITH_BOTH(unrelated_launches_on_the_same_stream_succeed),
      WITH_BOTH(a_launch_on_a_stream_that_waited_for_an_error_fails),
      WITH_BOTH(a_kernel_reports_an_error_through_its_own_event),
      WITH_BOTH(a_failed_reader_spoils_neither_the_buffer_nor_its_donation),
      WITH_BOTH(an_error_follows_a_chain_of_donations_and_copies),
      WITH_BOTH(an_error_reaches_views_and_tuples_but_not_siblings),
      WITH_BOTH(an_error_reaches_a_launch_on_the_default_stream),
      WITH_BOTH(the_memory_of_a_failed_buffer_returns_and_is_clean),
  };
  return cmocka_run_group_tests(errors, NULL, NULL);
}
