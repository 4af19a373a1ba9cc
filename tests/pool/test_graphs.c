/* What a graph holds, and its misuse. The conformance suite has captures by a driver. */
#include "support/rig.h"

static pond_graph_t *begin(rig_t *rig, pond_stream_t *stream) {
  pond_graph_t *graph;
  assert_ok(pond_graph_create(rig->device, &graph));
  assert_ok(pond_graph_begin_capture(graph, stream));
  return graph;
}

static uint64_t graph_bytes(rig_t *rig) {
  pond_verdict_t verdict = {.struct_size = sizeof verdict};
  assert_ok(pond_pool_explain(rig->pool, &verdict));
  return verdict.graph_bytes;
}

static char *scratch_on(rig_t *rig, pond_stream_t *stream) {
  char *block = rig_alloc(rig, PAGE, stream);
  rig_free(rig, block, stream);
  return block;
}

static void a_later_capture_on_the_same_stream_shares_the_scratch(void **state) {
  rig_t *rig = *state;
  pond_graph_t *graph = begin(rig, rig->a);
  assert_ok(pond_graph_begin_capture(graph, rig->b));
  char *of_a = scratch_on(rig, rig->a), *of_b = scratch_on(rig, rig->b);
  assert_ptr_not_equal(of_a, of_b);
  assert_ok(pond_graph_end_capture(graph));

  char *outside = rig_alloc(rig, PAGE, rig->a);
  assert_true(outside != of_a && outside != of_b);
  assert_ok(pond_graph_begin_capture(graph, rig->a));
  assert_ptr_equal(scratch_on(rig, rig->a), of_a);
  assert_ok(pond_graph_end_capture(graph));
  assert_int_equal(graph_bytes(rig), 2 * PAGE);
  assert_ok(pond_graph_release(graph, rig->a));
  assert_int_equal(graph_bytes(rig), 0);
}

static void it_holds_the_older_blocks_that_its_stream_uses_and_no_others(void **state) {
  rig_t *rig = *state;
  char *own = rig_alloc(rig, PAGE, rig->a), *used = rig_alloc(rig, 2 * PAGE, rig->b);
  char *unrelated = rig_alloc(rig, 4 * PAGE, rig->b);
  assert_ok(pond_pool_record_use(rig->pool, used, rig->a));
  assert_ok(pond_pool_record_use(rig->pool, used, rig->c));
  assert_ok(pond_pool_record_use(rig->pool, unrelated, rig->c));
  pond_graph_t *graph = begin(rig, rig->a);
  assert_ok(pond_graph_end_capture(graph));
  rig_free(rig, own, rig->a);
  rig_free(rig, used, rig->b);
  rig_free(rig, unrelated, rig->b);
  rig_finish(rig);
  assert_int_equal(graph_bytes(rig), 3 * PAGE);
  assert_fails(pond_pool_set_limit(rig->pool, PAGE), POND_FAILED_PRECONDITION, "Graphs hold 6");
  assert_ok(pond_graph_release(graph, NULL));
  assert_ok(pond_pool_set_limit(rig->pool, PAGE));
}

static void a_stream_captures_for_one_graph_at_a_time(void **state) {
  rig_t *rig = *state;
  pond_graph_t *first = begin(rig, rig->a), *second = begin(rig, rig->b);
  assert_ok(pond_graph_begin_capture(first, rig->a));
  assert_fails(pond_graph_begin_capture(second, rig->a), POND_FAILED_PRECONDITION, "another graph");
  assert_ok(pond_graph_end_capture(first));
  assert_ok(pond_stream_synchronize(rig->a));
  assert_fails(pond_stream_synchronize(rig->b), POND_FAILED_PRECONDITION, "captur");
  assert_ok(pond_graph_begin_capture(second, rig->a));
  assert_ok(pond_graph_end_capture(second));
  assert_ok(pond_graph_release(first, NULL));
  assert_ok(pond_graph_release(second, NULL));
}

static void a_release_that_is_too_early_leaves_the_graph(void **state) {
  rig_t *rig = *state;
  pond_graph_t *graph = begin(rig, rig->a), *other = begin(rig, rig->b);
  scratch_on(rig, rig->a);
  assert_fails(pond_graph_release(graph, rig->c), POND_FAILED_PRECONDITION, "not been ended");
  assert_ok(pond_graph_end_capture(graph));
  assert_fails(pond_graph_release(graph, rig->b), POND_FAILED_PRECONDITION, "captur");
  assert_int_equal(graph_bytes(rig), PAGE);
  assert_ok(pond_graph_end_capture(other));
  assert_ok(pond_graph_release(graph, rig->b));
  assert_ok(pond_graph_release(other, rig->b));
}

static void wrong_arguments_are_refused(void **state) {
  rig_t *rig = *state;
  pond_device_t *device = new_sim(0);
  pond_stream_t *alien = new_stream(device), *by_default = import_stream(rig->device, NULL, 0);
  pond_graph_t *graph;
  assert_fails(pond_graph_create(NULL, &graph), POND_INVALID_ARGUMENT, "`device`");
  assert_fails(pond_graph_create(device, NULL), POND_INVALID_ARGUMENT, "`out_graph`");
  assert_fails(pond_graph_begin_capture(NULL, rig->a), POND_INVALID_ARGUMENT, "`graph`");
  assert_fails(pond_graph_end_capture(NULL), POND_INVALID_ARGUMENT, "`graph`");
  assert_ok(pond_graph_release(NULL, NULL));
  assert_ok(pond_graph_create(rig->device, &graph));
  assert_fails(pond_graph_begin_capture(graph, NULL), POND_INVALID_ARGUMENT, "`stream`");
  assert_fails(pond_graph_begin_capture(graph, by_default), POND_INVALID_ARGUMENT, "default");
  assert_fails(pond_graph_begin_capture(graph, alien), POND_INVALID_ARGUMENT, "another device");
  assert_fails(pond_graph_release(graph, alien), POND_INVALID_ARGUMENT, "another device");
  assert_ok(pond_graph_release(graph, NULL));
  pond_stream_release(by_default);
  pond_stream_release(alien);
  pond_device_release(device);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_SIM(a_later_capture_on_the_same_stream_shares_the_scratch),
      ON_SIM(it_holds_the_older_blocks_that_its_stream_uses_and_no_others),
      ON_SIM(a_stream_captures_for_one_graph_at_a_time),
      ON_SIM(a_release_that_is_too_early_leaves_the_graph),
      ON_SIM(wrong_arguments_are_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
