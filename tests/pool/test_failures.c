/* Fails the Nth heap allocation or driver call of a script, for every N, once and from then on.
 * Each call may succeed or give an error that changes nothing; afterwards the pool must be as good
 * as new, and taking the rig down shows that nothing leaked. */
#include <string.h>

#include "support/heap_spy.h"
#include "support/rig.h"

#define LIMIT (12 * PAGE)
#define EVERY_CALL (2 * POND_SIM_CALL_STREAM - 1)

typedef struct {
  rig_t *rig;
  pond_stream_t *import; /* of `c`, and not long-lived */
  struct {
    char *ptr;
    size_t size;
  } slots[8];
  int errors;
} run_t;

typedef void script_t(run_t *run);

typedef struct {
  int (*rig_up)(void **state);
  script_t *prologue; /* runs before any failure; may be NULL */
  bool in_heap;       /* else in the simulated driver */
  uint64_t count;     /* of failures in a row */
} fault_t;

/* ---- Steps that may fail ---- */

static bool attempt(run_t *run, pond_status_t status) {
  if (status == POND_OK) return true;
  assert_true(status == POND_OUT_OF_MEMORY || status == POND_DEVICE_ERROR);
  assert_string_not_equal(pond_last_error(), "");
  run->errors++;
  return false;
}

static void check_books(run_t *run) {
  uint64_t live = 0;
  for (size_t i = 0; i < COUNT_OF(run->slots); i++) {
    live += run->slots[i].size;
    for (size_t j = 0; j < i && run->slots[i].ptr; j++) {
      assert_false(
          overlap(run->slots[i].ptr, run->slots[i].size, run->slots[j].ptr, run->slots[j].size));
    }
  }
  pond_pool_stats_t stats = pool_stats(run->rig->pool);
  assert_int_equal(stats.live_bytes, live);
  if (stats.limit_bytes) assert_at_most(stats.committed_bytes, stats.limit_bytes);
  if (!run->rig->on_host) {
    assert_int_equal(stats.committed_bytes, sim_stats(run->rig->device).used_bytes);
  }
}

/* Allocates a slot's block, and queues work on it. A slot whose free failed is still taken. */
static void take(run_t *run, size_t slot, size_t size, pond_stream_t *stream, uint64_t flags) {
  char **ptr = &run->slots[slot].ptr;
  if (!*ptr && attempt(run, rig_try_alloc(run->rig, size, stream, 0, flags, ptr))) {
    run->slots[slot].size = size;
    attempt(run, pond_stream_fill(stream, *ptr, 1, 64));
    attempt(run, pond_stream_fill(stream, *ptr + size - 64, 1, 64));
  }
  check_books(run);
}

static void give(run_t *run, size_t slot, pond_stream_t *stream) {
  if (attempt(run, rig_try_free(run->rig, run->slots[slot].ptr, stream))) {
    memset(&run->slots[slot], 0, sizeof run->slots[slot]);
  }
  check_books(run);
}

static void give_all(run_t *run) {
  for (size_t i = 0; i < COUNT_OF(run->slots); i++) give(run, i, run->import);
}

/* ---- Scripts ---- */

static void grow_move_wait_and_trim(run_t *run) {
  rig_t *rig = run->rig;
  for (size_t i = 0; i < 5; i++) take(run, i, 2 * PAGE, rig->a, 0);
  take(run, 5, 1000, run->import, POND_ALLOC_ZEROED);
  take(run, 6, PAGE - 100, rig->b, 0);

  /* The pool is full, and its gaps are scattered and busy. */
  attempt(run, pond_pool_record_use(rig->pool, run->slots[0].ptr, run->import));
  attempt(run, pond_pool_record_use(rig->pool, run->slots[2].ptr, rig->b));
  give(run, 0, rig->a);
  give(run, 2, rig->a);
  give(run, 4, rig->b);
  take(run, 0, 5 * PAGE, rig->b, 0);
  give(run, 5, run->import);
  take(run, 5, 2000, rig->a, POND_ALLOC_ZEROED);

  give(run, 1, rig->a);
  attempt(run, pond_stream_wait_stream(run->import, rig->a));
  attempt(run, pond_stream_synchronize(run->import));
  attempt(run, pond_pool_trim(rig->pool, 0));
  take(run, 1, 3 * PAGE, run->import, 0);

  give_all(run);
  if (rig->block_count == 0) attempt(run, pond_pool_set_limit(rig->pool, PAGE));
  check_books(run);
}

#define SPARE (128 * MIB)

static void become_large(run_t *run) {
  rig_limit_on_large_pages(run->rig, LARGE_POOL + SPARE);
  take(run, 0, LARGE_POOL, run->rig->a, 0);
}

/* Large pages must be waited for and given back, to make room for small ones. */
static void change_page_sizes(run_t *run) {
  rig_t *rig = run->rig;
  take(run, 1, SPARE, rig->a, 0);
  give(run, 1, rig->a);
  take(run, 1, 3 * PAGE, rig->b, 0);
  take(run, 2, 100, rig->b, 0);
}

/* More streams and blocks than a new pool has room to track. */
static void outgrow_the_tables(run_t *run) {
  rig_t *rig = run->rig;
  pond_stream_t *streams[12] = {0};
  take(run, 0, PAGE, rig->a, 0);
  for (size_t i = 0; i < COUNT_OF(streams); i++) {
    if (!attempt(run, pond_stream_create(rig->device, &streams[i]))) assert_null(streams[i]);
    attempt(run, pond_pool_record_use(rig->pool, run->slots[0].ptr, streams[i]));
  }
  give(run, 0, rig->a);
  for (int i = 0; i < 3000; i++) attempt(run, rig_try_alloc(rig, 256, rig->a, 0, 0, NULL));
  for (size_t i = 0; i < COUNT_OF(streams); i++) pond_stream_release(streams[i]);
}

static void create_and_release(run_t *run) {
  rig_t *rig = run->rig;
  pond_device_t *device;
  pond_stream_t *stream;
  pond_pool_t *pool;
  void *block;
  if (!attempt(run, pond_sim_create(NULL, &device))) assert_null(device);
  pond_device_release(device);
  if (!attempt(run, pond_device_open("sim:1", &device))) assert_null(device);
  pond_device_release(device);
  if (!attempt(run, pond_stream_import(rig->device, NULL, 0, &stream))) assert_null(stream);
  pond_stream_release(stream);
  if (!attempt(run, pond_pool_create(rig->device, NULL, &pool))) {
    assert_null(pool);
  } else if (attempt(run, pond_pool_alloc(pool, 2 * PAGE, rig->a, &block))) {
    attempt(run, pond_stream_fill(rig->a, block, 1, 64));
    assert_ok(pond_pool_free(pool, block, rig->a)); /* the common case, which cannot fail */
  }
  pond_pool_release(pool);
}

/* ---- The sweep ---- */

/* Returns how many failures have been injected so far. */
static uint64_t inject(rig_t *rig, bool in_heap, uint64_t skip, uint64_t count) {
  if (in_heap) {
    heap_fail(skip, count);
    return heap_stats().injected_failures;
  }
  assert_ok(pond_sim_fail(rig->device, EVERY_CALL, skip, count));
  return sim_stats(rig->device).injected_failures;
}

static void assert_as_good_as_new(run_t *run) {
  rig_t *rig = run->rig;
  while (rig->block_count) rig_free(rig, rig->blocks[rig->block_count - 1], rig->c);
  rig_limit(rig, LIMIT);
  char *everything = rig_alloc(rig, LIMIT, rig->b);
  for (size_t at = 0; at < LIMIT; at += PAGE) {
    assert_ok(pond_stream_fill(rig->b, everything + at, 2, 64));
  }
}

/* Runs the script with the fault after `skip` calls; false if it made no more calls than that. */
static bool run_once(script_t *script, const fault_t *fault, uint64_t skip, int *errors) {
  void *state;
  fault->rig_up(&state);
  rig_t *rig = state;
  rig_limit(rig, LIMIT);
  run_t run = {.rig = rig, .import = import_stream(rig->device, pond_stream_native(rig->c), 0)};
  if (fault->prologue) fault->prologue(&run);

  uint64_t before = inject(rig, fault->in_heap, skip, fault->count);
  script(&run);
  bool struck = inject(rig, fault->in_heap, 0, 0) > before;
  if (!struck) assert_int_equal(run.errors, 0);
  *errors += run.errors;

  assert_as_good_as_new(&run);
  pond_stream_release(run.import);
  rig_down(&state);
  return struck;
}

static void sweep(script_t *script, fault_t fault) {
  static const uint64_t counts[] = {1, UINT64_MAX};
  int errors = 0;
  for (size_t i = 0; i < COUNT_OF(counts); i++) {
    fault.count = counts[i];
    uint64_t skip = 0;
    while (run_once(script, &fault, skip, &errors)) skip++;
  }
  assert_true(errors > 0);
}

static const fault_t driver = {.rig_up = rig_up_on_sim};
static const fault_t heap_on_sim = {.rig_up = rig_up_on_sim, .in_heap = true};
static const fault_t heap_on_host = {.rig_up = rig_up_on_host, .in_heap = true};

static void growing_moving_waiting_and_trimming_survive_any_failure(void **state) {
  (void)state;
  sweep(grow_move_wait_and_trim, driver);
  sweep(grow_move_wait_and_trim, heap_on_sim);
  sweep(grow_move_wait_and_trim, heap_on_host);
}

static void changing_page_sizes_survives_any_failure(void **state) {
  (void)state;
  sweep(change_page_sizes, (fault_t){rig_up_on_sim, become_large, .in_heap = false});
  sweep(change_page_sizes, (fault_t){rig_up_on_sim, become_large, .in_heap = true});
}

static void growing_the_tables_survives_any_heap_failure(void **state) {
  (void)state;
  sweep(outgrow_the_tables, heap_on_sim);
}

static void creating_and_releasing_survive_any_failure(void **state) {
  (void)state;
  sweep(create_and_release, driver);
  sweep(create_and_release, heap_on_sim);
  sweep(create_and_release, heap_on_host);
}

/* ---- A release cannot report a failure, and must still be safe ---- */

static void a_stream_that_cannot_leave_an_event_is_waited_for(void **state) {
  rig_t *rig = *state;
  pond_stream_t *stream = new_stream(rig->device);
  gate_t *stall = rig_free_behind_stall(rig, PAGE, stream, NULL);
  assert_ok(pond_sim_fail(rig->device, POND_SIM_CALL_STREAM, 0, 1));
  pond_stream_release(stream);
  assert_true(gate_is_passed(stall));
}

static void memory_behind_a_stream_that_failed_for_good_is_never_reused(void **state) {
  (void)state;
  pond_device_t *device = new_sim(0);
  pond_pool_t *pool = new_pool(device, 2 * PAGE);
  pond_stream_t *stream = new_stream(device);
  void *lost, *other;
  assert_ok(pond_pool_alloc(pool, PAGE, stream, &lost));
  assert_ok(pond_stream_fill(stream, lost, 1, PAGE));
  assert_ok(pond_pool_free(pool, lost, stream));
  assert_ok(pond_sim_fail(device, POND_SIM_CALL_STREAM, 0, UINT64_MAX));
  pond_stream_release(stream);
  assert_ok(pond_sim_fail(device, 0, 0, 0));

  assert_fails(pond_pool_alloc(pool, 2 * PAGE, NULL, &other), POND_DEVICE_ERROR, "released");
  assert_ok(pond_pool_alloc(pool, PAGE, NULL, &other));
  assert_ptr_not_equal(other, lost);
  assert_ok(pond_pool_free(pool, other, NULL));
  pond_pool_release(pool);
  pond_device_release(device);
  assert_heap_empties();
}

int main(void) {
  const struct CMUnitTest failures[] = {
      cmocka_unit_test(growing_moving_waiting_and_trimming_survive_any_failure),
      cmocka_unit_test(changing_page_sizes_survives_any_failure),
      cmocka_unit_test(growing_the_tables_survives_any_heap_failure),
      cmocka_unit_test(creating_and_releasing_survive_any_failure),
      ON_SIM(a_stream_that_cannot_leave_an_event_is_waited_for),
      cmocka_unit_test(memory_behind_a_stream_that_failed_for_good_is_never_reused),
  };
  return cmocka_run_group_tests(failures, NULL, NULL);
}
