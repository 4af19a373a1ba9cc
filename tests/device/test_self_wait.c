/* A launched function that would have to wait for itself gets an error, not a deadlock. */
#include <stdio.h>
#include <string.h>

#include "support/rig.h"

/* A call to make from a launched function, and how it went. */
typedef struct {
  rig_t *rig;
  pond_stream_t *target;
  pond_status_t status;
  char error[640];
} call_t;

static void report(call_t *call, pond_status_t status) {
  call->status = status;
  snprintf(call->error, sizeof call->error, "%s", pond_last_error());
}

static void synchronize(void *arg) {
  call_t *call = arg;
  report(call, pond_stream_synchronize(call->target));
}

static void allocate(void *arg) {
  call_t *call = arg;
  void *block;
  report(call, pond_pool_alloc(call->rig->pool, 100, NULL, &block));
  pond_pool_free(call->rig->pool, block, NULL);
}

static void lower_the_limit(void *arg) {
  call_t *call = arg;
  report(call, pond_pool_set_limit(call->rig->pool, PAGE));
}

/* Queues the call behind a stall, so that the test can put more behind it before it runs. */
static gate_t *queue_call(call_t *call, pond_stream_t *stream, void (*function)(void *)) {
  call->status = POND_NOT_FOUND;
  gate_t *stall = rig_stall(call->rig, stream);
  assert_ok(pond_stream_launch(stream, function, call));
  return stall;
}

/* Fills the pool with one block, whose pages only a waiting thread can get for allocate(): on the
 * host that call's stream is its thread, and a GPU cannot give it pages as large as these. */
static char *fill_pool(rig_t *rig, pond_stream_t *stream) {
  size_t size = rig->on_host ? 2 * PAGE : LARGE_POOL;
  rig_limit_on_large_pages(rig, size);
  return rig_alloc(rig, size, stream);
}

/* ---- Synchronising ---- */

static void a_function_cannot_synchronize_its_own_stream(void **state) {
  rig_t *rig = *state;
  call_t call = {.rig = rig, .target = rig->a};
  queue_call(&call, rig->a, synchronize);
  rig_finish(rig);
  assert_int_equal(call.status, POND_FAILED_PRECONDITION);
}

static void nor_a_stream_that_waits_for_it(void **state) {
  rig_t *rig = *state;
  call_t call = {.rig = rig, .target = rig->c};
  queue_call(&call, rig->a, synchronize);
  assert_ok(pond_stream_wait_stream(rig->b, rig->a));
  assert_ok(pond_stream_wait_stream(rig->c, rig->b));
  rig_finish(rig);
  assert_int_equal(call.status, POND_FAILED_PRECONDITION);
}

static void but_it_can_synchronize_an_independent_stream(void **state) {
  rig_t *rig = *state;
  call_t call = {.rig = rig, .target = rig->b};
  gate_t *stall = rig_stall(rig, rig->b);
  gate_open(queue_call(&call, rig->a, synchronize));
  assert_true(rig_runs_after(rig, rig->a, stall));
  assert_int_equal(call.status, POND_OK);
}

static void of_two_functions_that_wait_for_each_other_one_is_refused(void **state) {
  rig_t *rig = *state;
  call_t first = {.rig = rig, .target = rig->b}, second = {.rig = rig, .target = rig->a};
  queue_call(&first, rig->a, synchronize);
  queue_call(&second, rig->b, synchronize);
  rig_finish(rig);
  assert_int_equal(first.status + second.status, POND_OK + POND_FAILED_PRECONDITION);
}

/* ---- Waiting for memory ---- */

static void bytes_behind_the_callers_own_function_are_out_of_memory(void **state) {
  rig_t *rig = *state;
  call_t call = {.rig = rig};
  char *block = fill_pool(rig, rig->a);
  queue_call(&call, rig->a, allocate);
  rig_free(rig, block, rig->a);
  rig_finish(rig);
  assert_int_equal(call.status, POND_OUT_OF_MEMORY);
  assert_non_null(strstr(call.error, "cannot be waited for"));
  rig_alloc(rig, 100, NULL);
}

static void so_are_bytes_behind_it_through_another_stream(void **state) {
  rig_t *rig = *state;
  call_t call = {.rig = rig};
  char *block = fill_pool(rig, rig->b);
  queue_call(&call, rig->a, allocate);
  assert_ok(pond_stream_wait_stream(rig->b, rig->a));
  rig_free(rig, block, rig->b);
  rig_finish(rig);
  assert_int_equal(call.status, POND_OUT_OF_MEMORY);
  assert_non_null(strstr(call.error, "cannot be waited for"));
}

static void bytes_freed_before_the_function_are_usable(void **state) {
  rig_t *rig = *state;
  call_t call = {.rig = rig};
  rig_free(rig, fill_pool(rig, rig->a), rig->a);
  queue_call(&call, rig->a, allocate);
  rig_finish(rig);
  assert_int_equal(call.status, POND_OK);
}

static void the_function_waits_for_other_bytes_though_most_are_behind_itself(void **state) {
  rig_t *rig = *state;
  size_t unit = rig->on_host ? PAGE : LARGE_POOL;
  rig_limit_on_large_pages(rig, 4 * unit);
  call_t call = {.rig = rig};
  char *most = rig_alloc(rig, 3 * unit, rig->a);
  gate_t *stall = rig_free_behind_stall(rig, unit, rig->b, NULL);
  gate_t *start = queue_call(&call, rig->a, allocate);
  rig_free(rig, most, rig->a);

  /* On the host, only the function's own wait may be what lets the other stream go. */
  gate_t *returned = rig_stall(rig, rig->a);
  gate_open(returned);
  gate_open_on_wait(stall);
  gate_open(start);
  if (!rig->on_host) assert_ok(pond_stream_synchronize(rig->a));
  gate_await_passed(returned);
  assert_int_equal(call.status, POND_OK);
  assert_true(gate_is_passed(stall));
}

static void a_limit_cannot_be_lowered_past_bytes_behind_the_caller(void **state) {
  rig_t *rig = *state;
  call_t call = {.rig = rig};
  char *block = fill_pool(rig, rig->a);
  uint64_t limit = pool_stats(rig->pool).limit_bytes;
  queue_call(&call, rig->a, lower_the_limit);
  rig_free(rig, block, rig->a);
  rig_finish(rig);
  assert_int_equal(call.status, POND_FAILED_PRECONDITION);
  assert_int_equal(pool_stats(rig->pool).limit_bytes, limit);
}

int main(void) {
  const struct CMUnitTest self_wait[] = {
      ON_BOTH(a_function_cannot_synchronize_its_own_stream),
      ON_BOTH(nor_a_stream_that_waits_for_it),
      ON_BOTH(but_it_can_synchronize_an_independent_stream),
      ON_BOTH(of_two_functions_that_wait_for_each_other_one_is_refused),
      ON_BOTH(bytes_behind_the_callers_own_function_are_out_of_memory),
      ON_BOTH(so_are_bytes_behind_it_through_another_stream),
      ON_BOTH(bytes_freed_before_the_function_are_usable),
      ON_BOTH(the_function_waits_for_other_bytes_though_most_are_behind_itself),
      ON_BOTH(a_limit_cannot_be_lowered_past_bytes_behind_the_caller),
  };
  return cmocka_run_group_tests(self_wait, NULL, NULL);
}
