/* What the vendors' documents, and the libraries beside us, ask of the back ends. */
#include "device/device.h"
#include "gpu.h"

TEST(every_sticky_error_loses_the_gpu) {
  static const int errors[] = {700, 710, 719, 721, 810, 911};
  for (size_t i = 0; i < COUNT_OF(errors); i++) {
    open_gpu(NULL);
    void *block = alloc(MIB, a), *refused;
    double_poison(errors[i]);
    assert_fails(pond_pool_alloc(pool, 8 * MIB, a, &refused), POND_DEVICE_ERROR, "(error ");
    assert_fails(pond_pool_alloc(pool, 1, a, &refused), POND_DEVICE_ERROR, "for good");
    assert_ok(pond_pool_free(pool, block, a));
    double_poison(0);
    close_gpu(NULL);
    reset_driver(NULL);
  }
}

TEST(pages_have_the_best_features_that_the_driver_really_gives) {
  if (!vendor.is_cuda) skip();
  enum { FD = DOUBLE_PAGE_DESCRIPTOR, FABRIC = DOUBLE_PAGE_FABRIC, RDMA = DOUBLE_PAGE_RDMA };
  static const struct {
    unsigned claimed, refused, expected;
  } cases[] = {{0, 0, 0},
               {FD | FABRIC | RDMA, 0, FD | FABRIC | RDMA},
               {FD | FABRIC | RDMA, FABRIC, FD | RDMA},
               {FD | RDMA, FD, RDMA},
               {FD | RDMA, RDMA, FD},
               {FD | RDMA, FD | RDMA, 0}};
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    double_settings.page_features = cases[i].claimed;
    double_settings.refused_features = cases[i].refused;
    open_gpu(NULL);
    char *block = alloc(2 * PAGE, a);
    assert_int_equal(double_page_features(block), cases[i].expected);
    assert_int_equal(double_page_features(block + PAGE), cases[i].expected);
    assert_ok(pond_pool_free(pool, block, a));
    close_gpu(NULL);
    reset_driver(NULL);
  }
}

TEST(a_copy_between_gpus_needs_no_grant) {
  pond_device_t *second = open_ordinal(1);
  pond_pool_t *its_pool = new_pool(second, 0);
  pond_stream_t *its = new_stream(second);
  void *near = alloc(MIB, a), *far;
  assert_ok(pond_pool_alloc(its_pool, MIB, its, &far));
  assert_ok(pond_stream_fill(a, near, 1, MIB));
  assert_ok(pond_stream_copy(a, far, near, MIB));
  assert_ok(pond_stream_fill(a, near, 2, MIB));
  assert_ok(pond_stream_synchronize(a));
  assert_int_equal(first_byte(far, its), 1);
  assert_ok(pond_stream_copy(its, far, near, MIB));
  assert_int_equal(first_byte(far, its), 2);

  if (vendor.is_cuda) { /* the double does refuse the plain call */
    int (*copy)(void *, const void *, size_t, void *);
    vendor_bind(&copy, "cuMemcpyAsync", "");
    double_settings.records_breaches = true;
    assert_int_not_equal(copy(far, near, MIB, pond_stream_native(a)), 0);
    assert_non_null(strstr(double_last_breach(), "no access"));
  }
  assert_ok(pond_pool_free(pool, near, a));
  assert_ok(pond_pool_free(its_pool, far, its));
  pond_stream_release(its);
  pond_pool_release(its_pool);
  pond_device_release(second);
}

static void enter_green_context(int ordinal) {
  int (*set)(void *);
  vendor_bind(&set, "cuCtxSetCurrent", "");
  assert_int_equal(set(double_green_context(ordinal)), 0);
}

/* Work on `native` fills the whole GPU, which `a` can have only after that. */
static void assert_ordered_before_a(pond_stream_t *stream, void *native) {
  void *block = alloc(CAPACITY, stream);
  assert_int_equal(vendor.fill(block, 1, 1, native), 0);
  assert_ok(pond_pool_free(pool, block, stream));
  assert_ptr_equal(alloc(CAPACITY, a), block);
  assert_int_equal(first_byte(block, a), 1);
  assert_ok(pond_stream_fill(a, block, 2, 1));
  assert_ok(pond_pool_free(pool, block, a));

  uint8_t *again = alloc(CAPACITY, stream); /* and the other way round */
  assert_int_equal(vendor.stream_synchronize(native), 0);
  assert_int_equal(*again, 2);
  assert_ok(pond_pool_free(pool, again, stream));
}

TEST(a_green_contexts_stream_is_served) {
  if (!vendor.is_cuda) skip();
  void *native;
  pond_stream_t *stream;
  pond_device_t *second = open_ordinal(1);
  enter_green_context(0);
  assert_int_equal(vendor.stream_create(&native, VENDOR_NON_BLOCKING), 0);
  vendor_select(-1);
  assert_fails(pond_stream_import(second, native, 0, &stream), POND_INVALID_ARGUMENT, "is not");
  stream = import_stream(gpu, native, 0);
  assert_ordered_before_a(stream, native);
  pond_stream_release(stream);
  assert_int_equal(vendor.stream_destroy(native), 0);
  pond_device_release(second);
}

TEST(a_green_contexts_default_stream_is_served) {
  if (!vendor.is_cuda) skip();
  enter_green_context(0);
  assert_ordered_before_a(NULL, NULL);
}

TEST(hip_keeps_the_programs_unread_error_and_none_of_ours) {
  if (vendor.is_cuda) skip();
  int (*last_error)(void), runs = 0;
  vendor_bind(&last_error, "", "hipGetLastError");
  void *native = pond_stream_native(a), *refused;
  bool idle;
  assert_ok(pond_stream_launch(a, count_up, &runs));
  last_error();
  assert_ok(gpu->ops->stream_query(gpu, native, &idle));
  assert_true(!idle && last_error() == 0);
  int error = vendor.alloc(&refused, 2 * CAPACITY);
  assert_ok(gpu->ops->stream_query(gpu, native, &idle));
  assert_true(!idle && error != 0 && last_error() == error);
  assert_ok(pond_stream_synchronize(a));
}

int main(int argc, char **argv) {
  choose_platform(argc, argv);
  const struct CMUnitTest tests[] = {
      BEFORE_OPENING(every_sticky_error_loses_the_gpu),
      BEFORE_OPENING(pages_have_the_best_features_that_the_driver_really_gives),
      ON_GPU(a_copy_between_gpus_needs_no_grant),
      ON_GPU(a_green_contexts_stream_is_served),
      ON_GPU(a_green_contexts_default_stream_is_served),
      ON_GPU(hip_keeps_the_programs_unread_error_and_none_of_ours),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
