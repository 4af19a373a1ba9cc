/* Reclaimers, which may free memory before a request fails. test_callback.c has the last of them.
 */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "support/child.h"
#include "support/heap_spy.h"
#include "support/rig.h"

enum { PAGES = 4 };

static rig_t *rig;
static char log_of_runs[32];

/* Each notes its letter, and frees one of the rig's blocks for as long as it has any to give. */
typedef struct {
  char letter;
  int blocks;
} cache_t;

static uint64_t give_one(pond_pool_t *pool, size_t size, void *arg) {
  (void)size;
  cache_t *cache = arg;
  assert_ptr_equal(pool, rig->pool);
  strncat(log_of_runs, &cache->letter, 1);
  if (cache->blocks == 0) return 0;
  cache->blocks--;
  rig_free(rig, rig->blocks[0], rig->a);
  return PAGE;
}

static void call_back(pond_pool_t *pool, size_t size, void *arg) { give_one(pool, size, arg); }

/* Gives the rig a pool that is full, with `last` as its callback if that is not NULL. */
static void fill_pool(void **state, cache_t *last) {
  rig = *state;
  const pond_pool_options_t options = {.struct_size = sizeof options,
                                       .limit_bytes = PAGES * PAGE,
                                       .on_out_of_memory = last ? call_back : NULL,
                                       .on_out_of_memory_arg = last};
  pond_pool_release(rig->pool);
  assert_ok(pond_pool_create(rig->device, &options, &rig->pool));
  log_of_runs[0] = '\0';
  for (int i = 0; i < PAGES; i++) rig_alloc(rig, PAGE, rig->a);
}

static pond_status_t request(size_t size) { return rig_try_alloc(rig, size, rig->a, 0, 0, NULL); }

static void they_run_in_order_until_the_request_fits(void **state) {
  static cache_t a, b, c, last;
  a = (cache_t){'a', 1}, b = (cache_t){'b', 1}, c = (cache_t){'c', 0}, last = (cache_t){'z', 2};
  fill_pool(state, &last);
  assert_ok(pond_pool_add_reclaimer(rig->pool, give_one, &a));
  assert_ok(pond_pool_add_reclaimer(rig->pool, give_one, &b));
  assert_ok(pond_pool_add_reclaimer(rig->pool, give_one, &c));
  assert_ok(request(3 * PAGE));
  assert_string_equal(log_of_runs, "aababcz");
  assert_int_equal(pool_stats(rig->pool).failures, 0);
  pond_verdict_t verdict = {.struct_size = sizeof verdict};
  assert_false(pond_last_verdict(&verdict) == POND_OK && verdict.requested_bytes == 3 * PAGE);
}

static void none_runs_while_there_is_room(void **state) {
  static cache_t a = {'a', 1};
  fill_pool(state, NULL);
  assert_ok(pond_pool_add_reclaimer(rig->pool, give_one, &a));
  rig_free(rig, rig->blocks[0], rig->b);
  assert_ok(request(PAGE));
  assert_string_equal(log_of_runs, "");
}

/* As when another thread's run of it has just emptied the cache. */
static uint64_t free_without_saying(pond_pool_t *pool, size_t size, void *arg) {
  give_one(pool, size, arg);
  return 0;
}

static void a_request_has_what_was_freed_while_they_ran(void **state) {
  static cache_t a;
  a = (cache_t){'a', 1};
  fill_pool(state, NULL);
  assert_ok(pond_pool_add_reclaimer(rig->pool, free_without_saying, &a));
  assert_ok(request(PAGE));
  assert_string_equal(log_of_runs, "a");
}

static uint64_t misbehave(pond_pool_t *pool, size_t size, void *arg) {
  strncat(log_of_runs, "m", 2);
  assert_int_equal(size, 12345);
  assert_fails(request(PAGE), POND_OUT_OF_MEMORY, "limit");
  assert_fails(pond_pool_remove_reclaimer(pool, misbehave, arg), POND_FAILED_PRECONDITION,
               "itself");
  return 0;
}

static void a_failure_is_the_requests_own_whatever_a_reclaimer_did(void **state) {
  fill_pool(state, NULL);
  assert_ok(pond_pool_add_reclaimer(rig->pool, misbehave, NULL));
  assert_fails(request(12345), POND_OUT_OF_MEMORY, "12.06 KiB");
  assert_string_equal(log_of_runs, "m");
  pond_verdict_t verdict = {.struct_size = sizeof verdict};
  assert_ok(pond_last_verdict(&verdict));
  assert_int_equal(verdict.requested_bytes, 12345);
  assert_int_equal(verdict.cause, POND_CAUSE_LIMIT);
}

static void one_that_is_removed_or_was_refused_never_runs(void **state) {
  static cache_t a = {'a', 0}, b = {'b', 0}, c = {'c', 0};
  fill_pool(state, NULL);
  assert_ok(pond_pool_add_reclaimer(rig->pool, give_one, &a));
  assert_ok(pond_pool_add_reclaimer(rig->pool, give_one, &b));
  assert_ok(pond_pool_add_reclaimer(rig->pool, give_one, &b)); /* which it has already */
  heap_fail(0, 1);
  assert_fails(pond_pool_add_reclaimer(rig->pool, give_one, &c), POND_OUT_OF_MEMORY, "");
  assert_fails(pond_pool_add_reclaimer(rig->pool, NULL, &c), POND_INVALID_ARGUMENT, "reclaimer");
  assert_ok(pond_pool_remove_reclaimer(rig->pool, give_one, &a));
  assert_fails(pond_pool_remove_reclaimer(rig->pool, give_one, &a), POND_NOT_FOUND, "no such");
  assert_fails(request(PAGE), POND_OUT_OF_MEMORY, "limit");
  assert_string_equal(log_of_runs, "b");
}

/* ---- With another thread inside one ---- */

static gate_t inside;
static atomic_bool has_entered, has_left, was_removed_early;

static uint64_t linger(pond_pool_t *pool, size_t size, void *arg) {
  (void)pool, (void)size, (void)arg;
  has_entered = true;
  gate_pass(&inside);
  has_left = true;
  return 0;
}

static void *ask_too_much(void *unused) {
  void *block;
  pond_pool_alloc(rig->pool, PAGE, NULL, &block);
  return unused;
}

static void *remove_lingering(void *unused) {
  was_removed_early = pond_pool_remove_reclaimer(rig->pool, linger, NULL) != POND_OK || !has_left;
  return unused;
}

static void remove_in_child(void) {
  child_check(pond_pool_remove_reclaimer(rig->pool, linger, NULL) == POND_OK);
}

static void removing_one_waits_for_it_but_not_in_a_child(void **state) {
  static cache_t a = {'a', 0};
  fill_pool(state, NULL);
  gate_init(&inside);
  assert_ok(pond_pool_add_reclaimer(rig->pool, linger, NULL));
  pthread_t asker, remover;
  pthread_create(&asker, NULL, ask_too_much, NULL);
  while (!has_entered) sched_yield();
  assert_child_succeeds(remove_in_child);
  pthread_create(&remover, NULL, remove_lingering, NULL);
  for (int i = 0; i < 1000; i++) { /* the pool goes on working meanwhile */
    assert_ok(pond_pool_add_reclaimer(rig->pool, give_one, &a));
    sched_yield();
    assert_ok(pond_pool_remove_reclaimer(rig->pool, give_one, &a));
  }
  gate_open(&inside);
  pthread_join(asker, NULL);
  pthread_join(remover, NULL);
  assert_false(was_removed_early);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_BOTH(they_run_in_order_until_the_request_fits),
      ON_BOTH(a_request_has_what_was_freed_while_they_ran),
      ON_BOTH(none_runs_while_there_is_room),
      ON_BOTH(a_failure_is_the_requests_own_whatever_a_reclaimer_did),
      ON_SIM(one_that_is_removed_or_was_refused_never_runs),
      ON_HOST(removing_one_waits_for_it_but_not_in_a_child),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
