/* The host's addresses: how many a pool holds, and what fits under a limit on them. A test that
 * sets one runs in a child, and leaves itself little more room than glibc would need. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "pool/report/validate.h"
#include "support/child.h"
#include "support/rng.h"

#define ROOM GIB         /* what each limit leaves */
#define SPARE (64 * MIB) /* the part of that which a job leaves unused */

static pond_pool_t *pool;
static unsigned resource;

/* A field of the process's status, such as "VmSize:", in bytes. */
static size_t status_bytes(const char *field) {
  FILE *status = fopen("/proc/self/status", "re");
  size_t bytes = 0;
  for (char line[256]; status && fgets(line, sizeof line, status);) {
    if (strncmp(line, field, strlen(field)) == 0)
      bytes = strtoull(line + strlen(field), NULL, 10) * KIB;
  }
  child_check(status && fclose(status) == 0 && bytes);
  return bytes;
}

static size_t used(void) { return status_bytes(resource == RLIMIT_AS ? "VmSize:" : "VmData:"); }

static size_t used_at_first;

static void set_limit(void) {
  const struct rlimit limit = {used_at_first + ROOM, used_at_first + ROOM};
  child_check(setrlimit(resource, &limit) == 0);
}

static char *take(size_t size) {
  void *block;
  child_check(pond_pool_alloc(pool, size, NULL, &block) == POND_OK);
  return block;
}

static void give(void *block) { child_check(pond_pool_free(pool, block, NULL) == POND_OK); }

static bool others_can_map(size_t size) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void *mapping = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  return mapping != MAP_FAILED && munmap(mapping, size) == 0;
}

static void (*job)(void);

static void run_job(void) {
  used_at_first = used();
  pool = new_host_pool(0, 0);
  job();
  child_check(!pond_pool_validate(pool));
}

static void run_under_each_limit(void (*function)(void)) {
#if defined(UNDER_TSAN) || defined(UNDER_ASAN)
  skip(); /* they need addresses of their own */
#endif
  job = function;
  resource = RLIMIT_AS;
  assert_child_succeeds(run_job);
  resource = RLIMIT_DATA;
  assert_child_succeeds(run_job);
}

#define LIMITED_TEST(name)                         \
  static void name##_job(void);                    \
  TEST(name) { run_under_each_limit(name##_job); } \
  static void name##_job(void)

LIMITED_TEST(one_block_can_have_nearly_all_and_leaves_it_at_its_free) {
  set_limit();
  take(64);
  char *block = take(ROOM - SPARE);
  take(MIB);
  give(block);
  child_check(others_can_map(ROOM - SPARE));
}

LIMITED_TEST(so_can_many_of_any_size) {
  static char *blocks[ROOM / (100 * KIB)];
  const size_t sizes[] = {100 * KIB, 1100 * KIB, 2 * MIB + 64, 17 * MIB, 33 * MIB, 100 * MIB};
  set_limit();
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    size_t count = (ROOM - SPARE) / sizes[i];
    for (size_t j = 0; j < count; j++) blocks[j] = take(sizes[i]);
    child_check(others_can_map(SPARE / 4));
    for (size_t j = 0; j + 1 < count; j++) give(blocks[j]);
    child_check(others_can_map(ROOM - SPARE - sizes[i]));
    give(blocks[count - 1]);
  }
}

LIMITED_TEST(blocks_that_glibc_would_map_leave_no_addresses_between_their_neighbours) {
  char *blocks[600];
  const size_t size = 1500 * KIB;
  set_limit();
  for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = take(size);
  for (size_t i = 0; i < COUNT_OF(blocks); i += 2) give(blocks[i]);
  child_check(others_can_map(ROOM - SPARE - COUNT_OF(blocks) / 2 * size));
}

LIMITED_TEST(ever_larger_blocks_fit_in_turn_between_survivors) {
  set_limit();
  for (size_t size = 3 * MIB; size < ROOM - 2 * SPARE; size += size / 3) {
    char *block = take(size);
    take(MIB);
    give(block);
  }
  child_check(others_can_map(ROOM - 2 * SPARE));
}

LIMITED_TEST(a_block_grows_with_no_room_for_a_copy_and_gives_back_what_it_sheds) {
  set_limit();
  void *block = take(ROOM / 2);
  take(8 * MIB);
  child_check(pond_pool_realloc(pool, block, ROOM - SPARE, NULL, &block) == POND_OK);
  child_check(pond_pool_realloc(pool, block, SPARE, NULL, &block) == POND_OK);
  child_check(others_can_map(ROOM - 2 * SPARE));
}

LIMITED_TEST(a_later_limit_is_heeded_at_a_large_blocks_free) {
  char *block = take(ROOM / 2);
  take(4 * MIB);
  set_limit();
  child_check(others_can_map(ROOM / 2 - 2 * SPARE));
  give(block);
  child_check(others_can_map(ROOM - SPARE));
}

/* The kernel then refuses every new mapping, even one that replaces another. */
LIMITED_TEST(a_later_limit_that_idle_pages_exceed_is_heeded_at_a_request) {
  char *blocks[4];
  for (size_t i = 0; i < COUNT_OF(blocks); i++) {
    blocks[i] = take(ROOM / 2);
    take(4 * MIB);
  }
  for (size_t i = 0; i < COUNT_OF(blocks); i++) give(blocks[i]);
  set_limit();
  memset(take(ROOM - SPARE), 1, MIB);
}

LIMITED_TEST(a_loop_of_modest_blocks_keeps_its_pages) {
  set_limit();
  give(take(20 * MIB));
  child_check(pool_stats(pool).committed_bytes == 20 * MIB);
}

LIMITED_TEST(the_decay_thread_takes_little) {
  set_limit();
  take(64);
  size_t before = used();
  child_check(pond_pool_set_idle_time(pool, 60000) == POND_OK);
  wait_until_other_threads_have_started();
  child_check(used() > before && used() < before + 3 * MIB);
}

static void *take_large_blocks(void *seed) {
  rng_t rng = {(uintptr_t)seed};
  for (int i = 0; i < 300; i++) {
    size_t size = MIB + rng_below(&rng, ROOM / 4 - SPARE);
    char *block = take(size);
    block[size - 1] = (char)i;
    child_check(pond_host_owns(block) && block[size - 1] == (char)i);
    give(block);
  }
  return NULL;
}

LIMITED_TEST(threads_share_the_room) {
  pthread_t threads[4];
  set_limit();
  for (uintptr_t i = 0; i < COUNT_OF(threads); i++)
    child_check(pthread_create(&threads[i], NULL, take_large_blocks, (void *)(i + 1)) == 0);
  for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
}

/* ---- With no limit ---- */

TEST(addresses_are_in_proportion_to_use) {
  pool = new_host_pool(0, 0);
  char *small = new_block(pool, 64, NULL), *medium = new_block(pool, 4 * MIB, NULL);
  assert_at_most(pool_stats(pool).reserved_bytes, 16 * MIB);
  for (size_t size = 8 * MIB; size < GIB; size += size / 8) {
    assert_ok(pond_pool_free(pool, new_block(pool, size, NULL), NULL));
    assert_at_most(pool_stats(pool).reserved_bytes, 3 * size + 64 * MIB);
  }
  assert_ok(pond_pool_trim(pool, 0));
  assert_at_most(pool_stats(pool).reserved_bytes, 96 * MIB);
  assert_ok(pond_pool_free(pool, small, NULL));
  assert_ok(pond_pool_free(pool, medium, NULL));
  pond_pool_release(pool);
}

TEST(a_hole_goes_back_from_between_blocks_and_may_become_anothers) {
  pool = new_host_pool(0, 0);
  assert_ok(pond_pool_free(pool, new_block(pool, 512 * MIB, NULL), NULL));
  char *first = new_block(pool, PAGE, NULL), *hole = new_block(pool, 500 * MIB, NULL);
  char *last = new_block(pool, PAGE, NULL);
  assert_ptr_equal(last, first + 502 * MIB);
  first[PAGE - 1] = last[0] = 1;
  assert_ok(pond_pool_free(pool, hole, NULL));
  assert_ok(pond_pool_trim(pool, 0));
  assert_null(pond_pool_validate(pool));
  assert_false(pond_host_owns(hole) || pond_host_owns(last - 1));
  assert_true(pond_host_owns(hole - 1) && pond_host_owns(last));

  char *others = mmap(hole, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_ptr_equal(others, hole);
  others[0] = 2;
  assert_fails(pond_pool_free(pool, others, NULL), POND_INVALID_ARGUMENT, "no block of this pool");
  assert_ok(pond_pool_realloc(pool, first, 8 * PAGE, NULL, (void **)&first));
  assert_false(overlap(first, 8 * PAGE, others, PAGE));
  assert_true(first[PAGE - 1] == 1 && last[0] == 1);
  assert_ok(pond_pool_record_use(pool, last + MIB, NULL));
  assert_ok(pond_pool_free(pool, first, NULL));
  assert_ok(pond_pool_free(pool, last, NULL));
  pond_pool_release(pool);
  assert_int_equal(others[0], 2);
  munmap(others, PAGE);
}

static void *take_and_trim(void *seed) {
  rng_t rng = {(uintptr_t)seed};
  char *blocks[4] = {0};
  for (size_t i = 0; i < 400; i++) {
    char **block = &blocks[rng_below(&rng, COUNT_OF(blocks))];
    child_check(!*block || **block == (char)(uintptr_t)seed);
    give(*block);
    if (i % 3 == 0) child_check(pond_pool_trim(pool, 0) == POND_OK);
    *block = take(MIB + rng_below(&rng, i % 4 ? 4 * MIB : 200 * MIB));
    **block = (char)(uintptr_t)seed;
  }
  for (size_t i = 0; i < COUNT_OF(blocks); i++) give(blocks[i]);
  return NULL;
}

TEST(reservations_split_and_grow_beside_busy_threads) {
  pthread_t threads[3];
  pool = new_host_pool(0, POND_POOL_SMALL_PAGES);
  for (uintptr_t i = 0; i < COUNT_OF(threads); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, take_and_trim, (void *)(i + 1)), 0);
  for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
  assert_null(pond_pool_validate(pool));
  assert_ok(pond_pool_trim(pool, 0));
  assert_int_equal(pool_stats(pool).reserved_bytes, 0);
  pond_pool_release(pool);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(one_block_can_have_nearly_all_and_leaves_it_at_its_free),
      cmocka_unit_test(so_can_many_of_any_size),
      cmocka_unit_test(blocks_that_glibc_would_map_leave_no_addresses_between_their_neighbours),
      cmocka_unit_test(ever_larger_blocks_fit_in_turn_between_survivors),
      cmocka_unit_test(a_block_grows_with_no_room_for_a_copy_and_gives_back_what_it_sheds),
      cmocka_unit_test(a_later_limit_is_heeded_at_a_large_blocks_free),
      cmocka_unit_test(a_later_limit_that_idle_pages_exceed_is_heeded_at_a_request),
      cmocka_unit_test(a_loop_of_modest_blocks_keeps_its_pages),
      cmocka_unit_test(the_decay_thread_takes_little),
      cmocka_unit_test(threads_share_the_room),
      cmocka_unit_test(addresses_are_in_proportion_to_use),
      cmocka_unit_test(a_hole_goes_back_from_between_blocks_and_may_become_anothers),
      cmocka_unit_test(reservations_split_and_grow_beside_busy_threads),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
