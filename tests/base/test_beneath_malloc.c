/* A pool can serve malloc() only if it does not call it: never to allocate and free, and never with
 * its lock or an inner one held. This program replaces malloc() to see. */
#include <locale.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "base/lock.h"
#include "support/child.h"

static _Thread_local size_t calls;
static atomic_size_t calls_under_lock;

static void count_call(void) {
  calls++;
  if (pond_holds_any_from(POND_RANK_POOL)) calls_under_lock++;
}

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define REPLACE(name, libc_name, parameters, arguments)                              \
  void *real_##name parameters __asm__("__libc_" #libc_name);                        \
  __attribute__((visibility("default"))) void *spy_##name parameters __asm__(#name); \
  void *spy_##name parameters {                                                      \
    count_call();                                                                    \
    return real_##name arguments;                                                    \
  }
REPLACE(malloc, malloc, (size_t size), (size))
REPLACE(calloc, calloc, (size_t count, size_t size), (count, size))
REPLACE(realloc, realloc, (void *old, size_t size), (old, size))
REPLACE(aligned_alloc, memalign, (size_t alignment, size_t size), (alignment, size))
/* NOLINTEND(bugprone-macro-parentheses) */

static pond_pool_t *pool;

static void use_blocks(pond_stream_t *stream) {
  void *blocks[300];
  for (size_t i = 0; i < COUNT_OF(blocks); i++) {
    child_check(pond_pool_alloc(pool, (size_t)16 << i % 20, stream, &blocks[i]) == POND_OK);
  }
  child_check(pond_pool_realloc(pool, blocks[0], 5 * MIB, stream, &blocks[0]) == POND_OK);
  for (size_t i = 0; i < COUNT_OF(blocks); i++) {
    child_check(pond_pool_free(pool, blocks[i], stream) == POND_OK);
  }
}

static void run_out_of_memory(void) {
  void *block;
  child_check(pond_pool_alloc(pool, 3 * GIB, NULL, &block) == POND_OUT_OF_MEMORY);
  pond_verdict_t verdict = {.struct_size = sizeof verdict};
  child_check(pond_last_verdict(&verdict) == POND_OK);
  char text[4096];
  child_check(pond_verdict_print(&verdict, text, sizeof text) > 0);
}

static void *live_a_whole_life(void *unused) {
  size_t before = calls;
  pool = new_host_pool(2 * GIB, 0);
  pond_tag_t tag;
  child_check(pond_tag_create(0, "tag", &tag) == POND_OK);
  pond_tag_swap(tag);
  use_blocks(NULL);
  run_out_of_memory();
  child_check(pond_pool_free(pool, &tag, NULL) == POND_INVALID_ARGUMENT);
  child_check(pond_pool_trim(pool, 0) == POND_OK);
  pond_pool_release(pool);
  child_check(calls == before);
  return unused;
}

static void live_on_a_new_thread(void) { run_on_new_thread(live_a_whole_life, NULL); }

TEST(a_host_pool_never_calls_malloc) { assert_child_succeeds(live_on_a_new_thread); }

static void be_refused_by_the_kernel(void) {
  pool = new_host_pool(0, 0);
  child_check(setrlimit(RLIMIT_AS, &(struct rlimit){GIB, GIB}) == 0);
  size_t before = calls;
  run_out_of_memory();
  child_check(calls == before);
}

TEST(nor_when_the_kernel_refuses) { assert_child_succeeds(be_refused_by_the_kernel); }

static void *contend(void *stream) {
  for (int i = 0; i < 20000; i++) {
    child_check(pond_pool_free(pool, new_block(pool, 64, NULL), NULL) == POND_OK);
  }
  use_blocks(stream);
  return NULL;
}

static void use_everything(void) {
  pond_device_t *host;
  child_check(pond_device_open("host", &host) == POND_OK);
  child_check(pond_record_start("/dev/null", NULL) == POND_OK);
  pool = new_pool(host, 2 * GIB);
  child_check(pond_pool_set_idle_time(pool, 1) == POND_OK);
  use_blocks(new_stream(host));
  run_out_of_memory();
  child_check(pond_record_stop() == POND_OK);
  pthread_t threads[3];
  for (size_t i = 0; i < COUNT_OF(threads); i++) {
    child_check(pthread_create(&threads[i], NULL, contend, new_stream(host)) == 0);
  }
  for (size_t i = 0; i < COUNT_OF(threads); i++) pthread_join(threads[i], NULL);
  child_check(calls > 0); /* starting a thread does, which shows that calls are seen */
  child_check(calls_under_lock == 0);
}

TEST(streams_threads_and_recordings_never_call_it_under_a_lock) {
  assert_child_succeeds(use_everything);
}

int main(void) {
  setlocale(LC_ALL, "C.UTF-8"); /* in which libc allocates to translate its messages */
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_host_pool_never_calls_malloc),
      cmocka_unit_test(nor_when_the_kernel_refuses),
      cmocka_unit_test(streams_threads_and_recordings_never_call_it_under_a_lock),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
