/* The callback that may free memory before a request fails. It runs on the test's thread. */
#include "support/rig.h"

enum { PAGES = 4 };

static int calls;

/* Gives the rig a pool with the callback, and fills it to its limit with blocks of one page. */
static void fill_pool(rig_t *rig, void (*callback)(pond_pool_t *, size_t, void *)) {
  const pond_pool_options_t options = {
      .struct_size = sizeof options,
      .limit_bytes = PAGES * PAGE,
      .on_out_of_memory = callback,
      .on_out_of_memory_arg = rig,
  };
  pond_pool_release(rig->pool);
  assert_ok(pond_pool_create(rig->device, &options, &rig->pool));
  calls = 0;
  for (int i = 0; i < PAGES; i++) rig_alloc(rig, PAGE, rig->a);
  assert_int_equal(calls, 0);
}

static pond_status_t request(rig_t *rig, size_t size) {
  return rig_try_alloc(rig, size, rig->a, 0, 0, NULL);
}

static void only_look(pond_pool_t *pool, size_t size, void *arg) {
  rig_t *rig = arg;
  calls++;
  assert_ptr_equal(pool, rig->pool);
  assert_int_equal(size, 12345);
  assert_ok(pond_pool_trim(pool, 0));
  assert_fails(pond_pool_free(pool, rig, NULL), POND_INVALID_ARGUMENT, "Cannot free");
}

static void a_callback_that_frees_nothing_runs_once_a_request(void **state) {
  rig_t *rig = *state;
  fill_pool(rig, only_look);
  for (int i = 1; i <= 2; i++) {
    /* The sentence is the request's, and not that of the callback's own failed call. */
    assert_fails(request(rig, 12345), POND_OUT_OF_MEMORY, "limit");
    assert_int_equal(calls, i);
    assert_int_equal(pool_stats(rig->pool).failures, i);
  }
}

static void free_one_block(pond_pool_t *pool, size_t size, void *arg) {
  (void)pool, (void)size;
  rig_t *rig = arg;
  calls++;
  if (rig->block_count) rig_free(rig, rig->blocks[0], rig->a);
}

static void the_callback_runs_again_until_the_request_fits(void **state) {
  rig_t *rig = *state;
  fill_pool(rig, free_one_block);
  assert_ok(request(rig, 3 * PAGE));
  assert_int_equal(calls, 3);
  assert_int_equal(pool_stats(rig->pool).failures, 0);
}

static void retries_end_when_there_is_nothing_left_to_free(void **state) {
  rig_t *rig = *state;
  fill_pool(rig, free_one_block);
  assert_fails(request(rig, PAGES * PAGE + 1), POND_OUT_OF_MEMORY, "limit");
  assert_int_equal(calls, PAGES + 1);
  assert_int_equal(pool_stats(rig->pool).failures, 1);
}

static void the_callback_is_not_called_while_waiting_would_do(void **state) {
  rig_t *rig = *state;
  fill_pool(rig, free_one_block);
  gate_t *stall = rig_stall(rig, rig->a);
  rig_free(rig, rig->blocks[0], rig->a);
  rig_alloc(rig, PAGE, rig->b);
  assert_int_equal(calls, 0);
  assert_true(rig_runs_after(rig, rig->b, stall));
}

static void raise_the_limit(pond_pool_t *pool, size_t size, void *arg) {
  (void)size;
  calls++;
  rig_limit(arg, pool_stats(pool).limit_bytes + PAGE);
}

static void the_callback_may_raise_the_limit(void **state) {
  rig_t *rig = *state;
  fill_pool(rig, raise_the_limit);
  assert_ok(request(rig, 2 * PAGE));
  assert_int_equal(calls, 2);
}

/* As a garbage collector does whose finalisers allocate. */
static void allocate_and_collect(pond_pool_t *pool, size_t size, void *arg) {
  assert_fails(request(arg, PAGE), POND_OUT_OF_MEMORY, "limit");
  free_one_block(pool, size, arg);
}

static void the_callbacks_own_requests_do_not_call_it_again(void **state) {
  rig_t *rig = *state;
  fill_pool(rig, allocate_and_collect);
  assert_ok(request(rig, PAGE));
  assert_int_equal(calls, 1);
}

static void churn(pond_pool_t *pool, size_t size, void *arg) {
  free_one_block(pool, size, arg);
  assert_ok(request(arg, PAGE));
}

static void retries_end_when_the_callback_takes_back_what_it_freed(void **state) {
  rig_t *rig = *state;
  fill_pool(rig, churn);
  assert_fails(request(rig, PAGE), POND_OUT_OF_MEMORY, "limit");
  assert_int_equal(calls, 1);
}

static void *free_here(void *arg) {
  rig_t *rig = arg;
  calls += rig_try_free(rig, rig->blocks[0], rig->a) == POND_OK;
  return NULL;
}

static void free_on_another_thread(pond_pool_t *pool, size_t size, void *arg) {
  (void)pool, (void)size;
  run_on_new_thread(free_here, arg);
}

static void the_callback_may_wait_for_another_thread_to_free(void **state) {
  rig_t *rig = *state;
  fill_pool(rig, free_on_another_thread);
  assert_ok(request(rig, PAGE));
  assert_int_equal(calls, 1);
}

static void count_call(pond_pool_t *pool, size_t size, void *runs) {
  (void)pool, (void)size;
  count_up(runs);
}

static void spill(pond_pool_t *pool, size_t size, void *other) {
  (void)pool;
  void *block;
  assert_fails(pond_pool_alloc(other, size, NULL, &block), POND_OUT_OF_MEMORY, "limit");
}

static void one_pools_callback_does_not_silence_anothers(void **state) {
  rig_t *rig = *state;
  int runs = 0;
  pond_pool_t *inner, *outer;
  pond_pool_options_t options = {sizeof options, PAGE, count_call, &runs, NULL, 0};
  assert_ok(pond_pool_create(rig->device, &options, &inner));
  options = (pond_pool_options_t){sizeof options, PAGE, spill, inner, NULL, 0};
  assert_ok(pond_pool_create(rig->device, &options, &outer));
  void *block;
  assert_fails(pond_pool_alloc(outer, 2 * PAGE, NULL, &block), POND_OUT_OF_MEMORY, "limit");
  assert_int_equal(runs, 1);
  pond_pool_release(outer);
  pond_pool_release(inner);
}

static void release_everything(pond_pool_t *pool, size_t size, void *stream) {
  (void)size;
  pond_stream_release(stream);
  pond_pool_release(pool);
}

static void it_may_release_the_pool_and_the_stream(void **state) {
  rig_t *rig = *state;
  pond_stream_t *stream = new_stream(rig->device);
  pond_pool_t *pool;
  const pond_pool_options_t options = {sizeof options, PAGE, release_everything, stream, NULL, 0};
  assert_ok(pond_pool_create(rig->device, &options, &pool));
  void *block;
  assert_fails(pond_pool_alloc(pool, 2 * PAGE, stream, &block), POND_FAILED_PRECONDITION,
               "released");
}

int main(void) {
  const struct CMUnitTest callback[] = {
      ON_BOTH(a_callback_that_frees_nothing_runs_once_a_request),
      ON_BOTH(the_callback_runs_again_until_the_request_fits),
      ON_BOTH(retries_end_when_there_is_nothing_left_to_free),
      ON_BOTH(the_callback_is_not_called_while_waiting_would_do),
      ON_BOTH(the_callback_may_raise_the_limit),
      ON_BOTH(the_callbacks_own_requests_do_not_call_it_again),
      ON_BOTH(retries_end_when_the_callback_takes_back_what_it_freed),
      ON_BOTH(the_callback_may_wait_for_another_thread_to_free),
      ON_BOTH(one_pools_callback_does_not_silence_anothers),
      ON_BOTH(it_may_release_the_pool_and_the_stream),
  };
  return cmocka_run_group_tests(callback, NULL, NULL);
}
