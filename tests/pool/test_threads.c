/* Per-thread caches. They start when threads contend, which these tests bring about on purpose. */
#include <pthread.h>
#include <sched.h>
#include <string.h>

#include "pool/core/pool.h"
#include "support/child.h"
#include "support/heap_spy.h"
#include "support/rng.h"
#include "valid.h"

static pond_pool_t *pool;

static void *contend(void *arg) {
  pond_pool_lock_contended(pool);
  pond_unlock(&pool->lock.mutex);
  return arg;
}

static void turn_caches_on(void) {
  for (int i = 0; i < 8; i++) run_on_new_thread(contend, NULL);
  assert_true(pond_caches_are_on(&pool->caches));
}

static void open_pool(uint64_t limit) {
  pool = new_host_pool(limit, 0);
  assert_ok(pond_pool_free(pool, new_block(pool, 1, NULL), NULL));
  turn_caches_on();
}

static void close_pool(void) {
  assert_true(pool_stats(pool).live_bytes == 0 && pool_stats(pool).live_blocks == 0);
  assert_valid(pool);
  assert_ok(pond_pool_trim(pool, 0));
  assert_int_equal(pool_stats(pool).committed_bytes, 0);
  pond_pool_release(pool);
}

static void *free_block(void *block) {
  return pond_pool_free(pool, block, NULL) == POND_OK ? NULL : block;
}

TEST(misuse_is_caught_and_figures_are_exact) {
  open_pool(0);
  char *block = new_block(pool, 1000, NULL);
  assert_true(pool->partition.usage.live_bytes > 1000); /* the cache has more */
  pond_pool_stats_t stats = pool_stats(pool);
  assert_true(stats.live_bytes == 1000 && stats.live_blocks == 1 && stats.allocations == 2);
  assert_fails(pond_pool_free(pool, block + 1, NULL), POND_INVALID_ARGUMENT, "after the start");
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_fails(pond_pool_free(pool, block, NULL), POND_INVALID_ARGUMENT, "freed already");
  assert_fails(pond_pool_record_use(pool, block, NULL), POND_INVALID_ARGUMENT, "freed already");

  block = new_block(pool, 1000, NULL);
  run_on_new_thread(free_block, block);
  assert_fails(pond_pool_free(pool, block, NULL), POND_INVALID_ARGUMENT, "freed already");
  close_pool();
}

TEST(a_cached_block_never_passes_to_another_stream_unordered) {
  pond_device_t *sim = new_sim(0);
  pond_stream_t *a = new_stream(sim), *b = new_stream(sim);
  pool = new_pool(sim, 0);
  void *first = new_block(pool, 256, a), *second = new_block(pool, 256, b), *blocks[64];
  turn_caches_on();
  char *used = new_block(pool, 256, a), *crossed = new_block(pool, 256, a);
  int count = 0;
  assert_ok(pond_stream_launch(a, count_up, &count));
  assert_ok(pond_stream_launch(b, count_up, &count));
  assert_ok(pond_pool_record_use(pool, used, b));
  assert_ok(pond_pool_free(pool, used, a));
  assert_ok(pond_pool_free(pool, crossed, b));
  for (size_t i = 0; i < COUNT_OF(blocks); i++) {
    blocks[i] = new_block(pool, 256, i % 2 ? a : b);
    assert_true(blocks[i] != used && blocks[i] != crossed);
  }
  for (size_t i = 0; i < COUNT_OF(blocks); i++)
    assert_ok(pond_pool_free(pool, blocks[i], i % 2 ? a : b));
  assert_ok(pond_pool_free(pool, first, a));
  assert_ok(pond_pool_free(pool, second, b));
  assert_ok(pond_stream_synchronize(a));
  assert_ok(pond_stream_synchronize(b));
  pond_stream_release(a);
  pond_stream_release(b);
  close_pool();
  pond_device_release(sim);
}

TEST(blocks_cached_for_a_stream_that_has_ended_are_given_back) {
  pond_device_t *sim = new_sim(0);
  pond_stream_t *stream = new_stream(sim);
  pool = new_pool(sim, 0);
  assert_ok(pond_pool_free(pool, new_block(pool, 1, stream), stream));
  turn_caches_on();
  assert_ok(pond_pool_free(pool, new_block(pool, 1, stream), stream));
  assert_ok(pond_stream_synchronize(stream));
  pond_stream_release(stream);
  pond_pool_free(pool, new_block(pool, 4 * MIB, NULL), NULL); /* which has the pool see the end */
  close_pool();
  pond_device_release(sim);
}

static void *fill_own_cache(void *barrier) {
  void *block;
  pond_pool_alloc(pool, 100, NULL, &block);
  pond_pool_free(pool, block, NULL);
  for (int i = 0; barrier && i < 2; i++) pthread_barrier_wait(barrier);
  return NULL;
}

TEST(cached_memory_comes_back_before_a_failure_and_when_its_thread_ends) {
  open_pool(PAGE);
  run_on_new_thread(fill_own_cache, NULL);
  assert_int_equal(pool->partition.usage.live_bytes, 0);

  pthread_t sleeper;
  pthread_barrier_t barrier;
  pthread_barrier_init(&barrier, NULL, 2);
  pthread_create(&sleeper, NULL, fill_own_cache, &barrier);
  pthread_barrier_wait(&barrier);
  assert_true(pool->partition.usage.live_bytes > 0);
  assert_ok(pond_pool_free(pool, new_block(pool, PAGE, NULL), NULL));
  close_pool(); /* before the thread ends */
  pthread_barrier_wait(&barrier);
  pthread_join(sleeper, NULL);
}

enum { SHARED = 256 };
static _Atomic(uint64_t *) shared[SHARED];
static atomic_int faults;

/* Each block holds its own size at both ends, and is freed by whichever thread next takes its slot.
 */
static void *exchange_blocks(void *seed) {
  rng_t rng = {(uintptr_t)seed};
  for (int step = 0; step < 40000; step++) {
    uint64_t words = rng_between(&rng, 1, rng_percent(&rng, 90) ? 64 : 10000), *block;
    if (pond_pool_alloc(pool, 8 * words, NULL, (void **)&block) != POND_OK) return seed;
    block[0] = block[words - 1] = words;
    block = atomic_exchange(&shared[rng_below(&rng, SHARED)], block);
    faults += block && block[block[0] - 1] != block[0];
    faults += pond_pool_free(pool, block, NULL) != POND_OK;
    if (step % 5000 == 0) pond_pool_trim(pool, 0);
    if (step % 100 == 0) contend(NULL);
  }
  return NULL;
}

static void use_pool_in_child(void) { child_check(!exchange_blocks(NULL) && !faults); }

TEST(threads_that_free_each_others_blocks_share_no_byte) {
  open_pool(0);
  pthread_t threads[6];
  for (size_t i = 0; i < COUNT_OF(threads); i++)
    pthread_create(&threads[i], NULL, exchange_blocks, (void *)(i + 1));
  assert_child_succeeds(use_pool_in_child);
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    void *failed;
    pthread_join(threads[i], &failed);
    assert_null(failed);
  }
  for (size_t i = 0; i < SHARED; i++) assert_ok(pond_pool_free(pool, shared[i], NULL));
  assert_int_equal(faults, 0);
  assert_int_equal(pool_stats(pool).allocations, 1 + 40000 * COUNT_OF(threads));
  close_pool();
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(misuse_is_caught_and_figures_are_exact),
      cmocka_unit_test(a_cached_block_never_passes_to_another_stream_unordered),
      cmocka_unit_test(blocks_cached_for_a_stream_that_has_ended_are_given_back),
      cmocka_unit_test(cached_memory_comes_back_before_a_failure_and_when_its_thread_ends),
      cmocka_unit_test(threads_that_free_each_others_blocks_share_no_byte),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
