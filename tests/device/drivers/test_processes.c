/* Fork, exit and a limit on addresses. Any call to the double from a child, or after its shutdown,
 * aborts. */
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "gpu.h"
#include "support/child.h"

static void *block;

static void use_inherited_gpu(void) {
  void *refused;
  pond_device_t *device;
  pond_stream_t *stream;
  child_check(pond_pool_alloc(pool, 1, a, &refused) == POND_FAILED_PRECONDITION);
  child_check(strstr(pond_last_error(), "forked"));
  child_check(pond_pool_free(pool, block, a) == POND_FAILED_PRECONDITION);
  child_check(pond_pool_trim(pool, 0) == POND_FAILED_PRECONDITION);
  child_check(pond_stream_synchronize(a) == POND_FAILED_PRECONDITION);
  child_check(pond_stream_create(gpu, &stream) == POND_FAILED_PRECONDITION);
  child_check(pond_device_open(platform, &device) == POND_FAILED_PRECONDITION);
  pond_stream_release(a);
  pond_stream_release(b);
  pond_pool_release(pool);
  pond_device_release(gpu);
}

TEST(a_forked_child_gets_errors_and_calls_no_driver) {
  block = alloc(MIB, a);
  assert_child_succeeds(use_inherited_gpu);
  assert_ok(pond_pool_free(pool, block, a));
}

static void clean_up_after_the_driver(void) {
  void *refused;
  pond_stream_t *transient;
  child_check(pond_pool_alloc(pool, CAPACITY / 2, a, &refused) == POND_FAILED_PRECONDITION);
  child_check(pond_stream_import(gpu, VENDOR_PER_THREAD, 0, &transient) ==
              POND_FAILED_PRECONDITION);
  child_check(pond_pool_free(pool, block, b) == POND_OK && pond_pool_trim(pool, 0) == POND_OK);
  pond_stream_release(a);
  pond_stream_release(b);
  pond_pool_release(pool);
  pond_device_release(gpu);
}

static void exit_with_work_queued(void) {
  atexit(clean_up_after_the_driver); /* first, so it runs last */
  open_gpu(NULL);
  block = alloc(MIB, a);
  child_check(pond_stream_fill(a, block, 1, MIB) == POND_OK);
  exit(0);
}

TEST(an_exit_handler_frees_and_releases_without_the_driver) {
  assert_child_succeeds(exit_with_work_queued);
}

TEST(reservations_are_modest_only_under_a_limit_on_addresses) {
#if defined(UNDER_TSAN) || defined(UNDER_ASAN)
  skip(); /* they need addresses of their own */
#endif
  if (strcmp(platform, "cuda") != 0) skip(); /* HIP's pools use plain regions */
  struct rlimit usual;
  assert_int_equal(getrlimit(RLIMIT_AS, &usual), 0);
  assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){4 * GIB, usual.rlim_max}), 0);
  void *small = alloc(KIB, a);
  assert_int_equal(setrlimit(RLIMIT_AS, &usual), 0);
  assert_int_equal(pool_stats(pool).reserved_bytes, 64 * MIB);
  block = alloc(4 * MIB, a);
  assert_int_equal(pool_stats(pool).reserved_bytes, 64 * MIB + 4 * CAPACITY);
  assert_ok(pond_pool_free(pool, small, a));
  assert_ok(pond_pool_free(pool, block, a));
}

int main(int argc, char **argv) {
  choose_platform(argc, argv);
  const struct CMUnitTest tests[] = {
      /* First, since its child needs a driver that has not started. */
      BEFORE_OPENING(an_exit_handler_frees_and_releases_without_the_driver),
      ON_GPU(a_forked_child_gets_errors_and_calls_no_driver),
      ON_GPU(reservations_are_modest_only_under_a_limit_on_addresses),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
