/* Calls that must get their turn, and their whole limit, while other threads keep a pool busy. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "support/child.h"
#include "support/gate.h"
#include "valid.h"

enum { THREADS = 8 };

static pond_device_t *host;
static pond_pool_t *pool;
static atomic_bool stop;
static atomic_int rounds;
static pthread_t threads[THREADS];

static void start_threads(void *(*function)(void *), size_t count) {
  stop = false;
  rounds = 0;
  for (size_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, function, NULL);
  while (rounds < 4 * (int)count) sched_yield();
}

static void stop_threads(size_t count) {
  stop = true;
  for (size_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

/* Zeroing is done outside the pool's lock. */
static void *make_zeros(void *arg) {
  const pond_alloc_options_t options = {.struct_size = sizeof options, .flags = POND_ALLOC_ZEROED};
  for (void *block; !stop; rounds++) {
    if (pond_pool_alloc_with(pool, 4 * MIB, NULL, &options, &block) == POND_OK)
      pond_pool_free(pool, block, NULL);
  }
  return arg;
}

static void count_range(const pond_range_info_t *info, void *count) { *(int *)count += !!info; }

TEST(busy_threads_starve_no_refusal_verdict_or_limit) {
  pool = new_pool(host, 256 * MIB);
  start_threads(make_zeros, THREADS);
  for (int i = 0; i < 5; i++) {
    void *block;
    int ranges = 0;
    assert_fails(pond_pool_alloc(pool, GIB, NULL, &block), POND_OUT_OF_MEMORY, "limit");
    assert_ok(pond_pool_explain(pool, &(pond_verdict_t){.struct_size = sizeof(pond_verdict_t)}));
    assert_ok(pond_pool_list(pool, count_range, &ranges));
    assert_ok(pond_pool_free(pool, new_block(pool, 128 * MIB, NULL), NULL));
    assert_ok(pond_pool_set_limit(pool, 64 * MIB));
    assert_at_most(pool_stats(pool).committed_bytes, 64 * MIB);
    assert_ok(pond_pool_set_limit(pool, 256 * MIB));
  }
  stop_threads(THREADS);
  pond_pool_release(pool);
}

static void *grow_and_trim(void *arg) {
  for (void *block; !stop; rounds++) {
    if (pond_pool_alloc(pool, 24 * MIB, NULL, &block) != POND_OK) continue;
    memset(block, 1, 24 * MIB);
    pond_pool_free(pool, block, NULL);
    pond_pool_trim(pool, 0);
  }
  return arg;
}

static void use_all_that_is_not_live(void) {
  pond_pool_stats_t stats = {.struct_size = sizeof stats};
  void *block;
  child_check(pond_pool_get_stats(pool, &stats) == POND_OK);
  child_check(pond_pool_alloc(pool, 64 * MIB - stats.live_bytes, NULL, &block) == POND_OK);
  child_check(pond_pool_free(pool, block, NULL) == POND_OK);
  child_check(pond_pool_set_limit(pool, stats.live_bytes + PAGE) == POND_OK);
}

TEST(a_child_has_its_whole_limit_though_pages_were_on_their_way_back) {
  pool = new_pool(host, 64 * MIB);
  start_threads(grow_and_trim, 1);
  for (int i = 0; i < 200; i++) assert_child_succeeds(use_all_that_is_not_live);
  stop_threads(1);
  pond_pool_release(pool);
}

static void *growing;
static int refusals;

static uint64_t free_nothing(pond_pool_t *its_pool, size_t size, void *arg) {
  (void)its_pool, (void)size, (void)arg;
  return 0;
}

static void misuse_the_pool(pond_device_t *device, void *address, size_t size, void *arg) {
  (void)device, (void)address, (void)size, (void)arg;
  if (!growing) return;
  assert_fails(pond_pool_free(pool, growing, NULL), POND_INVALID_ARGUMENT, "being resized");
  assert_fails(pond_pool_remove_reclaimer(pool, free_nothing, NULL), POND_FAILED_PRECONDITION,
               "visitor");
  refusals++;
}

TEST(a_busy_thread_can_neither_free_a_growing_block_nor_wait_for_a_reclaimer) {
  pond_pool_options_t options = {.struct_size = sizeof options};
  assert_ok(pond_source_create(host, POND_MEMORY_DEVICE, &options.source));
  assert_ok(pond_source_add_visitor(options.source, misuse_the_pool, NULL, NULL));
  assert_ok(pond_pool_create(host, &options, &pool));
  assert_ok(pond_pool_add_reclaimer(pool, free_nothing, NULL));
  void *grown;
  growing = new_block(pool, PAGE, NULL);
  assert_ok(pond_pool_realloc(pool, growing, 4 * PAGE, NULL, &grown));
  assert_ptr_equal(grown, growing);
  assert_int_equal(refusals, 3);
  growing = NULL;
  assert_valid(pool);
  assert_ok(pond_pool_free(pool, grown, NULL));
  pond_pool_release(pool);
  pond_source_release(options.source);
}

static gate_t in_visitor;
static atomic_bool has_entered;

static void pass_gate(pond_device_t *device, void *address, size_t size, void *arg) {
  (void)device, (void)address, (void)size, (void)arg;
  if (!atomic_exchange(&has_entered, true)) gate_pass(&in_visitor);
}

static void *allocate_once(void *arg) {
  void *block;
  if (pond_pool_alloc(pool, 24 * MIB, NULL, &block) == POND_OK) pond_pool_free(pool, block, NULL);
  return arg;
}

TEST(a_child_has_its_whole_limit_though_a_visitor_never_returned) {
  pond_pool_options_t options = {.struct_size = sizeof options, .limit_bytes = 64 * MIB};
  assert_ok(pond_source_create(host, POND_MEMORY_DEVICE, &options.source));
  assert_ok(pond_source_add_visitor(options.source, pass_gate, NULL, NULL));
  assert_ok(pond_pool_create(host, &options, &pool));
  gate_init(&in_visitor);
  pthread_create(&threads[0], NULL, allocate_once, NULL);
  while (!has_entered) sched_yield();
  assert_child_succeeds(use_all_that_is_not_live);
  gate_open(&in_visitor);
  pthread_join(threads[0], NULL);
  pond_pool_release(pool);
  pond_source_release(options.source);
}

static void *ask_for_a_part(void *out_block) {
  rounds++;
  pond_pool_alloc(pool, 8 * MIB, NULL, out_block);
  return NULL;
}

static void last_until_all_have_asked(void *arg) {
  (void)arg;
  while (rounds < THREADS) sched_yield();
  usleep(20000);
}

TEST(a_released_pools_memory_serves_every_thread_that_needs_it) {
  pond_device_t *sim = new_sim(64 * MIB);
  pond_pool_t *old = new_pool(sim, 0);
  pond_stream_t *stream = new_stream(sim);
  void *blocks[THREADS], *whole = new_block(old, 64 * MIB, stream);
  pool = new_pool(sim, 0);
  rounds = 0;
  assert_ok(pond_stream_launch(stream, last_until_all_have_asked, NULL));
  assert_ok(pond_pool_free(old, whole, stream));
  pond_pool_release(old);
  for (size_t i = 0; i < THREADS; i++)
    pthread_create(&threads[i], NULL, ask_for_a_part, &blocks[i]);
  stop_threads(THREADS);
  for (size_t i = 0; i < THREADS; i++) {
    assert_non_null(blocks[i]);
    assert_ok(pond_pool_free(pool, blocks[i], NULL));
  }
  pond_stream_release(stream);
  pond_pool_release(pool);
  pond_device_release(sim);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(busy_threads_starve_no_refusal_verdict_or_limit),
      cmocka_unit_test(a_busy_thread_can_neither_free_a_growing_block_nor_wait_for_a_reclaimer),
      cmocka_unit_test(a_child_has_its_whole_limit_though_pages_were_on_their_way_back),
      cmocka_unit_test(a_child_has_its_whole_limit_though_a_visitor_never_returned),
      cmocka_unit_test(a_released_pools_memory_serves_every_thread_that_needs_it),
  };
  if (pond_device_open("host", &host) != POND_OK) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  pond_device_release(host);
  return failures;
}
