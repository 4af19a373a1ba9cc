/* What the conformance suite cannot ask of every device: OpenCL's own queues and limits. */
#include <stdio.h>

#include "device/backends/opencl/opencl.h"
#include "support/testing.h"

static pond_device_t *device;
static pond_cl_t *cl;

static void *new_queue(void *context, uint64_t properties) {
  const uint64_t list[] = {POND_CL_QUEUE_PROPERTIES, properties, 0};
  void *queue = cl->api.clCreateCommandQueueWithProperties(context, cl->handle, list, NULL);
  assert_non_null(queue);
  return queue;
}

static void assert_not_imported(void *queue) {
  pond_stream_t *stream;
  assert_fails(pond_stream_import(device, queue, 0, &stream), POND_INVALID_ARGUMENT, "in-order");
  cl->api.clReleaseCommandQueue(queue);
}

TEST(a_queue_that_is_out_of_order_or_of_another_context_is_refused) {
  void *context = cl->api.clCreateContext(NULL, 1, &cl->handle, NULL, NULL, NULL);
  assert_not_imported(new_queue(context, 0));
  cl->api.clReleaseContext(context);
  assert_not_imported(new_queue(cl->context, POND_CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE));
}

TEST(a_request_above_the_largest_piece_names_that_limit) {
  pond_source_t *source;
  void *ptr;
  assert_ok(pond_source_create(device, POND_MEMORY_DEVICE, &source));
  assert_fails(
      pond_source_alloc(source, device->traits.largest_region + 1, 0, &ptr, NULL),
      POND_OUT_OF_MEMORY,
      device->traits.largest_region < device->traits.capacity ? "in one piece" : "There is only");
  pond_source_release(source);
}

TEST(an_ordinal_past_the_last_says_how_many_there_are) {
  pond_device_t *other;
  assert_fails(pond_device_open("opencl:63", &other), POND_NOT_FOUND, "OpenCL has");
}

int main(void) {
  if (pond_device_open("opencl", &device) != POND_OK) {
    printf("Skipped: the tests of OpenCL. %s\n", pond_last_error());
    return 77;
  }
  cl = pond_cl_of(device);
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_queue_that_is_out_of_order_or_of_another_context_is_refused),
      cmocka_unit_test(a_request_above_the_largest_piece_names_that_limit),
      cmocka_unit_test(an_ordinal_past_the_last_says_how_many_there_are),
  };
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  pond_device_release(device);
  return failures;
}
