/* Faults that the random tests have found, each in its smallest form. */
#include <millpond/millpond.h>

#include "base/bytes.h"
#include "testing.h"

#define ASSERT_OK(call) assert_int_equal(call, POND_OK)
#define BLOCK (2 * POND_MIB)

static void do_nothing(void *arg) { (void)arg; }

/* A block's use by a long-lived stream ends with the release of the object. It must not swallow the
 * later work of the same native stream, which the block is freed behind on other terms. */
static void work_after_a_second_import_is_waited_for(void **state) {
  (void)state;
  pond_device_t *device;
  pond_pool_t *pool;
  ASSERT_OK(pond_sim_create(NULL, &device));
  pond_pool_options_t options = {.struct_size = sizeof options, .limit_bytes = BLOCK};
  ASSERT_OK(pond_pool_create(device, &options, &pool));

  void *native, *block;
  pond_stream_t *stream;
  ASSERT_OK(pond_sim_stream_create(device, &native));
  ASSERT_OK(pond_stream_import(device, native, POND_STREAM_LONG_LIVED, &stream));
  ASSERT_OK(pond_pool_alloc(pool, BLOCK, stream, &block));
  pond_stream_release(stream);

  ASSERT_OK(pond_stream_import(device, native, 0, &stream));
  ASSERT_OK(pond_stream_launch(stream, do_nothing, NULL));
  ASSERT_OK(pond_pool_free(pool, block, stream));

  pond_alloc_options_t at_once = {.struct_size = sizeof at_once, .flags = POND_ALLOC_NEVER_WAIT};
  assert_int_equal(pond_pool_alloc_with(pool, BLOCK, NULL, &at_once, &block), POND_OUT_OF_MEMORY);
  ASSERT_OK(pond_sim_advance(device, native, 1));
  ASSERT_OK(pond_pool_alloc_with(pool, BLOCK, NULL, &at_once, &block));

  ASSERT_OK(pond_pool_free(pool, block, NULL));
  pond_stream_release(stream);
  pond_pool_release(pool);
  pond_device_release(device);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(work_after_a_second_import_is_waited_for)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
