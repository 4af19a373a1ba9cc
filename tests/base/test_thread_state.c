/* Threads' states, from their first call to after their destructors. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/status.h"
#include "base/thread.h"
#include "support/child.h"
#include "vm_spy.h"

static void *check_fresh_and_spoil(void *last_serial) {
  pond_thread_t *thread = pond_thread();
  child_check(!thread->tag && !*pond_last_error() && thread->serial > *(uint64_t *)last_serial);
  *(uint64_t *)last_serial = thread->serial;
  thread->tag = 1;
  pond_error_set("spoilt");
  return NULL;
}

TEST(the_states_of_threads_that_are_gone_are_cleared_and_used_again) {
  uint64_t last_serial = 0;
  for (int i = 0; i < 300; i++) run_on_new_thread(check_fresh_and_spoil, &last_serial);
  assert_int_equal(mapped_bytes, 0);
}

/* ---- Many at once ---- */

static pthread_barrier_t all_have_failed;

static void *fail_and_read_back(void *number) {
  char own[32];
  snprintf(own, sizeof own, "%p", number);
  pond_error_set("%s", own);
  pthread_barrier_wait(&all_have_failed);
  child_check(strcmp(pond_last_error(), own) == 0);
  return NULL;
}

static void run_together(unsigned count) {
  pthread_t threads[150];
  pthread_barrier_init(&all_have_failed, NULL, count);
  for (uintptr_t i = 0; i < count; i++) {
    child_check(pthread_create(&threads[i], NULL, fail_and_read_back, (void *)i) == 0);
  }
  for (size_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
  pthread_barrier_destroy(&all_have_failed);
}

TEST(messages_arrive_when_nothing_more_can_be_mapped) {
  maps_fail = true;
  run_together(100);
  maps_fail = false;
  assert_at_least(map_calls, 1);
  assert_int_equal(mapped_bytes, 0);
}

TEST(many_threads_each_have_their_own) {
  run_together(150);
  assert_at_least(mapped_bytes, 1);
}

static void start_threads_in_child(void) {
  uint64_t last_serial = 0;
  for (int i = 0; i < 200; i++) run_on_new_thread(check_fresh_and_spoil, &last_serial);
  child_check(strcmp(pond_last_error(), "the parent's") == 0);
}

TEST(a_forked_thread_keeps_its_own) {
  pond_error_set("the parent's");
  assert_child_succeeds(start_threads_in_child);
}

/* ---- A thread's end ---- */

static int ends;
static pthread_key_t late_key;
static bool late_call_worked;

static void count_end(void) { ends++; }

/* The first time, it asks to run again, and so comes after the library's own destructor. */
static void call_late(void *round) {
  if (round == &late_key) {
    pthread_setspecific(late_key, &ends);
    return;
  }
  late_call_worked = ends == 1 && strcmp(pond_last_error(), "before the end") == 0 &&
                     !pond_thread_at_end(count_end);
}

static void *ask_twice(void *unused) {
  child_check(pond_thread_at_end(count_end));
  child_check(pond_thread_at_end(count_end));
  pond_error_set("before the end");
  pthread_setspecific(late_key, &late_key);
  return unused;
}

TEST(a_function_runs_once_at_the_end_and_the_state_outlasts_it) {
  assert_int_equal(pthread_key_create(&late_key, call_late), 0);
  run_on_new_thread(ask_twice, NULL);
  assert_int_equal(ends, 1);
  assert_true(late_call_worked);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(the_states_of_threads_that_are_gone_are_cleared_and_used_again),
      cmocka_unit_test(a_forked_thread_keeps_its_own),
      cmocka_unit_test(messages_arrive_when_nothing_more_can_be_mapped),
      cmocka_unit_test(many_threads_each_have_their_own),
      cmocka_unit_test(a_function_runs_once_at_the_end_and_the_state_outlasts_it),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
