/* Long runs keep the library's heap flat, whether or not the work has finished. */
#include "buffer/kit.h"

#ifdef UNDER_TSAN
enum { ROUNDS = 100000, MANY = 50000 }; /* it is slow, and looks only for races */
#else
enum { ROUNDS = 1000000, MANY = 50000 };
#endif

/* A stream keeps a few hundred events of its own, of two allocations each. */
enum { ALLOWANCE = 2000 };

typedef struct {
  rig_t *rig;
  pond_buffer_t *buffer;
  pond_event_t *event;
} run_t;

/* It looks as it goes, so that a pile is reported before clearing it up could take for ever. */
static void assert_stays_flat(run_t *run, void (*step)(run_t *run, int index), int steps) {
  uint64_t before = heap_stats().live;
  for (int i = 0; i < steps; i++) {
    step(run, i);
    if (i % 1000 == 999) assert_at_most(heap_stats().live, before + ALLOWANCE);
  }
}

static void read_on_two_streams(run_t *run, int index) {
  pond_stream_t *stream = index % 2 ? run->rig->a : run->rig->b;
  assert_ok(pond_launch_commit(begin(stream, run->buffer, POND_READ), NULL, NULL, NULL));
}

static void a_million_finished_reads(void **state) {
  rig_t *rig = *state;
  run_t run = {rig, defined(rig->pool, "f32[4]", rig->a), NULL};
  assert_stays_flat(&run, read_on_two_streams, ROUNDS);
}

static void a_million_unfinished_reads_of_which_the_last_still_counts(void **state) {
  rig_t *rig = *state;
  run_t run = {rig, defined(rig->pool, "f32[4]", rig->c), NULL};
  finish(rig->c);
  gate_t *first = rig_stall(rig, rig->a), *second = rig_stall(rig, rig->b);
  assert_stays_flat(&run, read_on_two_streams, ROUNDS);
  gate_t *last = rig_stall(rig, rig->b);
  read_on(rig->b, run.buffer);
  donate_on(rig->c, run.buffer);
  gate_open(first);
  gate_open(second);
  assert_true(rig_runs_after(rig, rig->c, last));
}

static void reads_that_wait_for_one_event_to_be_completed_by_hand(void **state) {
  rig_t *rig = *state;
  pond_event_t *writing = by_hand();
  run_t run = {rig, defined_by(rig, "f32[4]", writing), NULL};
  assert_stays_flat(&run, read_on_two_streams, MANY);
  assert_false(is_done(record(rig->a)));
  assert_false(is_done(record(rig->b)));
  succeed(writing);
  assert_ok(await(read_on(rig->a, run.buffer)));
}

/* Each ends only after the next has begun, and some fail. */
static void use_by_hand(run_t *run, int index) {
  pond_event_t *next;
  assert_ok(pond_event_create(&next));
  assert_ok(pond_buffer_add_use(run->buffer, next));
  if (run->event) (index % 3 ? succeed : spoil)(run->event);
  pond_event_release(run->event);
  run->event = next;
}

static void a_million_uses_by_hand_of_which_the_oldest_still_counts(void **state) {
  rig_t *rig = *state;
  probe_t *deleter = new_probe();
  run_t run = {rig, wrap_static(rig, deleter, 0), NULL};
  pond_event_t *oldest = by_hand();
  assert_ok(pond_buffer_add_use(run.buffer, oldest));
  assert_stays_flat(&run, use_by_hand, ROUNDS);
  pond_event_release(run.event);
  drop(run.buffer);
  assert_int_equal(deleter->calls, 0);
  succeed(oldest);
  assert_int_equal(deleter->calls, 1);
}

static void use_the_same_event(run_t *run, int index) {
  (void)index;
  assert_ok(pond_buffer_add_use(run->buffer, run->event));
}

/* Repeats would be only pointers in one array, whose growth shows as allocations. */
static void a_million_uses_by_one_unfinished_event(void **state) {
  rig_t *rig = *state;
  run_t run = {rig, wrap_static(rig, NULL, 0), by_hand()};
  uint64_t before = heap_stats().attempts;
  assert_stays_flat(&run, use_the_same_event, ROUNDS);
  assert_at_most(heap_stats().attempts, before + 2);
}

static void read_on_a_new_stream(run_t *run, int index) {
  (void)index;
  pond_stream_t *stream = new_stream(run->rig->device);
  assert_ok(pond_launch_commit(begin(stream, run->buffer, POND_READ), NULL, NULL, NULL));
  pond_stream_release(stream);
}

static void reads_on_streams_that_come_and_go(void **state) {
  rig_t *rig = *state;
  run_t run = {rig, wrap_static(rig, NULL, 0), NULL};
  assert_stays_flat(&run, read_on_a_new_stream, MANY);
}

static void donate_with_a_verdict(run_t *run, int index) {
  pond_event_t *verdict;
  pond_buffer_t *input = run->buffer;
  assert_ok(pond_event_create(&verdict));
  assert_ok(
      pond_launch_commit(begin(run->rig->a, input, POND_DONATE), verdict, &run->buffer, NULL));
  (index % 100 == 99 ? spoil : succeed)(verdict);
  pond_event_release(verdict);
  pond_buffer_release(input);
}

static void a_chain_of_donations_keeps_its_error_and_not_its_past(void **state) {
  rig_t *rig = *state;
  run_t run = {rig, pond_buffer_retain(defined(rig->pool, "(f32[4], s8[])", rig->a)), NULL};
  gate_t *stall = rig_stall(rig, rig->a);
  assert_stays_flat(&run, donate_with_a_verdict, MANY);
  gate_open(stall);
  assert_spoiled(await(definition(keep_buffer(run.buffer))));
}

static void join_one_more(run_t *run, int index) {
  pond_event_t *events[2] = {run->event};
  assert_ok(pond_event_record(index % 2 ? run->rig->a : run->rig->b, &events[1]));
  assert_ok(pond_event_join(2, events, &run->event));
  pond_event_release(events[0]);
  pond_event_release(events[1]);
}

static void a_chain_of_joins_does_not_grow(void **state) {
  rig_t *rig = *state;
  pond_event_t *first = by_hand();
  run_t run = {rig, NULL, pond_event_retain(first)};
  rig_stall(rig, rig->a);
  assert_stays_flat(&run, join_one_more, MANY);
  rig_finish(rig);
  assert_false(is_done(keep_event(run.event)));
  succeed(first);
  assert_ok(await(run.event));
}

int main(void) {
  const struct CMUnitTest pruning[] = {
      WITH_BOTH(a_million_finished_reads),
      WITH_BOTH(a_million_unfinished_reads_of_which_the_last_still_counts),
      WITH_BOTH(reads_that_wait_for_one_event_to_be_completed_by_hand),
      WITH_SIM(a_million_uses_by_hand_of_which_the_oldest_still_counts),
      WITH_SIM(a_million_uses_by_one_unfinished_event),
      WITH_SIM(reads_on_streams_that_come_and_go),
      WITH_BOTH(a_chain_of_donations_keeps_its_error_and_not_its_past),
      WITH_BOTH(a_chain_of_joins_does_not_grow),
  };
  return cmocka_run_group_tests(pruning, NULL, NULL);
}
