/* The allocator behind the library's heap, alone. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/heap.h"
#include "base/slab.h"
#include "support/child.h"
#include "support/rng.h"
#include "vm_spy.h"

/* Its spare slabs, and one for each block that a thread's cache may have of a class. */
#define MOST_IDLE_BYTES ((8 + 16) * 256 * KIB)

/* A block that holds its own size, and a pattern after that; NULL if it did not come zeroed. */
static size_t *new_marked(size_t size) {
  size_t *block = pond_slab_alloc(sizeof *block + size);
  if (!block || !is_filled(block, sizeof *block + size, 0)) return NULL;
  *block = size;
  memset(block + 1, (int)(size | 1), size);
  return block;
}

/* Returns whether it was intact. */
static bool free_marked(size_t *block) {
  bool is_intact = is_filled(block + 1, *block, (uint8_t)(*block | 1));
  pond_slab_free(block);
  return is_intact;
}

TEST(blocks_of_all_sizes_are_zeroed_aligned_and_apart) {
  /* Classes end 8 bytes short of a multiple of 16, so the marked sizes 16n and 16n + 1 straddle. */
  for (size_t step = 0; step <= 80 * KIB; step += step < 2 * KIB ? 16 : 512) {
    size_t *blocks[12], edge = step < 16 ? 0 : step - 16;
    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
      blocks[i] = new_marked(edge + i % 2);
      assert_non_null(blocks[i]);
      assert_int_equal((uintptr_t)blocks[i] % 16, 0);
    }
    for (size_t i = 0; i < COUNT_OF(blocks); i++) assert_true(free_marked(blocks[i]));
  }
}

TEST(tables_are_zeroed_and_aligned_to_a_cache_line) {
  for (size_t size = 8; size <= 4 * MIB; size *= 2) {
    for (int use = 0; use < 2; use++) {
      void *table = pond_heap_alloc_table(size);
      assert_non_null(table);
      assert_int_equal((uintptr_t)table % 64, 0);
      assert_true(is_filled(table, size, 0));
      pond_heap_free_table(memset(table, 1, size), size);
    }
  }
}

TEST(a_large_block_is_untouched_until_used_and_goes_back_when_freed) {
  size_t before = mapped_bytes, page = pond_vm_page_size();
  char *block = pond_slab_alloc(GIB);
  assert_non_null(block);
  assert_at_most(mapped_bytes - before, GIB + page);
  unsigned char is_resident;
  char *late_page = block + GIB * 3 / 4 - (uintptr_t)block % page;
  assert_int_equal(mincore(late_page, page, &is_resident), 0);
  assert_int_equal(is_resident & 1, 0);
  pond_slab_free(block);
  assert_int_equal(mapped_bytes, before);
}

TEST(small_blocks_are_dense_and_their_memory_goes_back) {
  enum { COUNT = 100000, SIZE = 248 };
  static void *blocks[COUNT];
  size_t before = mapped_bytes;
  for (size_t i = 0; i < COUNT; i++) assert_non_null(blocks[i] = pond_slab_alloc(SIZE));
  assert_in_range(mapped_bytes - before, COUNT * SIZE - MOST_IDLE_BYTES, COUNT * SIZE / 20 * 21);
  for (size_t i = 0; i < COUNT; i++) pond_slab_free(blocks[i * 7919 % COUNT]);
  assert_at_most(mapped_bytes, before + MOST_IDLE_BYTES);
}

TEST(a_repeated_step_maps_nothing) {
  void *blocks[2000];
  size_t calls = 0;
  for (int step = 0; step < 5; step++) {
    if (step == 2) calls = map_calls;
    for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = pond_slab_alloc(i % 2 ? 100 : 500);
    for (size_t i = 0; i < COUNT_OF(blocks); i++) pond_slab_free(blocks[i]);
  }
  assert_int_equal(map_calls, calls);
}

TEST(it_fails_cleanly_and_recovers) {
  assert_null(pond_slab_alloc(SIZE_MAX));
  maps_fail = true;
  assert_null(pond_slab_alloc(MIB));
  void **last = NULL;
  for (void **block; (block = pond_slab_alloc(40)); last = block) *block = last;
  maps_fail = false;
  void *more = pond_slab_alloc(40);
  assert_non_null(more);
  pond_slab_free(more);
  for (void **earlier; last; last = earlier) {
    earlier = *last;
    pond_slab_free(last);
  }
}

/* ---- Threads, which free one another's blocks ---- */

enum { THREADS = 4 };
static _Atomic(size_t *) shared[512];
static atomic_bool stops, was_damaged;

static void exchange_blocks(uint64_t seed, int count) {
  rng_t rng = {seed};
  for (int i = 0; i < count; i++) {
    size_t *block = new_marked(rng_below(&rng, rng_percent(&rng, 1) ? 100 * KIB : 1200));
    size_t *old = atomic_exchange(&shared[rng_below(&rng, COUNT_OF(shared))], block);
    if (!block || (old && !free_marked(old))) was_damaged = true;
  }
}

static void *churn(void *seed) {
  uint64_t round = 0;
  do {
    exchange_blocks((uintptr_t)seed + THREADS * round++, 2000);
  } while (!stops);
  return NULL;
}

static void exchange_in_child(void) {
  exchange_blocks(0, 500);
  child_check(!was_damaged);
}

TEST(threads_share_it_while_the_process_forks) {
  pthread_t threads[THREADS];
  for (uintptr_t i = 0; i < THREADS; i++) {
    assert_int_equal(pthread_create(&threads[i], NULL, churn, (void *)i), 0);
  }
  bool children_succeed = true;
  for (int i = 0; i < 30 && children_succeed; i++)
    children_succeed = child_succeeds(exchange_in_child);
  stops = true;
  for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  for (size_t i = 0; i < COUNT_OF(shared); i++) assert_true(!shared[i] || free_marked(shared[i]));
  assert_true(children_succeed);
  assert_false(was_damaged);
}

static void *fill_cache(void *unused) {
  void *blocks[16];
  for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = pond_slab_alloc(1000);
  for (size_t i = 0; i < COUNT_OF(blocks); i++) pond_slab_free(blocks[i]);
  return unused;
}

TEST(the_caches_of_threads_that_have_ended_are_used_again) {
  for (int i = 0; i < 200; i++) run_on_new_thread(fill_cache, NULL);
  size_t before = mapped_bytes;
  for (int i = 0; i < 500; i++) run_on_new_thread(fill_cache, NULL); /* 8 MB, were they lost */
  assert_at_most(mapped_bytes, before + MIB);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(blocks_of_all_sizes_are_zeroed_aligned_and_apart),
      cmocka_unit_test(tables_are_zeroed_and_aligned_to_a_cache_line),
      cmocka_unit_test(a_large_block_is_untouched_until_used_and_goes_back_when_freed),
      cmocka_unit_test(small_blocks_are_dense_and_their_memory_goes_back),
      cmocka_unit_test(a_repeated_step_maps_nothing),
      cmocka_unit_test(it_fails_cleanly_and_recovers),
      cmocka_unit_test(threads_share_it_while_the_process_forks),
      cmocka_unit_test(the_caches_of_threads_that_have_ended_are_used_again),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
