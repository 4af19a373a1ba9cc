/* Another runtime's streams, which vanish without notice and whose handles mislead. */
#include "support/heap_spy.h"
#include "support/rig.h"

#define SIZE (2 * PAGE)

typedef struct {
  void *native;
  pond_stream_t *import; /* not long-lived */
  pond_stream_t *maker;  /* on the host, which has no other way to make a native stream */
} foreign_t;

static foreign_t foreign_create(rig_t *rig) {
  foreign_t foreign = {0};
  if (rig->on_host) {
    foreign.maker = new_stream(rig->device);
    foreign.native = pond_stream_native(foreign.maker);
  } else {
    assert_ok(pond_sim_stream_create(rig->device, &foreign.native));
  }
  foreign.import = import_stream(rig->device, foreign.native, 0);
  return foreign;
}

static void destroy_handle(rig_t *rig, foreign_t foreign) {
  pond_stream_release(foreign.maker);
  if (!rig->on_host) assert_ok(pond_sim_stream_destroy(rig->device, foreign.native));
}

/* The handle goes first. If releasing the import names it, the rig counts a dead-handle call. */
static void foreign_destroy(rig_t *rig, foreign_t foreign) {
  destroy_handle(rig, foreign);
  pond_stream_release(foreign.import);
}

/* ---- Reused handles ---- */

static void a_reused_handle_gets_other_memory(void **state) {
  rig_t *rig = *state;
  foreign_t old = foreign_create(rig);
  char *busy;
  gate_t *stall = rig_free_behind_stall(rig, SIZE, old.import, &busy);
  foreign_destroy(rig, old);

  foreign_t heir = foreign_create(rig);
  assert_ptr_equal(heir.native, old.native);
  assert_false(overlap(rig_alloc(rig, SIZE, heir.import), SIZE, busy, SIZE));
  assert_true(rig_runs_despite(heir.import, stall));
  foreign_destroy(rig, heir);
}

static void a_reused_handle_waits_at_the_limit_even_through_the_old_import(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, SIZE);
  foreign_t old = foreign_create(rig);
  gate_t *stall = rig_free_behind_stall(rig, SIZE, old.import, NULL);
  destroy_handle(rig, old);

  foreign_t heir = foreign_create(rig);
  assert_ptr_equal(heir.native, old.native);
  rig_alloc(rig, SIZE, old.import);
  assert_true(rig_runs_after(rig, heir.import, stall));
  pond_stream_release(old.import);
  foreign_destroy(rig, heir);
}

static void the_handle_of_a_released_stream_of_ours_is_not_taken_for_it(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, SIZE);
  void *native = pond_stream_native(rig->a);
  gate_t *stall = rig_free_behind_stall(rig, SIZE, rig->a, NULL);
  pond_stream_release(rig->a);

  rig->a = new_stream(rig->device);
  assert_ptr_equal(pond_stream_native(rig->a), native);
  rig_alloc(rig, SIZE, rig->a);
  assert_true(rig_runs_after(rig, rig->a, stall));
}

static void two_imports_of_one_stream_share_its_memory(void **state) {
  rig_t *rig = *state;
  foreign_t foreign = foreign_create(rig);
  char *busy;
  rig_free_behind_stall(rig, SIZE, foreign.import, &busy);
  pond_stream_t *second = import_stream(rig->device, foreign.native, POND_STREAM_LONG_LIVED);
  assert_ptr_equal(rig_alloc(rig, SIZE, second), busy);
  assert_int_equal(pool_stats(rig->pool).stream_waits, 0);
  pond_stream_release(second);
  foreign_destroy(rig, foreign);
}

/* ---- Destroyed streams ---- */

static void a_use_on_a_destroyed_stream_holds_the_block_until_its_work_ends(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, SIZE);
  char *block = rig_alloc(rig, SIZE, rig->a);
  foreign_t user = foreign_create(rig);
  gate_t *stall = rig_stall(rig, user.import);
  assert_ok(pond_pool_record_use(rig->pool, block, user.import));
  destroy_handle(rig, user);
  rig_free(rig, block, rig->a);

  assert_fails(rig_try_alloc(rig, SIZE, rig->b, 0, POND_ALLOC_NEVER_WAIT, NULL), POND_OUT_OF_MEMORY,
               "still in use");
  assert_ptr_equal(rig_alloc(rig, SIZE, rig->b), block);
  assert_true(rig_runs_after(rig, rig->b, stall));
  pond_stream_release(user.import);
}

static void a_recorded_use_ends_at_the_call(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, SIZE, rig->a);
  foreign_t user = foreign_create(rig);
  assert_ok(pond_pool_record_use(rig->pool, block, user.import));
  rig_stall(rig, user.import);
  rig_free(rig, block, rig->a);
  assert_ptr_equal(rig_alloc(rig, SIZE, rig->b), block);
  foreign_destroy(rig, user);
}

static void inherited_dependencies_outlive_the_stream(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, SIZE);
  gate_t *stall = rig_free_behind_stall(rig, SIZE, rig->a, NULL);
  foreign_t heir = foreign_create(rig);
  char *block = rig_alloc(rig, SIZE, heir.import);
  foreign_destroy(rig, heir);

  rig_free(rig, block, rig->b);
  rig_alloc(rig, SIZE, rig->b);
  assert_true(rig_runs_after(rig, rig->b, stall));
}

static void queued_zeroing_outlives_the_stream(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, SIZE);
  rig_free(rig, rig_alloc(rig, SIZE, NULL), NULL);
  foreign_t foreign = foreign_create(rig);
  gate_t *stall = rig_stall(rig, foreign.import);
  char *block = rig_alloc_with(rig, SIZE, foreign.import, 0, POND_ALLOC_ZEROED);
  foreign_destroy(rig, foreign);

  rig_free(rig, block, rig->b);
  rig_alloc(rig, SIZE, rig->b);
  assert_true(rig_runs_after(rig, rig->b, stall));
}

static void a_long_lived_stream_may_die_once_its_import_is_released(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, SIZE);
  foreign_t foreign = foreign_create(rig);
  pond_stream_t *promised = import_stream(rig->device, foreign.native, POND_STREAM_LONG_LIVED);
  gate_t *stall = rig_free_behind_stall(rig, SIZE, promised, NULL);
  pond_stream_release(promised);
  foreign_destroy(rig, foreign);
  rig_alloc(rig, SIZE, rig->a);
  assert_true(rig_runs_after(rig, rig->a, stall));
}

/* ---- Bookkeeping ---- */

static void free_on_short_streams(rig_t *rig, int count) {
  for (int i = 0; i < count; i++) {
    foreign_t foreign = foreign_create(rig);
    char *block = rig_alloc(rig, 4 * KIB, foreign.import);
    assert_ok(pond_stream_fill(foreign.import, block, 1, 4 * KIB));
    rig_free(rig, block, foreign.import);
    foreign_destroy(rig, foreign);
    if (i % 10 == 9) rig_finish(rig);
  }
}

static void thousands_of_vanished_streams_are_forgotten(void **state) {
  rig_t *rig = *state;
  free_on_short_streams(rig, 100);
  uint64_t bookkeeping = pool_stats(rig->pool).bookkeeping_bytes, heap = heap_stats().live;
  free_on_short_streams(rig, 5000);
  assert_at_most(pool_stats(rig->pool).bookkeeping_bytes, 2 * bookkeeping);
  assert_at_most(heap_stats().live, 2 * heap);
}

static void a_stalled_stream_does_not_hoard_events(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, SIZE);
  foreign_t foreign = foreign_create(rig);
  gate_t *stall = rig_stall(rig, foreign.import);
  for (int i = 0; i < 10000; i++) {
    rig_free(rig, rig_alloc(rig, SIZE, foreign.import), foreign.import);
  }
  assert_at_most(heap_stats().live, 1000);
  foreign_destroy(rig, foreign);
  rig_alloc(rig, SIZE, rig->a);
  assert_true(rig_runs_after(rig, rig->a, stall));
}

/* ---- The per-thread default handle ---- */

typedef struct {
  pond_pool_t *pool;
  pond_stream_t *stream;
  gate_t *linger; /* if not NULL, the thread exits only once this is open */
  gate_t done;
  void *block;
  int runs;
  bool succeeded;
} visitor_t;

static void *free_with_work_pending(void *arg) {
  visitor_t *visitor = arg;
  visitor->succeeded =
      pond_pool_alloc(visitor->pool, SIZE, visitor->stream, &visitor->block) == POND_OK &&
      pond_stream_launch(visitor->stream, count_up, &visitor->runs) == POND_OK &&
      pond_pool_free(visitor->pool, visitor->block, visitor->stream) == POND_OK;
  gate_open(&visitor->done);
  if (visitor->linger) gate_pass(visitor->linger);
  return NULL;
}

static void the_per_thread_handle_is_a_stream_in_each_thread(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, SIZE);
  pond_stream_t *stream = import_stream(rig->device, POND_SIM_PER_THREAD, POND_STREAM_LONG_LIVED);
  gate_t linger;
  gate_init(&linger);
  visitor_t visitor = {rig->pool, stream, .linger = &linger};
  gate_init(&visitor.done);
  pthread_t thread;
  assert_int_equal(pthread_create(&thread, NULL, free_with_work_pending, &visitor), 0);
  gate_pass(&visitor.done);

  pond_status_t allocated = rig_try_alloc(rig, SIZE, stream, 0, 0, NULL);
  pond_status_t synchronized = pond_stream_synchronize(stream);
  gate_open(&linger);
  pthread_join(thread, NULL);
  assert_true(visitor.succeeded && allocated == POND_OK && synchronized == POND_OK);
  assert_int_equal(pool_stats(rig->pool).stream_waits, 1);
  assert_int_equal(visitor.runs, 1);
  pond_stream_release(stream);
}

/* The second thread is likely to get the first one's pthread_t and stack. */
static void the_stream_of_a_thread_that_exited_is_not_inherited(void **state) {
  rig_t *rig = *state;
  pond_stream_t *stream = import_stream(rig->device, POND_SIM_PER_THREAD, 0);
  visitor_t visitors[2];
  for (size_t i = 0; i < COUNT_OF(visitors); i++) {
    visitors[i] = (visitor_t){.pool = rig->pool, .stream = stream};
    gate_init(&visitors[i].done);
    run_on_new_thread(free_with_work_pending, &visitors[i]);
    assert_true(visitors[i].succeeded);
  }
  assert_false(overlap(visitors[0].block, SIZE, visitors[1].block, SIZE));
  assert_int_equal(visitors[0].runs, 0);
  rig_finish(rig);
  pond_stream_release(stream);
}

int main(void) {
  const struct CMUnitTest native_streams[] = {
      ON_BOTH(a_reused_handle_gets_other_memory),
      ON_BOTH(a_reused_handle_waits_at_the_limit_even_through_the_old_import),
      ON_BOTH(the_handle_of_a_released_stream_of_ours_is_not_taken_for_it),
      ON_BOTH(two_imports_of_one_stream_share_its_memory),
      ON_BOTH(a_use_on_a_destroyed_stream_holds_the_block_until_its_work_ends),
      ON_BOTH(a_recorded_use_ends_at_the_call),
      ON_BOTH(inherited_dependencies_outlive_the_stream),
      ON_BOTH(queued_zeroing_outlives_the_stream),
      ON_BOTH(a_long_lived_stream_may_die_once_its_import_is_released),
      ON_SIM(thousands_of_vanished_streams_are_forgotten),
      ON_BOTH(a_stalled_stream_does_not_hoard_events),
      ON_SIM(the_per_thread_handle_is_a_stream_in_each_thread),
      ON_SIM(the_stream_of_a_thread_that_exited_is_not_inherited),
  };
  return cmocka_run_group_tests(native_streams, NULL, NULL);
}
