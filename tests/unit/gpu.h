/* A GPU of the fake driver, with a pool and two streams. Closing it checks that no rule was broken
 * and nothing is left. */
#ifndef POND_TESTS_UNIT_GPU_H
#define POND_TESTS_UNIT_GPU_H

#include <string.h>

#include "fake_cuda.h"
#include "support/heap_spy.h"
#include "support/testing.h"

#define CAPACITY (FAKE_PAGES * PAGE)

static pond_device_t *gpu;
static pond_pool_t *pool;
static pond_stream_t *a, *b;

static inline int reset_driver(void **state) {
  (void)state;
  memset(&fake_cuda, 0, sizeof fake_cuda);
  gpu = NULL, pool = NULL, a = b = NULL;
  return 0;
}

static inline int open_gpu(void **state) {
  reset_driver(state);
  assert_ok(pond_device_open("cuda", &gpu));
  pool = new_pool(gpu, 0);
  a = new_stream(gpu);
  b = new_stream(gpu);
  return 0;
}

static inline int close_gpu(void **state) {
  (void)state;
  pond_stream_release(a);
  pond_stream_release(b);
  pond_pool_release(pool);
  pond_device_release(gpu);
  assert_heap_empties(); /* the polling thread may be the one that closes the device */
  fake_fail(NULL, 0);    /* whose lock makes all that it did visible */
  if (fake_cuda.breach) fail_msg("The driver needs %s.", fake_cuda.breach);
  assert_int_equal(fake_cuda.context_depth, 0);
  assert_int_equal(fake_cuda.context_references, 0);
  assert_int_equal(fake_cuda.pages, 0);
  assert_int_equal(fake_cuda.reservations, 0);
  assert_int_equal(fake_cuda.events, 0);
  assert_int_equal(fake_cuda.pinned_blocks, 0);
  assert_true(is_filled(fake_cuda.handles, sizeof fake_cuda.handles, 0));
  return 0;
}

static inline fake_stream_t *inside(pond_stream_t *stream) {
  return &fake_cuda.streams[fake_stream_id(pond_stream_native(stream))];
}

#define ON_GPU(test) cmocka_unit_test_setup_teardown(test, open_gpu, close_gpu)

#endif
