/* Callbacks of events and of buffers: once each, at the right time, and with no lock held. */
#include "buffer/kit.h"

static bool ran_here(const probe_t *probe) {
  return probe->calls == 1 && pthread_equal(probe->thread, pthread_self());
}

/* ---- Of events ---- */

static void callbacks_run_in_order_on_the_thread_that_completes(void **state) {
  (void)state;
  pond_event_t *event = by_hand();
  probe_t *first = probe_event(event), *second = probe_event(event);
  assert_int_equal(first->calls + second->calls, 0);
  succeed(event);
  assert_true(ran_here(first) && ran_here(second));
  assert_true(first->turn < second->turn);
  assert_int_equal(first->status, POND_OK);
}

static void the_callback_of_a_done_event_runs_at_once(void **state) {
  rig_t *rig = *state;
  pond_event_t *bad = by_hand();
  spoil(bad);
  probe_t *probe = probe_event(bad);
  assert_true(ran_here(probe));
  assert_string_equal(probe->error, SPOILED);
  assert_true(ran_here(probe_event(record(rig->a))));
}

static void a_stream_runs_the_callback_of_a_released_event_unasked(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  pond_event_t *event = record(rig->a);
  rig_stall(rig, rig->a);
  probe_t *probe = probe_event(event);
  drop(event);
  assert_int_equal(probe->calls, 0);
  gate_open(stall);
  if (!rig->on_host) assert_ok(pond_sim_advance(rig->device, pond_stream_native(rig->a), 1));
  await_probe(probe);
  assert_int_equal(ran_here(probe), !rig->on_host);
}

static void a_later_callback_does_not_hold_up_that_of_an_earlier_event(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  pond_event_t *early = record(rig->a);
  rig_stall(rig, rig->a);
  probe_t *second = probe_event(record(rig->a)), *first = probe_event(early);
  gate_open(stall);
  assert_ok(await(early));
  await_probe(first);
  assert_int_equal(second->calls, 0);
}

static void count_call(pond_status_t status, void *counter) {
  *(atomic_int *)counter += status == POND_OK;
}

static void complete_it(void *event) { pond_event_complete(event, POND_OK, NULL); }

static void callbacks_that_race_with_their_events_run_once(void **state) {
  rig_t *rig = *state;
  enum { ROUNDS = 500 };
  static atomic_int calls[ROUNDS];
  for (size_t i = 0; i < ROUNDS; i++) {
    pond_event_t *manual = by_hand();
    assert_ok(pond_stream_launch(rig->a, complete_it, manual));
    assert_ok(pond_event_on_done(manual, count_call, &calls[i]));
    assert_ok(pond_event_on_done(record(rig->a), count_call, &calls[i]));
  }
  finish(rig->a);
  for (size_t i = 0; i < ROUNDS; i++) assert_int_equal(calls[i], 2);
}

/* ---- Of buffers ---- */

static void on_delete_waits_for_the_last_release(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffers[] = {
      undefined(rig->pool, "f32[4]", NULL),     undefined(rig->pool, "f32[0]", NULL),
      undefined(rig->pool, "(s8[], ())", NULL), wrap_static(rig, NULL, 0),
      wrap_static(rig, new_probe(), 0),         view(wrap_static(rig, NULL, 0), 0, "u8[1]"),
  };
  rig_finish(rig);
  for (size_t i = 0; i < COUNT_OF(buffers); i++) {
    probe_t *probe = probe_deletion(buffers[i]);
    assert_ptr_equal(pond_buffer_retain(buffers[i]), buffers[i]);
    pond_buffer_release(buffers[i]);
    assert_int_equal(probe->calls, 0);
    drop(buffers[i]);
    assert_true(ran_here(probe));
  }
}

static void on_delete_waits_for_the_definition_and_every_use(void **state) {
  rig_t *rig = *state;
  for (size_t last = 0; last < 3; last++) {
    pond_event_t *events[] = {by_hand(), by_hand(), by_hand()};
    pond_buffer_t *buffer = defined_by(rig, "f32[4]", events[0]);
    assert_ok(pond_buffer_add_use(buffer, events[1]));
    assert_ok(pond_buffer_add_use(buffer, events[2]));
    probe_t *probe = probe_deletion(buffer);
    drop(buffer);
    succeed(events[(last + 1) % 3]);
    spoil(events[(last + 2) % 3]);
    assert_int_equal(probe->calls, 0);
    assert_int_equal(live_blocks(rig), 1);
    succeed(events[last]);
    assert_true(ran_here(probe));
    assert_int_equal(live_blocks(rig), 0);
  }
}

static void on_delete_of_a_view_or_a_tuple_waits_for_the_definition_that_it_shares(void **state) {
  rig_t *rig = *state;
  pond_event_t *writing = by_hand();
  pond_buffer_t *array = defined_by(rig, "f32[4]", writing);
  pond_buffer_t *part = view(array, 0, "f32[]"), *tuple = pair(rig, array, array);
  probe_t *of_view = probe_deletion(part), *of_tuple = probe_deletion(tuple);
  rig_finish(rig);
  drop(part);
  drop(tuple);
  assert_int_equal(of_view->calls, 0);
  assert_int_equal(of_tuple->calls, 0);
  succeed(writing);
  assert_true(ran_here(of_view) && ran_here(of_tuple));
}

static void synchronize_returns_after_the_callbacks_that_its_stream_held_up(void **state) {
  rig_t *rig = *state;
  probe_t *deleter = new_probe();
  pond_buffer_t *buffer = wrap_static(rig, deleter, 0);
  probe_t *on_delete = probe_deletion(buffer);
  gate_t *stall = rig_stall(rig, rig->a);
  read_on(rig->a, buffer);
  drop(buffer);
  assert_int_equal(deleter->calls + on_delete->calls, 0);
  gate_open_on_wait(stall);
  finish(rig->a);
  assert_int_equal(deleter->calls + on_delete->calls, 2);
  assert_int_equal(deleter->turn + 1, on_delete->turn);
}

static void a_second_on_delete_is_refused_and_the_first_stays(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = wrap_static(rig, NULL, 0);
  probe_t *first = probe_deletion(buffer);
  int second = 0;
  assert_fails(pond_buffer_on_delete(buffer, count_up, &second), POND_ALREADY_EXISTS, "already");
  drop(buffer);
  assert_int_equal(first->calls, 1);
  assert_int_equal(second, 0);
}

/* ---- Calling back in. No lock is recursive, so one that was held would hang these. ---- */

typedef struct {
  rig_t *rig;
  pond_shape_t *shape;
  pond_event_t *event; /* that the callback waited for */
  pond_buffer_t *neighbour;
  atomic_int rounds, failures, inner_calls;
} visit_t;

static void count_deletion(void *counter) { ++*(atomic_int *)counter; }

static void take_every_lock(void *arg) {
  visit_t *visit = arg;
  pond_pool_t *pool = visit->rig->pool;
  pond_stream_t *stream = visit->rig->a;
  pond_buffer_t *buffer = NULL;
  pond_event_t *manual = NULL, *recorded = NULL;
  pond_device_t *host = NULL;
  bool failed =
      await(visit->event) || pond_event_on_done(visit->event, count_call, &visit->inner_calls) ||
      pond_device_open("host", &host) || pond_event_create(&manual) ||
      pond_stream_wait_event(stream, manual) || pond_buffer_add_use(visit->neighbour, manual) ||
      pond_event_complete(manual, POND_OK, NULL) || pond_event_record(stream, &recorded) ||
      pond_buffer_create(pool, visit->shape, stream, &buffer) ||
      pond_buffer_copy(buffer, visit->neighbour, stream, NULL) ||
      pond_buffer_on_delete(buffer, count_deletion, &visit->inner_calls) || pond_pool_trim(pool, 0);
  pond_buffer_release(buffer);
  pond_event_release(manual);
  pond_event_release(recorded);
  pond_device_release(host);
  visit->failures += failed;
  visit->rounds++;
}

static void visit_from_event(pond_status_t status, void *arg) {
  ((visit_t *)arg)->failures += status != POND_OK;
  take_every_lock(arg);
}

static void visit_from_deleter(void *address, void *arg) {
  (void)address;
  take_every_lock(arg);
}

static void check_that_callbacks_can_call(rig_t *rig, pond_event_t *event, bool is_manual) {
  visit_t visit = {.rig = rig, .shape = shape("u8[64]"), .event = event};
  visit.neighbour = wrap_static(rig, NULL, 0);
  pond_buffer_t *owned = defined_by(rig, "f32[4]", event);
  pond_memory_t memory = {.device = rig->device, .definition = event, .deleter_arg = &visit};
  memory.deleter = visit_from_deleter;
  assert_ok(pond_event_on_done(event, visit_from_event, &visit));
  assert_ok(pond_buffer_on_delete(owned, take_every_lock, &visit));
  drop(owned);
  drop(wrap(memory, "f32[0]"));
  if (is_manual) succeed(event);
  rig_finish(rig);
  rig_finish(rig); /* the work that the callbacks queued */
  assert_int_equal(visit.rounds, 3);
  assert_int_equal(visit.failures, 0);
  assert_int_equal(visit.inner_calls, 6);
}

static void callbacks_that_a_stream_runs_can_call_the_library(void **state) {
  rig_t *rig = *state;
  rig_stall(rig, rig->a);
  check_that_callbacks_can_call(rig, record(rig->a), false);
}

static void so_can_those_that_a_completion_runs(void **state) {
  check_that_callbacks_can_call(*state, by_hand(), true);
}

static void so_can_those_that_run_at_once(void **state) {
  rig_t *rig = *state;
  check_that_callbacks_can_call(rig, record(rig->a), false);
}

static void release_event(pond_status_t status, void *event) {
  (void)status;
  pond_event_release(event);
}

static void a_callback_can_release_its_own_event(void **state) {
  rig_t *rig = *state;
  pond_event_t *events[2];
  rig_stall(rig, rig->a);
  assert_ok(pond_event_create(&events[0]));
  assert_ok(pond_event_record(rig->a, &events[1]));
  probe_t *probes[2];
  for (size_t i = 0; i < 2; i++) {
    assert_ok(pond_event_on_done(events[i], release_event, events[i]));
    probes[i] = probe_event(events[i]);
  }
  spoil(events[0]);
  rig_finish(rig);
  assert_string_equal(probes[0]->error, SPOILED);
  assert_int_equal(probes[1]->calls, 1);
}

static void synchronize_inside(pond_status_t status, void *arg) {
  visit_t *visit = arg;
  visit->failures += status || pond_stream_synchronize(visit->rig->a);
  visit->rounds++;
}

static void a_callback_can_synchronize_the_idle_stream_that_runs_it(void **state) {
  rig_t *rig = *state;
  visit_t visit = {.rig = rig};
  rig_stall(rig, rig->a);
  assert_ok(pond_event_on_done(record(rig->a), synchronize_inside, &visit));
  rig_finish(rig);
  assert_int_equal(visit.rounds, 1);
  assert_int_equal(visit.failures, 0);
}

static void complete_the_next(pond_status_t status, void *next) {
  pond_event_complete(next, status, pond_last_error());
  pond_event_release(next);
}

static void a_long_chain_of_callbacks_needs_little_stack(void **state) {
  (void)state;
  pond_event_t *first = by_hand(), *last = first;
  for (int i = 0; i < 200000; i++) {
    pond_event_t *next;
    assert_ok(pond_event_create(&next));
    assert_ok(pond_event_on_done(last, complete_the_next, next));
    last = next;
  }
  probe_t *probe = probe_event(last);
  spoil(first);
  assert_int_equal(probe->calls, 1);
  assert_string_equal(probe->error, SPOILED);
}

int main(void) {
  const struct CMUnitTest callbacks[] = {
      WITH_SIM(callbacks_run_in_order_on_the_thread_that_completes),
      WITH_BOTH(the_callback_of_a_done_event_runs_at_once),
      WITH_BOTH(a_stream_runs_the_callback_of_a_released_event_unasked),
      WITH_BOTH(a_later_callback_does_not_hold_up_that_of_an_earlier_event),
      WITH_HOST(callbacks_that_race_with_their_events_run_once),
      WITH_BOTH(on_delete_waits_for_the_last_release),
      WITH_BOTH(on_delete_waits_for_the_definition_and_every_use),
      WITH_BOTH(on_delete_of_a_view_or_a_tuple_waits_for_the_definition_that_it_shares),
      WITH_BOTH(synchronize_returns_after_the_callbacks_that_its_stream_held_up),
      WITH_BOTH(a_second_on_delete_is_refused_and_the_first_stays),
      WITH_BOTH(callbacks_that_a_stream_runs_can_call_the_library),
      WITH_BOTH(so_can_those_that_a_completion_runs),
      WITH_BOTH(so_can_those_that_run_at_once),
      WITH_BOTH(a_callback_can_release_its_own_event),
      WITH_BOTH(a_callback_can_synchronize_the_idle_stream_that_runs_it),
      WITH_SIM(a_long_chain_of_callbacks_needs_little_stack),
  };
  return cmocka_run_group_tests(callbacks, NULL, NULL);
}
