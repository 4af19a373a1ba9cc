/* Default pools and scopes. A default pool lasts as long as the process, so each test opens a `sim`
 * that no other has, and looks for leaks by comparing the heap with an earlier moment. */
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "support/heap_spy.h"
#include "support/testing.h"

#define assert_invalid(call, words) assert_fails(call, POND_INVALID_ARGUMENT, words)

/* Opens the device, and leaves it open as its default pool would. */
static pond_device_t *open_sim(uint32_t ordinal) {
  char name[32];
  snprintf(name, sizeof name, "sim:%u", ordinal);
  pond_device_t *device;
  assert_ok(pond_device_open(name, &device));
  return device;
}

static uint32_t unused_ordinal(void) {
  static uint32_t last = 100;
  return ++last;
}

static pond_device_t *unused_sim(void) { return open_sim(unused_ordinal()); }

static pond_pool_t *default_pool(pond_device_t *device) {
  pond_pool_t *pool;
  assert_ok(pond_default_pool(device, &pool));
  return pool;
}

static pond_status_t configure(pond_device_t *device, uint64_t limit_bytes) {
  pond_pool_options_t options = {sizeof options, .limit_bytes = limit_bytes};
  return pond_default_pool_configure(device, &options);
}

static pond_scope_t *new_scope(pond_device_t *device, pond_stream_t *stream) {
  pond_scope_t *scope;
  assert_ok(pond_scope_create(device, stream, &scope));
  return scope;
}

static void *scope_alloc(pond_scope_t *scope, size_t size) {
  void *block;
  assert_ok(pond_scope_alloc(scope, size, &block));
  return block;
}

/* ---- Default pools ---- */

static void each_device_has_one_default_pool_that_outlasts_every_release(void **state) {
  (void)state;
  uint32_t ordinal = unused_ordinal();
  pond_device_t *device = open_sim(ordinal);
  pond_pool_t *pool = default_pool(device);
  assert_ptr_not_equal(default_pool(unused_sim()), pool);
  pond_pool_release(pool);
  pond_pool_release(pool);
  pond_device_release(device);

  assert_ptr_equal(open_sim(ordinal), device);
  assert_ptr_equal(default_pool(device), pool);
  void *block;
  assert_ok(pond_pool_alloc(pool, 100, NULL, &block));
  assert_ok(pond_pool_free(pool, block, NULL));
}

static void the_default_pool_has_the_options_it_was_configured_with(void **state) {
  (void)state;
  pond_device_t *device = unused_sim();
  assert_ok(configure(device, 2 * PAGE));
  pond_scope_t *scope = new_scope(device, NULL);
  void *block = scope;
  assert_fails(pond_scope_alloc(scope, 3 * PAGE, &block), POND_OUT_OF_MEMORY, "");
  assert_null(block);
  assert_ok(pond_scope_free(scope, scope_alloc(scope, 2 * PAGE)));
  pond_scope_release(scope);
}

static void a_later_setting_replaces_and_releases_an_earlier_one(void **state) {
  (void)state;
  pond_device_t *device = unused_sim();
  assert_ok(configure(device, PAGE));
  uint64_t live = heap_stats().live;
  assert_ok(pond_default_pool_replace(device, new_pool(device, 2 * PAGE)));
  assert_ok(pond_default_pool_replace(device, new_pool(device, 3 * PAGE)));
  assert_ok(pond_default_pool_configure(device, NULL));
  assert_int_equal(heap_stats().live, live);
  assert_int_equal(pool_stats(default_pool(device)).limit_bytes, 0);
}

static void a_replacement_is_taken_over_with_its_blocks(void **state) {
  (void)state;
  pond_device_t *device = unused_sim();
  pond_pool_t *pool = new_pool(device, 0);
  void *block;
  assert_ok(pond_pool_alloc(pool, 100, NULL, &block));
  assert_ok(pond_default_pool_replace(device, pool));
  assert_ok(pond_default_pool_replace(device, pool));
  pond_pool_release(pool);
  pond_scope_t *scope = new_scope(device, NULL);
  assert_ptr_equal(pond_scope_pool(scope), pool);
  assert_ok(pond_scope_free(scope, block));
  assert_ok(pond_scope_free(scope, scope_alloc(scope, 100)));
  pond_scope_release(scope);
}

/* Such a default pool would refuse every request for the rest of the process. */
static void a_released_pool_cannot_become_the_default(void **state) {
  (void)state;
  pond_device_t *device = unused_sim();
  pond_pool_t *pool = new_pool(device, 0);
  void *block;
  assert_ok(pond_pool_alloc(pool, 100, NULL, &block));
  pond_pool_release(pool);
  assert_fails(pond_default_pool_replace(device, pool), POND_FAILED_PRECONDITION, "released");
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_int_equal(pool_stats(default_pool(device)).allocations, 0);
}

static void assert_is_settled(pond_device_t *device) {
  uint64_t live = heap_stats().live;
  assert_fails(configure(device, PAGE), POND_FAILED_PRECONDITION, "first use");
  pond_pool_t *pool = new_pool(device, PAGE);
  assert_fails(pond_default_pool_replace(device, pool), POND_FAILED_PRECONDITION,
               device_info(device).name);
  pond_pool_release(pool);
  assert_int_equal(heap_stats().live, live);
  assert_int_equal(pool_stats(default_pool(device)).limit_bytes, 0);
}

static void the_default_pool_is_settled_by_its_first_use(void **state) {
  (void)state;
  pond_device_t *asked = unused_sim(), *scoped = unused_sim();
  default_pool(asked);
  assert_is_settled(asked);
  pond_scope_release(new_scope(scoped, NULL));
  assert_is_settled(scoped);
}

static void a_refused_setting_leaves_the_earlier_one(void **state) {
  (void)state;
  pond_device_t *device = open_sim(7), *other = open_sim(8);
  assert_ok(configure(device, PAGE));
  pond_pool_t *foreign = new_pool(other, 0);
  assert_invalid(pond_default_pool_replace(device, foreign), "sim:7");
  assert_non_null(strstr(pond_last_error(), "sim:8"));
  pond_pool_release(foreign);
  const pond_pool_options_t sizeless = {.limit_bytes = GIB};
  assert_invalid(pond_default_pool_configure(device, &sizeless), "struct_size");
  assert_int_equal(pool_stats(default_pool(device)).limit_bytes, PAGE);
}

/* ---- Scopes ---- */

static void a_scope_yields_its_device_pool_and_stream(void **state) {
  (void)state;
  uint32_t ordinal = unused_ordinal();
  pond_device_t *device = open_sim(ordinal);
  pond_stream_t *stream = new_stream(device);
  pond_scope_t *scopes[2] = {new_scope(device, stream)};
  assert_ok(pond_scope_open("sim", ordinal, stream, &scopes[1]));
  for (size_t i = 0; i < COUNT_OF(scopes); i++) {
    assert_ptr_equal(pond_scope_device(scopes[i]), device);
    assert_ptr_equal(pond_scope_pool(scopes[i]), default_pool(device));
    assert_ptr_equal(pond_scope_stream(scopes[i]), stream);
    pond_scope_release(scopes[i]);
  }
  pond_stream_release(stream);
}

static void with_no_stream_a_scope_lends_the_default_one(void **state) {
  (void)state;
  const char *platforms[] = {"sim", "host"};
  for (size_t i = 0; i < COUNT_OF(platforms); i++) {
    pond_scope_t *scope;
    assert_ok(pond_scope_open(platforms[i], 0, NULL, &scope));
    assert_non_null(strstr(device_info(pond_scope_device(scope)).name, platforms[i]));
    pond_stream_t *stream = pond_scope_stream(scope);
    assert_null(pond_stream_native(stream));
    int runs = 0;
    assert_ok(pond_stream_launch(stream, count_up, &runs));
    assert_ok(pond_stream_synchronize(stream));
    assert_int_equal(runs, 1);
    pond_scope_release(scope);
  }
}

static void a_scope_keeps_its_stream_alive(void **state) {
  (void)state;
  pond_device_t *device = unused_sim();
  pond_stream_t *stream = new_stream(device);
  pond_scope_t *scope = new_scope(device, stream);
  pond_stream_release(stream);
  int runs = 0;
  assert_ok(pond_stream_launch(pond_scope_stream(scope), count_up, &runs));
  assert_ok(pond_scope_free(scope, scope_alloc(scope, 100)));
  assert_ok(pond_stream_synchronize(pond_scope_stream(scope)));
  assert_int_equal(runs, 1);
  pond_scope_release(scope);
}

static void a_scope_allocates_and_frees_in_its_streams_order(void **state) {
  (void)state;
  pond_device_t *device = unused_sim();
  pond_stream_t *busy = new_stream(device), *other = new_stream(device);
  pond_scope_t *a = new_scope(device, busy), *b = new_scope(device, other);
  void *block = scope_alloc(a, PAGE);
  assert_ok(pond_stream_fill(busy, block, 1, PAGE));
  assert_ok(pond_scope_free(a, block));
  void *elsewhere = scope_alloc(b, PAGE);
  assert_false(overlap(elsewhere, PAGE, block, PAGE));
  assert_ptr_equal(scope_alloc(a, PAGE), block);

  /* Both outlive the scope and the stream that they came from. */
  pond_scope_release(a);
  pond_stream_release(busy);
  assert_ok(pond_scope_free(b, block));
  pond_scope_release(b);
  pond_stream_release(other);
  assert_ok(pond_pool_free(default_pool(device), elsewhere, NULL));
  assert_int_equal(pool_stats(default_pool(device)).live_blocks, 0);
}

static void a_mismatched_stream_is_an_error_that_names_both(void **state) {
  (void)state;
  pond_device_t *asked = open_sim(31), *its = open_sim(42), *zero = open_sim(0);
  pond_stream_t *stream = new_stream(its), *of_zero = new_stream(zero);
  pond_scope_t *scope;
  assert_invalid(pond_scope_create(asked, stream, &scope), "31");
  assert_non_null(strstr(pond_last_error(), "42"));
  assert_invalid(pond_scope_open("sim", 31, stream, &scope), "31");
  assert_non_null(strstr(pond_last_error(), "42"));
  /* Even where no device has the ordinal that was asked for. */
  assert_invalid(pond_scope_open("host", 31, stream, &scope), "31");
  assert_non_null(strstr(pond_last_error(), "42"));
  assert_invalid(pond_scope_open("host", 0, of_zero, &scope), "host");
  assert_non_null(strstr(pond_last_error(), "sim"));
  assert_null(scope);
  assert_ok(configure(asked, PAGE)); /* none of that was a use */
  pond_stream_release(stream);
  pond_stream_release(of_zero);
}

static void bad_arguments_are_named(void **state) {
  (void)state;
  pond_device_t *device = unused_sim();
  pond_pool_t *pool = new_pool(device, 0), *out_pool = pool;
  assert_invalid(pond_default_pool(NULL, &out_pool), "`device`");
  assert_null(out_pool);
  assert_invalid(pond_default_pool(device, NULL), "`out_pool`");
  assert_invalid(pond_default_pool_configure(NULL, NULL), "`device`");
  assert_invalid(pond_default_pool_replace(NULL, pool), "`device`");
  assert_invalid(pond_default_pool_replace(device, NULL), "`pool`");

  pond_scope_t *scope;
  assert_invalid(pond_scope_create(NULL, NULL, &scope), "`device`");
  assert_invalid(pond_scope_create(device, NULL, NULL), "`out_scope`");
  assert_invalid(pond_scope_open(NULL, 0, NULL, &scope), "`platform`");
  assert_invalid(pond_scope_open("sim", 0, NULL, NULL), "`out_scope`");
  assert_invalid(pond_scope_open("tpu", 0, NULL, &scope), "tpu");
  assert_invalid(pond_scope_open("sim:1", 0, NULL, &scope), "sim:1");
  assert_invalid(pond_scope_open("", 0, NULL, &scope), "name");
  assert_invalid(pond_scope_open("sim", UINT32_MAX, NULL, &scope), "4294967295");
  assert_fails(pond_scope_open("host", 5, NULL, &scope), POND_NOT_FOUND, "host");
  pond_scope_release(NULL);
  assert_null(pond_scope_device(NULL));
  assert_null(pond_scope_pool(NULL));
  assert_null(pond_scope_stream(NULL));
  assert_ok(pond_default_pool_replace(device, pool));

  scope = new_scope(device, NULL);
  void *block = scope_alloc(scope, 100), *out_block = block;
  assert_invalid(pond_scope_alloc(NULL, 1, &out_block), "`scope`");
  assert_null(out_block);
  assert_invalid(pond_scope_alloc(scope, 1, NULL), "`out_ptr`");
  assert_invalid(pond_scope_free(NULL, block), "`scope`");
  assert_null(scope_alloc(scope, 0));
  assert_ok(pond_scope_free(scope, NULL));
  assert_ok(pond_scope_free(scope, block));
  assert_invalid(pond_scope_free(scope, block), "");
  pond_scope_release(scope);
}

static pond_status_t open_and_release(uint32_t ordinal) {
  pond_scope_t *scope;
  pond_status_t status = pond_scope_open("sim", ordinal, NULL, &scope);
  pond_scope_release(scope);
  return status;
}

static pond_status_t open_and_configure(uint32_t ordinal) {
  char name[32];
  snprintf(name, sizeof name, "sim:%u", ordinal);
  pond_device_t *device;
  pond_status_t status = pond_device_open(name, &device);
  if (status == POND_OK) status = configure(device, PAGE);
  pond_device_release(device);
  return status;
}

static void a_failed_heap_allocation_leaves_no_trace(void **state) {
  (void)state;
  pond_status_t (*calls[])(uint32_t) = {open_and_release, open_and_configure};
  for (size_t i = 0; i < COUNT_OF(calls); i++) {
    uint32_t ordinal = unused_ordinal();
    uint64_t live = heap_stats().live, skip = 0;
    for (;; skip++) {
      heap_fail(skip, 1);
      pond_status_t status = calls[i](ordinal);
      heap_fail(0, 0);
      if (status == POND_OK) break;
      assert_fails(status, POND_OUT_OF_MEMORY, "heap");
      assert_int_equal(heap_stats().live, live);
    }
    assert_at_least(skip, 3);
  }
}

/* ---- Any number of streams and threads ---- */

enum { THREADS = 8 };

typedef struct {
  pond_device_t *device;
  bool own_stream, configures;
  pond_status_t status, configured;
  pond_pool_t *pool;
} visit_t;

/* One short life of a stream and its scope, which ends with work still queued. */
static void *visit(void *arg) {
  visit_t *self = arg;
  pond_stream_t *stream = NULL;
  pond_scope_t *scope = NULL;
  void *block = NULL;
  if (self->configures) self->configured = configure(self->device, GIB);
  pond_status_t status = self->own_stream ? pond_stream_create(self->device, &stream) : POND_OK;
  if (status == POND_OK) status = pond_scope_create(self->device, stream, &scope);
  pond_stream_release(stream);
  if (status == POND_OK) status = pond_scope_alloc(scope, 64 * KIB, &block);
  if (status == POND_OK) status = pond_stream_fill(pond_scope_stream(scope), block, 1, 64 * KIB);
  if (status == POND_OK) status = pond_scope_free(scope, block);
  self->pool = pond_scope_pool(scope);
  self->status = status;
  pond_scope_release(scope);
  return NULL;
}

/* Returns whether any of them configured the pool. */
static bool visit_together(visit_t plan) {
  pthread_t threads[THREADS];
  visit_t visits[THREADS];
  for (size_t i = 0; i < THREADS; i++) {
    visits[i] = plan;
    visits[i].configures = plan.configures && i % 2;
    assert_int_equal(pthread_create(&threads[i], NULL, visit, &visits[i]), 0);
  }
  for (size_t i = 0; i < THREADS; i++) assert_int_equal(pthread_join(threads[i], NULL), 0);
  bool configured = false;
  for (size_t i = 0; i < THREADS; i++) {
    assert_int_equal(visits[i].status, POND_OK);
    assert_ptr_equal(visits[i].pool, default_pool(plan.device));
    if (visits[i].configured != POND_FAILED_PRECONDITION) assert_ok(visits[i].configured);
    configured |= visits[i].configures && visits[i].configured == POND_OK;
  }
  return configured;
}

static void threads_that_race_to_configure_and_use_agree_on_one_pool(void **state) {
  (void)state;
  for (int round = 0; round < 20; round++) {
    pond_device_t *device = unused_sim();
    bool configured = visit_together((visit_t){device, .own_stream = true, .configures = true});
    assert_int_equal(pool_stats(default_pool(device)).limit_bytes, configured ? GIB : 0);
  }
}

/* Runs rounds of visits with no trim, and asserts that the later ones add nothing that lasts. The
 * allowance is for what the last rounds still hold, and is far less than one record a visit. */
static void assert_visits_leave_nothing(visit_t plan, bool on_threads) {
  enum { ROUNDS = 500, EARLY = 20, ALLOWANCE = 200 };
  bool on_sim = !(device_info(plan.device).flags & POND_DEVICE_HOST_ACCESSIBLE);
  pond_pool_t *pool = default_pool(plan.device);
  uint64_t early_heap = 0, early_books = 0;
  for (int round = 0; round < ROUNDS; round++) {
    if (on_threads) visit_together(plan);
    for (int i = 0; !on_threads && i < THREADS; i++) {
      visit(&plan);
      assert_ok(plan.status);
    }
    if (on_sim) assert_ok(pond_sim_advance(plan.device, POND_SIM_ALL_STREAMS, SIZE_MAX));
    if (round != EARLY) continue;
    early_heap = heap_stats().live;
    early_books = pool_stats(pool).bookkeeping_bytes;
  }
  assert_at_most(heap_stats().live, early_heap + ALLOWANCE);
  /* The table of the threads' caches is made once, whenever they first contend. */
  const uint64_t table = on_threads ? 560 * KIB : 0;
  assert_at_most(pool_stats(pool).bookkeeping_bytes, early_books + table + 64 * KIB);
  /* The streams of one round are unordered, so each may take a page of its own. */
  assert_at_most(pool_stats(pool).committed_bytes, THREADS * PAGE);
  assert_int_equal(pool_stats(pool).live_blocks, 0);
}

static void thousands_of_streams_leave_nothing_behind(void **state) {
  (void)state;
  assert_visits_leave_nothing((visit_t){unused_sim(), .own_stream = true}, false);
}

static void thousands_of_threads_with_streams_leave_nothing_behind(void **state) {
  (void)state;
  assert_visits_leave_nothing((visit_t){unused_sim(), .own_stream = true}, true);
}

static void thousands_of_threads_on_the_host_leave_nothing_behind(void **state) {
  (void)state;
  pond_device_t *host;
  assert_ok(pond_device_open("host", &host));
  assert_visits_leave_nothing((visit_t){host, .own_stream = false}, true);
  pond_device_release(host);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(each_device_has_one_default_pool_that_outlasts_every_release),
      cmocka_unit_test(the_default_pool_has_the_options_it_was_configured_with),
      cmocka_unit_test(a_later_setting_replaces_and_releases_an_earlier_one),
      cmocka_unit_test(a_replacement_is_taken_over_with_its_blocks),
      cmocka_unit_test(a_released_pool_cannot_become_the_default),
      cmocka_unit_test(the_default_pool_is_settled_by_its_first_use),
      cmocka_unit_test(a_refused_setting_leaves_the_earlier_one),
      cmocka_unit_test(a_scope_yields_its_device_pool_and_stream),
      cmocka_unit_test(with_no_stream_a_scope_lends_the_default_one),
      cmocka_unit_test(a_scope_keeps_its_stream_alive),
      cmocka_unit_test(a_scope_allocates_and_frees_in_its_streams_order),
      cmocka_unit_test(a_mismatched_stream_is_an_error_that_names_both),
      cmocka_unit_test(bad_arguments_are_named),
      cmocka_unit_test(a_failed_heap_allocation_leaves_no_trace),
      cmocka_unit_test(threads_that_race_to_configure_and_use_agree_on_one_pool),
      cmocka_unit_test(thousands_of_streams_leave_nothing_behind),
      cmocka_unit_test(thousands_of_threads_with_streams_leave_nothing_behind),
      cmocka_unit_test(thousands_of_threads_on_the_host_leave_nothing_behind),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
