/* A thread's interrupt check ends its waits, and leaves everything usable. */
#include <signal.h>
#include <sys/time.h>

#include "buffer/kit.h"

#define assert_interrupted(call) assert_fails(call, POND_INTERRUPTED, "interrupted")

static bool always(pond_device_t *device, bool signalled) {
  (void)device, (void)signalled;
  return true;
}

static void waits_for_streams_and_events_end(void **state) {
  rig_t *rig = *state;
  pond_event_t *go = by_hand();
  assert_ok(pond_stream_wait_event(rig->a, go));
  pond_event_t *after = record(rig->a);
  assert_null(pond_interrupt_check_swap(always));
  assert_interrupted(await(go));
  assert_interrupted(await(after));
  assert_interrupted(pond_event_wait(after, UINT64_MAX - 1));
  assert_interrupted(pond_stream_synchronize(rig->a));
  assert_ok(pond_stream_synchronize(rig->b));
  assert_true(pond_interrupt_check_swap(NULL) == always);
  succeed(go);
  assert_ok(pond_stream_synchronize(rig->a));
  assert_true(is_done(after));
}

static void a_request_and_a_lower_limit_give_up_waiting(void **state) {
  rig_t *rig = *state;
  char *block;
  rig_limit(rig, 2 * PAGE);
  gate_t *stall = rig_free_behind_stall(rig, 2 * PAGE, rig->a, &block);
  pond_interrupt_check_swap(always);
  assert_interrupted(rig_try_alloc(rig, 2 * PAGE, NULL, 0, 0, NULL));
  assert_interrupted(pond_pool_set_limit(rig->pool, PAGE));
  pond_interrupt_check_swap(NULL);
  assert_int_equal(pool_stats(rig->pool).limit_bytes, 2 * PAGE);
  assert_int_equal(pool_stats(rig->pool).failures, 0);
  gate_open(stall);
  rig_alloc(rig, 2 * PAGE, NULL);
}

static void a_launch_that_is_interrupted_acquires_nothing(void **state) {
  pond_event_t *written = by_hand();
  pond_buffer_t *buffer = defined_by(*state, "u8[64]", written);
  pond_interrupt_check_swap(always);
  assert_interrupted(try_access(NULL, buffer, POND_DONATE));
  pond_interrupt_check_swap(NULL);
  succeed(written);
  donate_on(NULL, buffer);
}

static void a_commit_that_has_to_wait_is_not_interrupted(void **state) {
  rig_t *rig = *state;
  pond_launch_t *launch = begin(rig->a, defined(rig->pool, "u8[64]", rig->a), POND_READ);
  gate_t *stall = rig_stall(rig, rig->a);
  gate_open_on_wait(stall);
  pond_event_t *done;
  pond_interrupt_check_swap(always);
  heap_fail(0, UINT64_MAX);
  pond_status_t status = pond_launch_commit(launch, NULL, NULL, &done);
  heap_fail(0, 0);
  pond_interrupt_check_swap(NULL);
  assert_ok(status);
  assert_true(gate_is_passed(stall));
  assert_ok(await(keep_event(done)));
}

static bool after_a_signal(pond_device_t *device, bool signalled) { return signalled && !device; }

static void on_alarm(int number) { (void)number; }

TEST(the_check_hears_of_a_signal) {
  pond_event_t *never;
  assert_ok(pond_event_create(&never));
  signal(SIGALRM, on_alarm);
  setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL);
  pond_interrupt_check_swap(after_a_signal);
  assert_interrupted(await(never));
  pond_interrupt_check_swap(NULL);
  setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
  pond_event_release(never);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_BOTH(waits_for_streams_and_events_end),
      WITH_HOST(a_request_and_a_lower_limit_give_up_waiting),
      WITH_HOST(a_launch_that_is_interrupted_acquires_nothing),
      WITH_HOST(a_commit_that_has_to_wait_is_not_interrupted),
      cmocka_unit_test(the_check_hears_of_a_signal),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
