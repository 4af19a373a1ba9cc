/* Host pools across a fork, and under a limit on addresses. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "support/child.h"
#include "support/gate.h"

static pond_device_t *host;
static pond_pool_t *pool;
static pond_stream_t *stream;
static atomic_bool stop;

static void *churn(void *arg) {
  for (size_t size = 64; !stop; size = size * 3 % (9 * MIB) + 1) {
    void *block;
    if (pond_pool_alloc(pool, size, arg, &block) == POND_OK) pond_pool_free(pool, block, arg);
    if (size % 7 == 0) pond_pool_trim(pool, 0);
  }
  return NULL;
}

static void use_pool(void) {
  void *block;
  child_check(pond_pool_alloc(pool, 5 * MIB, NULL, &block) == POND_OK);
  memset(block, 1, 5 * MIB);
  child_check(pond_pool_free(pool, block, NULL) == POND_OK && pond_pool_trim(pool, 0) == POND_OK);
}

static void a_pool_works_in_a_child_whatever_other_threads_were_doing(void **state) {
  (void)state;
  pool = new_pool(host, 0);
  stream = new_stream(host);
  pthread_t threads[2];
  for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, churn, i ? stream : NULL);
  for (int i = 0; i < 100; i++) assert_child_succeeds(use_pool);
  stop = true;
  for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
  pond_stream_release(stream);
  pond_pool_release(pool);
}

static void use_inherited_stream(void) {
  void *block;
  child_check(pond_pool_alloc(pool, 1, stream, &block) == POND_FAILED_PRECONDITION);
  child_check(pond_stream_synchronize(stream) == POND_FAILED_PRECONDITION);
  child_check(pond_pool_alloc(pool, 8 * MIB, NULL, &block) == POND_OK);
#ifndef UNDER_TSAN /* which lets no child of a threaded process start threads */
  child_check(pond_stream_create(host, &stream) == POND_OK);
  child_check(pond_stream_fill(stream, block, 3, 8 * MIB) == POND_OK);
  child_check(pond_stream_synchronize(stream) == POND_OK && is_filled(block, 8 * MIB, 3));
#endif
}

static void in_a_child_old_streams_fail_and_their_frees_count_as_finished(void **state) {
  (void)state;
  pool = new_pool(host, 8 * MIB);
  stream = new_stream(host);
  gate_t gate;
  void *block;
  gate_init(&gate);
  assert_ok(pond_pool_alloc(pool, 8 * MIB, stream, &block));
  assert_ok(pond_stream_launch(stream, gate_pass, &gate));
  assert_ok(pond_pool_free(pool, block, stream));
  assert_child_succeeds(use_inherited_stream);
  gate_open(&gate);
  assert_ok(pond_stream_synchronize(stream));
  pond_stream_release(stream);
  pond_pool_release(pool);
}

static void allocate_under_a_limit(void) {
  char pages[32] = "";
  FILE *file = fopen("/proc/self/statm", "r");
  child_check(file && fgets(pages, sizeof pages, file));
  rlim_t bytes = (rlim_t)strtoull(pages, NULL, 10) * (rlim_t)getpagesize() + 300 * MIB;
  child_check(setrlimit(RLIMIT_AS, &(struct rlimit){bytes, bytes}) == 0);
  void *block;
  child_check(pond_pool_create(host, NULL, &pool) == POND_OK);
  for (size_t size = 100 * MIB; size <= 250 * MIB; size += 75 * MIB) {
    child_check(pond_pool_alloc(pool, size, NULL, &block) == POND_OK);
    child_check(pond_pool_free(pool, block, NULL) == POND_OK);
  }
  child_check(pond_pool_alloc(pool, 400 * MIB, NULL, &block) == POND_OUT_OF_MEMORY);
  child_check(strstr(pond_last_error(), "addresses"));
}

static void a_limit_on_addresses_is_lived_within_and_named(void **state) {
  (void)state;
#if defined(UNDER_TSAN) || defined(UNDER_ASAN)
  skip(); /* they need addresses of their own */
#endif
  assert_child_succeeds(allocate_under_a_limit);
}

static size_t count_mappings(void) {
  FILE *file = fopen("/proc/self/maps", "r");
  size_t lines = 0;
  for (int c; file && (c = getc(file)) != EOF;) lines += c == '\n';
  child_check(file && fclose(file) == 0);
  return lines;
}

static size_t most_mappings(void) {
  char text[32] = "";
  FILE *file = fopen("/proc/sys/vm/max_map_count", "r");
  if (file && fgets(text, sizeof text, file)) fclose(file);
  return strtoull(text, NULL, 10);
}

/* Unchecked, 3,500 scattered pages and their holes would add 10,000 mappings. */
static void scatter_pages(void) {
  enum { PAGES = 7000 };
  size_t before = count_mappings();
  static void *blocks[PAGES];
  child_check(pond_pool_create(host, NULL, &pool) == POND_OK);
  for (size_t i = 0; i < PAGES; i++)
    child_check(pond_pool_alloc(pool, PAGE, NULL, &blocks[i]) == POND_OK);
  for (size_t i = 0; i < PAGES; i += 2)
    child_check(pond_pool_free(pool, blocks[i], NULL) == POND_OK);
  for (size_t i = 0; i < PAGES; i += 4)
    child_check(pond_pool_alloc(pool, 2 * PAGE, NULL, &blocks[i]) == POND_OK);
  child_check(count_mappings() < before + 2000);
  for (size_t i = 1; i < PAGES; i += 4)
    child_check(pond_pool_free(pool, blocks[i], NULL) == POND_OK);
  child_check(pond_pool_trim(pool, 0) == POND_OK && count_mappings() < before + 2000);
}

static void scatter_pages_among_many_mappings(void) {
  for (size_t i = most_mappings() / 2; i > 0; i--) {
    child_check(mmap(NULL, 1, i % 2 ? PROT_READ : PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
                MAP_FAILED);
  }
  scatter_pages();
}

TEST(moves_and_trims_stop_adding_mappings) {
  if (device_info(host).capacity_bytes < 15 * GIB || most_mappings() > 1 << 21) skip();
#if defined(UNDER_TSAN) || defined(UNDER_ASAN)
  skip();
#endif
  assert_child_succeeds(scatter_pages);
  assert_child_succeeds(scatter_pages_among_many_mappings);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_limit_on_addresses_is_lived_within_and_named),
      cmocka_unit_test(moves_and_trims_stop_adding_mappings),
      cmocka_unit_test(a_pool_works_in_a_child_whatever_other_threads_were_doing),
      cmocka_unit_test(in_a_child_old_streams_fail_and_their_frees_count_as_finished),
  };
  if (pond_device_open("host", &host) != POND_OK) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  pond_device_release(host);
  return failures;
}
