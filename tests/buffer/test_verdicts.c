/* Verdicts: how launched work reports an error without holding anything up. */
#include "kit.h"

static pond_event_t *write_with_verdict(pond_stream_t *stream, pond_buffer_t *buffer) {
  pond_event_t *verdict = by_hand();
  pond_launch_t *launch = begin(stream, buffer, POND_WRITE);
  assert_ok(pond_launch_add_verdict(launch, verdict));
  assert_ok(pond_launch_commit(launch, NULL, NULL, NULL));
  return verdict;
}

static void a_verdict_fails_the_results_and_what_is_made_of_them(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = undefined(rig->pool, "f32[4]", rig->a);
  pond_event_t *verdict = write_with_verdict(rig->a, buffer);
  pond_event_t *read = read_on(rig->b, buffer);
  pond_event_t *output = definition(donate_on(rig->c, buffer));
  rig_finish(rig); /* no stream waits for it */
  assert_false(is_done(read));
  assert_false(is_done(output));
  spoil(verdict);
  assert_spoiled(await(read));
  assert_spoiled(await(output));
  assert_ok(await(record(rig->a)));
}

static void memory_does_not_wait_for_a_verdict(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = undefined(rig->pool, "f32[4]", rig->a);
  pond_event_t *verdict = write_with_verdict(rig->a, buffer);
  drop(buffer);
  assert_int_equal(live_blocks(rig), 0);
  succeed(verdict);
}

static void a_verdict_needs_a_launch_and_an_event(void **state) {
  rig_t *rig = *state;
  pond_launch_t *launch = begin(rig->a, undefined(rig->pool, "f32[4]", rig->a), POND_WRITE);
  assert_fails(pond_launch_add_verdict(launch, NULL), POND_INVALID_ARGUMENT, "verdict");
  assert_fails(pond_launch_add_verdict(NULL, by_hand()), POND_INVALID_ARGUMENT, "launch");
  pond_launch_abort(launch);
}

int main(void) {
  const struct CMUnitTest verdicts[] = {
      WITH_BOTH(a_verdict_fails_the_results_and_what_is_made_of_them),
      WITH_BOTH(memory_does_not_wait_for_a_verdict),
      WITH_SIM(a_verdict_needs_a_launch_and_an_event),
  };
  return cmocka_run_group_tests(verdicts, NULL, NULL);
}
