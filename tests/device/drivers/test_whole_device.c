/* What the back ends know of work and captures that were never shown to them. */
#include "device/device.h"
#include "gpu.h"

static void count(void *arg) { ++*(int *)arg; }

TEST(synchronizing_waits_for_unknown_streams_and_for_peers) {
  pond_device_t *peer = open_ordinal(1);
  pond_stream_t *its = new_stream(peer);
  int ours = 0, theirs = 0;
  assert_ok(pond_stream_launch(a, count, &ours));
  assert_ok(pond_stream_launch(its, count, &theirs));
  assert_ok(gpu->ops->synchronize(gpu, 0));
  assert_true(ours == 1 && theirs == 0);
  assert_ok(pond_device_allow_peers(gpu));
  assert_ok(gpu->ops->synchronize(gpu, 0));
  assert_int_equal(theirs, 1);
  pond_stream_release(its);
  pond_device_release(peer);
}

TEST(all_peers_reach_the_pages_and_get_no_context) {
  if (!vendor.is_cuda) skip();
  void *old = alloc(PAGE, a);
  double_settings.has_peers = false;
  assert_ok(pond_device_allow_peers(gpu));
  double_settings.has_peers = true;
  double_fail("cuDevicePrimaryCtxRetain", 1, 999, true);
  assert_ok(pond_device_allow_peers(gpu));
  void *young = alloc(8 * PAGE, a);
  assert_ok(gpu->ops->synchronize(gpu, 0));
  double_fail(NULL, 0, 0, false);

  pond_device_t *peer = open_ordinal(1);
  pond_stream_t *its = new_stream(peer);
  assert_ok(pond_stream_fill(its, old, 1, PAGE));
  assert_ok(pond_stream_fill(its, young, 2, 8 * PAGE));
  assert_int_equal(first_byte(young, its), 2);
  pond_stream_release(its);
  pond_device_release(peer);
  assert_ok(pond_pool_free(pool, old, a));
  assert_ok(pond_pool_free(pool, young, a));
}

TEST(a_capture_is_seen_and_so_is_the_end_of_its_graph) {
  void *native = new_native_stream(VENDOR_BLOCKING), *graph, *executable;
  uint64_t id, other;
  int destroyed = 0;
  assert_ok(gpu->ops->capture_of(gpu, native, &id));
  assert_int_equal(id, 0);
  assert_fails(gpu->ops->capture_attach(gpu, native, count, &destroyed), POND_FAILED_PRECONDITION,
               "not capturing");
  assert_int_equal(vendor.begin_capture(native, VENDOR_GLOBAL_CAPTURE), 0);
  uint64_t calls = double_counts().calls;
  assert_ok(gpu->ops->capture_of(gpu, native, &id));
  assert_ok(gpu->ops->capture_of(gpu, NULL, &other));
  assert_true(id != 0 && other == 0 && double_counts().calls == calls + 1);
  assert_fails(gpu->ops->synchronize(gpu, 0), POND_FAILED_PRECONDITION, "captures");
  double_fail(vendor.is_cuda ? "cuGraphRetain" : "hipGraphRetain", 1, 999, false);
  assert_fails(gpu->ops->capture_attach(gpu, native, count, &destroyed), POND_DEVICE_ERROR, "999");
  assert_ok(gpu->ops->capture_attach(gpu, native, count, &destroyed));
  assert_int_equal(vendor.end_capture(native, &graph), 0);

  assert_int_equal(vendor.instantiate(&executable, graph, 0), 0);
  assert_int_equal(vendor.graph_destroy(graph) | vendor.graph_launch(executable, native), 0);
  assert_int_equal(vendor.executable_destroy(executable), 0);
  assert_int_equal(destroyed, 0);
  assert_ok(gpu->ops->synchronize(gpu, 0));
  assert_int_equal(destroyed, 1);
  assert_int_equal(vendor.stream_destroy(native), 0);
}

typedef struct {
  pond_device_t *device;
  pond_status_t status;
} attempt_t;

static void synchronize_inside(void *arg) {
  attempt_t *attempt = arg;
  attempt->status = attempt->device->ops->synchronize(attempt->device, 0);
}

TEST(software_devices_synchronize_except_from_a_launched_function) {
  static const char *const names[] = {"host", "sim"};
  for (size_t i = 0; i < 2; i++) {
    attempt_t attempt = {0};
    int runs = 0;
    assert_ok(pond_device_open(names[i], &attempt.device));
    assert_ok(pond_device_allow_peers(attempt.device));
    pond_stream_t *one = new_stream(attempt.device), *two = new_stream(attempt.device);
    assert_ok(pond_stream_launch(one, synchronize_inside, &attempt));
    assert_ok(pond_stream_launch(two, count, &runs));
    assert_ok(attempt.device->ops->synchronize(attempt.device, 0));
    assert_true(runs == 1 && attempt.status == POND_FAILED_PRECONDITION);
    pond_stream_release(one);
    pond_stream_release(two);
    pond_device_release(attempt.device);
  }
}

int main(int argc, char **argv) {
  choose_platform(argc, argv);
  const struct CMUnitTest tests[] = {
      ON_GPU(synchronizing_waits_for_unknown_streams_and_for_peers),
      ON_GPU(all_peers_reach_the_pages_and_get_no_context),
      ON_GPU(a_capture_is_seen_and_so_is_the_end_of_its_graph),
      ON_GPU(software_devices_synchronize_except_from_a_launched_function),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
