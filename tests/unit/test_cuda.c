/* The cuda back end, over a fake driver. Each test ends with no rule broken and nothing left. */
#include <string.h>

#include "gpu.h"

static void *alloc(size_t size, pond_stream_t *stream) {
  void *block;
  assert_ok(pond_pool_alloc(pool, size, stream, &block));
  assert_true(fake_is_accessible((uintptr_t)block, size));
  assert_int_equal(fake_cuda.context_depth, 0);
  return block;
}

static void free_with_work_pending(void *block, pond_stream_t *stream) {
  assert_ok(pond_stream_fill(stream, block, 0, 1));
  assert_ok(pond_pool_free(pool, block, stream));
}

/* ---- Opening ---- */

static void the_gpu_describes_itself(void **state) {
  (void)state;
  pond_device_info_t info = device_info(gpu);
  assert_string_equal(info.name, "cuda:0");
  assert_string_equal(info.description, "Fake");
  assert_int_equal(info.capacity_bytes, CAPACITY);
  assert_int_equal(info.alignment, 256);
  assert_int_equal(info.flags, 0);
  assert_int_equal(fake_cuda.context_references, 1);
}

static void a_failed_open_says_why(void **state) {
  (void)state;
  assert_fails(pond_device_open("cuda:1", &gpu), POND_NOT_FOUND, "sees 1 GPU.");
  fake_fail("cuInit", 34);
  assert_fails(pond_device_open("cuda", &gpu), POND_UNAVAILABLE, "fake failure (error 34)");
  fake_fail("cuDevicePrimaryCtxRetain", 2);
  assert_fails(pond_device_open("cuda", &gpu), POND_OUT_OF_MEMORY, "cuDevicePrimaryCtxRetain");
  fake_fail("cuMemGetAllocationGranularity", 999);
  assert_fails(pond_device_open("cuda", &gpu), POND_DEVICE_ERROR, "Granularity failed on cuda:0");
  fake_fail(NULL, 0);
  fake_cuda.no_virtual_memory = true;
  assert_fails(pond_device_open("cuda", &gpu), POND_UNAVAILABLE, "virtual memory");
}

/* ---- Memory ---- */

static void all_of_the_gpu_can_be_allocated_and_given_back(void **state) {
  (void)state;
  void *block = alloc(CAPACITY, NULL), *more;
  assert_fails(pond_pool_alloc(pool, 1, NULL, &more), POND_OUT_OF_MEMORY, "cuda:0");
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_ok(pond_pool_trim(pool, 0));
  assert_int_equal(fake_cuda.pages, 0);
}

static void reuse_calls_no_driver(void **state) {
  (void)state;
  assert_ok(pond_pool_free(pool, alloc(3 * MIB, a), a));
  int calls = fake_cuda.calls;
  for (int i = 0; i < 100; i++) assert_ok(pond_pool_free(pool, alloc(3 * MIB, a), a));
  assert_int_equal(fake_cuda.calls, calls);
}

static void a_moved_page_keeps_its_old_address_until_its_work_ends(void **state) {
  (void)state;
  void *pages[FAKE_PAGES];
  for (size_t i = 0; i < FAKE_PAGES; i++) pages[i] = alloc(PAGE, a);
  for (size_t i = 0; i < FAKE_PAGES; i += 2) free_with_work_pending(pages[i], a);
  void *block = alloc(CAPACITY / 2, a);
  assert_ok(pond_pool_trim(pool, 0));
  assert_int_equal(inside(a)->finished, 0);
  for (size_t i = 0; i < FAKE_PAGES; i++) assert_true(fake_is_accessible((uintptr_t)pages[i], 1));

  assert_ok(pond_stream_synchronize(a));
  assert_ok(pond_pool_trim(pool, 0));
  assert_true(fake_is_accessible((uintptr_t)block, CAPACITY / 2));
  for (size_t i = 0; i < FAKE_PAGES; i++) {
    bool is_live = i % 2 || overlap(pages[i], PAGE, block, CAPACITY / 2);
    assert_int_equal(fake_is_accessible((uintptr_t)pages[i], PAGE), is_live);
    if (i % 2) assert_ok(pond_pool_free(pool, pages[i], a));
  }
  assert_ok(pond_pool_free(pool, block, a));
}

static void a_driver_error_is_named_and_leaves_the_pool_usable(void **state) {
  (void)state;
  static const char *const calls[] = {
      "cuCtxPushCurrent_v2", "cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess",
  };
  for (size_t i = 0; i < COUNT_OF(calls); i++) {
    void *block;
    fake_fail(calls[i], 719);
    assert_fails(pond_pool_alloc(pool, 3 * PAGE, a, &block), POND_DEVICE_ERROR, "(error 719)");
    assert_memory_equal(pond_last_error(), calls[i], strcspn(calls[i], "_"));
  }
  fake_fail(NULL, 0);
  assert_ok(pond_pool_free(pool, alloc(CAPACITY, a), a));
  fake_fail("cuMemUnmap", 719);
  assert_fails(pond_pool_trim(pool, 0), POND_DEVICE_ERROR, "cuMemUnmap");
  fake_fail(NULL, 0);
  assert_ok(pond_pool_free(pool, alloc(CAPACITY, b), b));
}

static void closing_waits_for_the_work_on_a_released_pool(void **state) {
  (void)state;
  fake_stream_t *stream = inside(a);
  free_with_work_pending(alloc(PAGE, a), a);
  pond_pool_release(pool);
  pond_stream_release(a);
  pond_stream_release(b);
  assert_int_equal(stream->finished, 0);
  assert_int_equal(fake_cuda.pages, 1);

  pond_device_release(gpu);
  gpu = NULL, pool = NULL, a = b = NULL;
  assert_int_equal(stream->finished, 1);
}

/* ---- Streams ---- */

static void assert_last_work(uint64_t to, uint64_t from, uint64_t size) {
  assert_int_equal(fake_cuda.last_to, to);
  assert_int_equal(fake_cuda.last_from, from);
  assert_int_equal(fake_cuda.last_size, size);
}

static void work_reaches_the_driver_as_given(void **state) {
  (void)state;
  char *block = alloc(512, a), host[100] = {0};
  assert_ok(pond_stream_fill(a, block, 0xAB, 512));
  assert_last_work((uintptr_t)block, 0xAB, 512);
  assert_ok(pond_stream_copy(a, block, host, sizeof host));
  assert_last_work((uintptr_t)block, (uintptr_t)host, sizeof host);
  assert_ok(pond_stream_launch(a, count_up, host));
  assert_last_work((uintptr_t)count_up, (uintptr_t)host, 0);
  assert_int_equal(inside(a)->queued, 3);

  assert_ok(pond_stream_wait_stream(b, a));
  assert_int_equal(inside(b)->waited_for, fake_stream_id(pond_stream_native(a)));
  assert_ok(pond_pool_free(pool, block, a));
}

static void a_full_gpu_makes_one_stream_wait_for_another(void **state) {
  (void)state;
  free_with_work_pending(alloc(CAPACITY, a), a);
  void *block = alloc(CAPACITY, b);
  assert_int_equal(inside(b)->waited_for, fake_stream_id(pond_stream_native(a)));
  assert_int_equal(inside(a)->finished, 0);
  assert_ok(pond_pool_free(pool, block, b));
}

static void null_and_1_are_the_default_stream_and_2_is_not(void **state) {
  (void)state;
  pond_stream_t *null = import_stream(gpu, NULL, 0), *legacy = import_stream(gpu, (void *)1, 0);
  pond_stream_t *per_thread = import_stream(gpu, (void *)2, POND_STREAM_LONG_LIVED);
  assert_null(pond_stream_native(legacy));
  assert_ptr_equal(pond_stream_native(per_thread), (void *)2);

  free_with_work_pending(alloc(CAPACITY, null), legacy);
  int calls = fake_cuda.calls;
  assert_ok(pond_pool_free(pool, alloc(CAPACITY, NULL), null));
  assert_int_equal(fake_cuda.calls, calls);

  void *block = alloc(CAPACITY, per_thread);
  assert_int_equal(inside(per_thread)->waited_for, 1);
  /* Whatever the flag says, a free there must leave its event at once. */
  fake_fail("cuEventRecord", 719);
  assert_fails(pond_pool_free(pool, block, per_thread), POND_DEVICE_ERROR, "cuEventRecord");
  fake_fail(NULL, 0);
  assert_ok(pond_pool_free(pool, block, per_thread));
  pond_stream_release(null);
  pond_stream_release(legacy);
  pond_stream_release(per_thread);
}

static void a_reused_handle_waits_for_the_stream_that_had_it(void **state) {
  (void)state;
  void *handle = fake_stream_create();
  uint64_t first_id = fake_stream_id(handle);
  pond_stream_t *stream = import_stream(gpu, handle, 0);
  free_with_work_pending(alloc(CAPACITY, stream), stream);
  fake_stream_destroy(handle);
  assert_ok(pond_pool_trim(pool, 0)); /* must ask the event, and not the dead stream */

  assert_ptr_equal(fake_stream_create(), handle);
  assert_ok(pond_pool_free(pool, alloc(CAPACITY, stream), stream));
  assert_int_equal(inside(stream)->waited_for, first_id);
  fake_stream_destroy(handle);
  pond_stream_release(stream);
}

static void a_stream_of_another_context_is_refused(void **state) {
  (void)state;
  void *handle = fake_stream_create();
  fake_cuda.streams[fake_stream_id(handle)].foreign = true;
  pond_stream_t *stream;
  assert_fails(pond_stream_import(gpu, handle, 0, &stream), POND_INVALID_ARGUMENT, "context");
  fake_stream_destroy(handle);
}

static void a_capturing_stream_is_refused_and_its_capture_left_intact(void **state) {
  (void)state;
  void *handle = fake_stream_create(), *refused;
  pond_stream_t *stream = import_stream(gpu, handle, 0), *second;
  void *block = alloc(PAGE, stream);
  inside(stream)->capturing = true;
  const pond_status_t status = POND_FAILED_PRECONDITION;
  assert_fails(pond_stream_import(gpu, handle, 0, &second), status, "capturing");
  assert_fails(pond_pool_alloc(pool, PAGE, stream, &refused), status, "capturing");
  assert_fails(pond_pool_record_use(pool, block, stream), status, "capturing");
  assert_fails(pond_pool_free(pool, block, stream), status, "capturing");

  inside(stream)->capturing = false;
  assert_ok(pond_pool_free(pool, block, stream));
  fake_stream_destroy(handle);
  pond_stream_release(stream);
}

int main(void) {
  const struct CMUnitTest cuda[] = {
      ON_GPU(the_gpu_describes_itself),
      cmocka_unit_test_setup_teardown(a_failed_open_says_why, reset_driver, close_gpu),
      ON_GPU(all_of_the_gpu_can_be_allocated_and_given_back),
      ON_GPU(reuse_calls_no_driver),
      ON_GPU(a_moved_page_keeps_its_old_address_until_its_work_ends),
      ON_GPU(a_driver_error_is_named_and_leaves_the_pool_usable),
      ON_GPU(closing_waits_for_the_work_on_a_released_pool),
      ON_GPU(work_reaches_the_driver_as_given),
      ON_GPU(a_full_gpu_makes_one_stream_wait_for_another),
      ON_GPU(null_and_1_are_the_default_stream_and_2_is_not),
      ON_GPU(a_reused_handle_waits_for_the_stream_that_had_it),
      ON_GPU(a_stream_of_another_context_is_refused),
      ON_GPU(a_capturing_stream_is_refused_and_its_capture_left_intact),
  };
  return cmocka_run_group_tests(cuda, NULL, NULL);
}
