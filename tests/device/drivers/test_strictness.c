/* The double notices what it is there to notice. Every other test of this folder relies on that. */
#include "gpu.h"

#define assert_breach(call, words)                        \
  do {                                                    \
    double_settings.records_breaches = true;              \
    assert_int_not_equal(call, 0);                        \
    assert_non_null(strstr(double_last_breach(), words)); \
    double_settings.records_breaches = false;             \
  } while (0)

TEST(work_runs_only_when_it_is_waited_for) {
  int on_a = 0, on_b = 0;
  assert_ok(pond_stream_launch(a, count_up, &on_a));
  assert_ok(pond_stream_launch(b, count_up, &on_b));
  assert_ok(pond_stream_synchronize(b));
  assert_true(on_a == 0 && on_b == 1);
  assert_ok(pond_stream_synchronize(a));
}

TEST(a_dead_stream_is_a_breach_and_its_handle_is_reused) {
  void *native = new_native_stream(VENDOR_NON_BLOCKING);
  assert_int_equal(vendor.stream_destroy(native), 0);
  assert_breach(vendor.stream_query(native), "not a live stream");
  assert_ptr_equal(new_native_stream(VENDOR_NON_BLOCKING), native);
  assert_int_equal(vendor.stream_destroy(native), 0);
}

TEST(an_event_of_another_device_is_a_breach) {
  pond_device_t *second = open_ordinal(1);
  void *event;
  vendor_select(1);
  assert_int_equal(vendor.event_create(&event, 0), 0);
  assert_breach(vendor.event_record(event, pond_stream_native(a)), "two devices");
  assert_int_equal(vendor.event_destroy(event), 0);
  vendor_select(-1);
  if (vendor.is_cuda) assert_breach(vendor.event_create(&event, 0), "no current context");
  pond_device_release(second);
}

TEST(taking_memory_from_under_pending_work_is_a_breach) {
  if (!vendor.is_cuda) skip(); /* hipFree waits instead */
  void *block = alloc(PAGE, a);
  assert_int_equal(vendor.fill(block, 1, PAGE, pond_stream_native(b)),
                   0); /* and the pool is not told */
  assert_ok(pond_pool_free(pool, block, a));
  assert_breach(pond_pool_trim(pool, 0), "queued work still uses");
  assert_ok(pond_stream_synchronize(b));
}

TEST(a_query_or_an_allocation_during_a_capture_is_a_breach) {
  void *native = new_native_stream(VENDOR_BLOCKING), *graph, *ptr;
  assert_int_equal(vendor.begin_capture(native, VENDOR_GLOBAL_CAPTURE), 0);
  assert_breach(vendor.stream_query(native), "capture");
  assert_breach(vendor.alloc(&ptr, 1), "ruins a capture");
  assert_breach(vendor.fill(NULL, 0, 0, NULL), "legacy stream");
  assert_int_equal(vendor.end_capture(native, &graph), 0);
  assert_int_equal(vendor.graph_destroy(graph) | vendor.stream_destroy(native), 0);
}

TEST(a_hip_event_must_not_outlive_its_stream) {
  if (vendor.is_cuda) skip();
  void *native = new_native_stream(VENDOR_NON_BLOCKING), *event;
  assert_int_equal(vendor.event_create(&event, 0), 0);
  assert_int_equal(vendor.event_record(event, native), 0);
  assert_int_equal(vendor.stream_destroy(native), 0);
  assert_breach(vendor.event_query(event), "destroyed");
  assert_int_equal(vendor.event_destroy(event), 0);
}

int main(int argc, char **argv) {
  choose_platform(argc, argv);
  const struct CMUnitTest tests[] = {
      ON_GPU(work_runs_only_when_it_is_waited_for),
      ON_GPU(a_dead_stream_is_a_breach_and_its_handle_is_reused),
      ON_GPU(an_event_of_another_device_is_a_breach),
      ON_GPU(taking_memory_from_under_pending_work_is_a_breach),
      ON_GPU(a_query_or_an_allocation_during_a_capture_is_a_breach),
      ON_GPU(a_hip_event_must_not_outlive_its_stream),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
