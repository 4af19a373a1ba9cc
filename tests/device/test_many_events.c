/* Joins, gates and pending errors of hundreds of events that have yet to be completed. */
#include <pthread.h>

#include "device/device.h"
#include "support/heap_spy.h"
#include "support/rig.h"

enum { COUNT = 1000 };

static pond_event_t *events[COUNT];

static void create_events(void) {
  for (size_t i = 0; i < COUNT; i++) assert_ok(pond_event_create(&events[i]));
}

static void succeed(size_t i) { assert_ok(pond_event_complete(events[i], POND_OK, NULL)); }

static void release_events(void) {
  for (size_t i = 0; i < COUNT; i++) pond_event_release(events[i]);
}

/* Joins them one at a time, in a scattered order. */
static pond_event_t *join_in_a_chain(void) {
  pond_event_t *pair[2];
  assert_ok(pond_event_join(0, NULL, &pair[0]));
  for (size_t i = 0; i < COUNT; i++) {
    pond_event_t *longer;
    pair[1] = events[i * 7 % COUNT];
    assert_ok(pond_event_join(2, pair, &longer));
    assert_at_most(longer->join.count, 40);
    pond_event_release(pair[0]);
    pair[0] = longer;
  }
  return pair[0];
}

static void count_outcome(pond_status_t status, void *failures) {
  if (status != POND_OK) count_up(failures);
}

static void a_join_is_done_with_its_last_part_and_fails_as_its_oldest(void **state) {
  (void)state;
  create_events();
  pond_event_t *join = join_in_a_chain();
  int failures = 0;
  assert_ok(pond_event_on_done(join, count_outcome, &failures));
  for (size_t turn = 0; turn < COUNT; turn++) {
    size_t i = turn * 13 % COUNT;
    bool is_done;
    assert_ok(pond_event_query(join, &is_done));
    assert_true(!is_done && failures == 0);
    pond_status_t status = i % 100 == 43 ? POND_NOT_FOUND : POND_OK;
    assert_ok(pond_event_complete(events[i], status, i == 43 ? "the oldest" : "a later one"));
  }
  assert_int_equal(failures, 1);
  assert_fails(pond_event_wait(join, 0), POND_NOT_FOUND, "the oldest");
  pond_event_t *again;
  assert_ok(pond_event_join(2, (pond_event_t *[]){events[143], join}, &again));
  assert_fails(pond_event_wait(again, 0), POND_NOT_FOUND, "the oldest");
  pond_event_release(again);
  pond_event_release(join);
  release_events();
}

static size_t count_watches(const pond_event_t *event) {
  size_t count = 0;
  for (const pond_watch_t *watch = event->manual.watches; watch; watch = watch->next) count++;
  return count;
}

static void a_callback_on_a_join_is_not_woken_by_each_of_its_parts(void **state) {
  (void)state;
  for (int is_reversed = 0; is_reversed < 2; is_reversed++) {
    create_events();
    pond_event_t *join;
    int failures = 0;
    size_t wakings = 0;
    assert_ok(pond_event_join(COUNT, events, &join));
    assert_ok(pond_event_on_done(join, count_outcome, &failures));
    for (size_t turn = 0; turn < COUNT; turn++) {
      pond_event_t *event = events[is_reversed ? COUNT - 1 - turn : turn];
      wakings += count_watches(event);
      assert_int_equal(failures, 0);
      assert_ok(pond_event_complete(event, POND_NOT_FOUND, NULL));
    }
    assert_int_equal(failures, 1);
    assert_at_most(wakings, 2);
    pond_event_release(join);
    release_events();
  }
}

static void *complete_all(void *arg) {
  for (size_t i = 0; i < COUNT; i++) pond_event_complete(events[i], POND_OK, NULL);
  return arg;
}

static void a_thread_can_wait_for_them_while_another_completes_them(void **state) {
  rig_t *rig = *state;
  create_events();
  pond_event_t *join = join_in_a_chain();
  int runs = 0;
  assert_ok(pond_stream_wait_event(rig->a, join));
  assert_ok(pond_stream_launch(rig->a, count_up, &runs));
  assert_fails(pond_event_wait(join, 1000), POND_TIMED_OUT, "");
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, complete_all, NULL), 0);
  assert_ok(pond_event_wait(join, POND_NO_TIMEOUT));
  assert_ok(pond_stream_synchronize(rig->a));
  assert_int_equal(runs, 1);
  pthread_join(thread, NULL);
  pond_event_release(join);
  release_events();
}

static void a_stream_that_follows_each_wait_costs_a_few_records_and_gets_the_error(void **state) {
  rig_t *rig = *state;
  create_events();
  uint64_t before = heap_stats().live;
  for (size_t i = 0; i < COUNT; i++) {
    assert_ok(pond_stream_wait_event(rig->a, events[i]));
    assert_ok(pond_stream_wait_stream(rig->b, rig->a));
  }
  assert_at_most(heap_stats().live - before, 24 * (uint64_t)COUNT);
  for (size_t i = COUNT; i-- > 0;)
    assert_ok(pond_event_complete(events[i], i == 500 ? POND_NOT_FOUND : POND_OK, "no input"));
  assert_fails(pond_stream_synchronize(rig->b), POND_NOT_FOUND, "no input");
  assert_fails(pond_stream_synchronize(rig->a), POND_NOT_FOUND, "no input");
  assert_ok(pond_stream_synchronize(rig->b));
  release_events();
}

static bool can_be_awaited(const pond_event_t *event) {
  return pond_timeline_can_reach(event->point.timeline, event->point.position);
}

/* These waits are a launch's, which leave no pending error, and so no gates but the first stream's.
 */
static void work_is_held_up_until_all_the_gates_before_it_are_open(void **state) {
  rig_t *rig = *state;
  static pond_event_t *ends[COUNT];
  create_events();
  for (size_t i = 0; i < COUNT; i++) {
    pond_event_t *of_a, *of_b;
    assert_ok(pond_stream_follow(rig->a, events[i]));
    assert_ok(pond_event_record(rig->a, &of_a));
    assert_ok(pond_stream_follow(rig->b, of_a));
    assert_ok(pond_event_record(rig->b, &of_b));
    assert_ok(pond_stream_follow(rig->c, of_b));
    assert_ok(pond_event_record(rig->c, &ends[i]));
    pond_event_release(of_a);
    pond_event_release(of_b);
  }
  for (size_t i = 0; i < COUNT; i += 2) {
    succeed(i + 1);
    assert_false(can_be_awaited(ends[i]));
    succeed(i);
    assert_true(can_be_awaited(ends[i]) && can_be_awaited(ends[i + 1]));
  }
  for (size_t i = 0; i < COUNT; i++) pond_event_release(ends[i]);
  release_events();
}

static void synchronize(pond_status_t status, void *stream) {
  assert_ok(status);
  assert_ok(pond_stream_synchronize(stream));
}

static void a_callback_may_wait_for_a_stream_that_waited_for_its_event(void **state) {
  rig_t *rig = *state;
  create_events();
  pond_event_t *join;
  assert_ok(pond_event_join(COUNT, events, &join));
  assert_ok(pond_stream_wait_event(rig->a, join));
  assert_ok(pond_event_on_done(events[COUNT - 1], synchronize, rig->a));
  for (size_t i = 0; i < COUNT; i++) succeed(i);
  pond_event_release(join);
  release_events();
}

static void a_join_keeps_the_latest_point_of_each_of_many_streams(void **state) {
  enum { STREAMS = 50 };
  rig_t *rig = *state;
  pond_stream_t *streams[STREAMS];
  int runs = 0;
  for (size_t i = 0; i < STREAMS; i++) streams[i] = new_stream(rig->device);
  for (size_t i = 0; i < COUNT; i++) {
    assert_ok(pond_stream_launch(streams[i % STREAMS], count_up, &runs));
    assert_ok(pond_event_record(streams[i % STREAMS], &events[i * 7 % COUNT]));
  }
  pond_event_t *join;
  assert_ok(pond_event_join(COUNT, events, &join));
  assert_int_equal(join->join.count, STREAMS);
  assert_ok(pond_event_wait(join, POND_NO_TIMEOUT));
  assert_int_equal(runs, COUNT);
  pond_event_release(join);
  release_events();
  for (size_t i = 0; i < STREAMS; i++) pond_stream_release(streams[i]);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_SIM(a_join_is_done_with_its_last_part_and_fails_as_its_oldest),
      ON_SIM(a_callback_on_a_join_is_not_woken_by_each_of_its_parts),
      ON_BOTH(a_thread_can_wait_for_them_while_another_completes_them),
      ON_BOTH(a_stream_that_follows_each_wait_costs_a_few_records_and_gets_the_error),
      ON_SIM(work_is_held_up_until_all_the_gates_before_it_are_open),
      ON_BOTH(a_callback_may_wait_for_a_stream_that_waited_for_its_event),
      ON_SIM(a_join_keeps_the_latest_point_of_each_of_many_streams),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
