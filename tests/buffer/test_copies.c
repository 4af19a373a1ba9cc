/* Copies to and from the host, and between buffers of one device or two. */
#include "buffer/kit.h"

#define TEXT "fifteen letters"
#define TEXT_SHAPE "u8[16]"

static pond_buffer_t *upload(pond_pool_t *pool, const char *text, pond_stream_t *stream) {
  pond_buffer_t *buffer = undefined(pool, text, stream);
  assert_ok(pond_buffer_copy_from_host(buffer, TEXT, sizeof TEXT, stream, NULL));
  return buffer;
}

static void data_goes_round_three_streams_without_blocking(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  pond_buffer_t *first = undefined(rig->pool, TEXT_SHAPE, rig->a);
  pond_buffer_t *second = undefined(rig->pool, TEXT_SHAPE, rig->b);
  pond_event_t *events[3];
  char fetched[sizeof TEXT] = "";
  assert_ok(pond_buffer_copy_from_host(first, TEXT, sizeof TEXT, rig->a, &events[0]));
  assert_ok(pond_buffer_copy(second, first, rig->b, &events[1]));
  assert_ok(pond_buffer_copy_to_host(fetched, second, sizeof fetched, rig->c, &events[2]));
  for (size_t i = 0; i < COUNT_OF(events); i++) assert_false(is_done(keep_event(events[i])));
  assert_false(is_done(definition(second)));
  drop(first);
  drop(second);

  gate_open_on_wait(stall);
  assert_ok(await(events[2]));
  assert_true(is_done(events[0]) && is_done(events[1]));
  assert_string_equal(fetched, rig->on_host ? TEXT : "");
}

static void copies_on_the_hosts_default_stream_are_done_when_they_return(void **state) {
  rig_t *rig = *state;
  gate_open_on_wait(rig_stall(rig, rig->a));
  pond_buffer_t *from = upload(rig->pool, TEXT_SHAPE, rig->a);
  pond_buffer_t *to = undefined(rig->pool, TEXT_SHAPE, NULL);
  pond_event_t *event;
  assert_ok(pond_buffer_copy(to, from, NULL, &event));
  assert_true(is_done(keep_event(event)));
  assert_string_equal(info(to).address, TEXT);
}

static void the_arrays_of_a_tuple_lie_one_after_another(void **state) {
  rig_t *rig = *state;
  const char *text = "(u8[3], (f32[0], f64[], ()), s4[9])";
  pond_buffer_t *from = upload(rig->pool, text, rig->a), *to = undefined(rig->pool, text, rig->b);
  char fetched[sizeof TEXT] = "";
  assert_ok(pond_buffer_copy(to, from, rig->b, NULL));
  assert_ok(pond_buffer_copy_to_host(fetched, to, sizeof fetched, NULL, NULL));
  assert_string_equal(fetched, TEXT);
  assert_memory_equal(info(element(element(to, 1), 1)).address, "teen let", 8);
  assert_memory_equal(info(element(to, 2)).address, "ters", 5);
  /* A table that was copied like data would point into the source. */
  assert_ptr_equal(*(void **)info(to).address, info(element(to, 0)).address);
}

static void a_repeated_leaf_and_a_view_are_copied_like_any_array(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *part = view(upload(rig->pool, TEXT_SHAPE, rig->a), 3, "u8[4]");
  char fetched[9] = "";
  assert_ok(pond_buffer_copy_to_host(fetched, pair(rig, part, part), 8, NULL, NULL));
  assert_string_equal(fetched, "teenteen");
}

static void a_copy_is_a_use_of_its_source(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *from = upload(rig->pool, TEXT_SHAPE, rig->a);
  pond_buffer_t *to = undefined(rig->pool, TEXT_SHAPE, rig->b);
  gate_t *stall = rig_stall(rig, rig->b);
  assert_ok(pond_buffer_copy(to, from, rig->b, NULL));
  donate_on(rig->a, from);
  assert_true(rig_runs_after(rig, rig->a, stall));
}

static void a_copy_needs_a_defined_source_of_the_same_shape(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *to = undefined(rig->pool, "f32[2,3]", rig->a);
  pond_event_t *event = by_hand();
  char host[25];
  const pond_status_t invalid = POND_INVALID_ARGUMENT;
  assert_fails(pond_buffer_copy(to, defined(rig->pool, "f32[3,2]", NULL), rig->a, &event), invalid,
               "f32[3,2] into f32[2,3]");
  assert_null(event);
  assert_fails(pond_buffer_copy(to, to, rig->a, NULL), invalid, "written");
  assert_fails(pond_buffer_copy(to, undefined(rig->pool, "f32[2,3]", NULL), rig->a, NULL),
               POND_FAILED_PRECONDITION, "no definition");
  assert_fails(pond_buffer_copy_to_host(host, to, 24, rig->a, NULL), POND_FAILED_PRECONDITION,
               "no definition");
  assert_fails(pond_buffer_copy_from_host(to, "", 1, rig->a, NULL), invalid, "has 24");
  assert_fails(pond_buffer_copy_from_host(to, NULL, 24, rig->a, NULL), invalid, "NULL");
  write_on(rig->a, to);
  assert_fails(pond_buffer_copy_to_host(host, to, 25, rig->a, NULL), invalid, "25 bytes");
  assert_fails(pond_buffer_copy_to_host(NULL, to, 24, rig->a, NULL), invalid, "NULL");
}

/* The caller gets no event, and may free its memory at once. */
static void a_copy_that_fails_part_of_the_way_has_let_go_of_the_host_memory(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *tuple = undefined(rig->pool, "(u8[8], u8[8])", NULL);
  gate_t *stall = rig_stall(rig, rig->a);
  gate_open_on_wait(stall);
  char *second = info(element(tuple, 1)).address;
  assert_fails(pond_buffer_copy_from_host(tuple, second - 8, 16, rig->a, NULL),
               POND_INVALID_ARGUMENT, "overlap");
  assert_true(gate_is_passed(stall));
  assert_int_equal(info(tuple).flags, POND_MEMORY_UNDEFINED);
}

/* ---- Two devices ---- */

static void a_copy_to_a_device_waits_for_the_host_and_holds_its_buffer(void **state) {
  rig_t *rig = *state;
  place_t gpu = other_sim();
  gate_t *stall = rig_stall(rig, rig->a);
  pond_buffer_t *from = upload(rig->pool, TEXT_SHAPE, rig->a);
  pond_buffer_t *to = undefined(gpu.pool, TEXT_SHAPE, gpu.stream);
  assert_ok(pond_buffer_copy(to, from, gpu.stream, NULL));
  drop(from);
  advance(gpu.device, gpu.stream);
  assert_false(is_done(definition(to)));
  gate_open(stall);
  finish(rig->a);
  assert_int_equal(live_blocks(rig), 1);
  finish(gpu.stream);
  assert_int_equal(live_blocks(rig), 0);
}

static void a_reader_on_the_host_waits_for_a_copy_from_a_device(void **state) {
  rig_t *rig = *state;
  place_t gpu = other_sim();
  pond_buffer_t *to = undefined(rig->pool, TEXT_SHAPE, NULL);
  assert_ok(pond_buffer_copy(to, upload(gpu.pool, TEXT_SHAPE, gpu.stream), NULL, NULL));
  pond_event_t *reading = read_on(rig->a, to);
  assert_false(is_done(reading));
  assert_ok(await(definition(to)));
  assert_ok(await(reading));
}

static void either_of_two_devices_of_one_platform_can_copy(void **state) {
  rig_t *rig = *state;
  place_t other = other_sim();
  pond_stream_t *streams[] = {rig->b, other.stream};
  for (size_t i = 0; i < COUNT_OF(streams); i++) {
    pond_buffer_t *from = upload(rig->pool, TEXT_SHAPE, rig->a);
    pond_buffer_t *to = undefined(other.pool, TEXT_SHAPE, other.stream);
    assert_ok(pond_buffer_copy(to, from, streams[i], NULL));
    advance(other.device, other.stream);
    advance(rig->device, rig->b);
    assert_false(is_done(definition(to)));
    finish(rig->a);
    assert_ok(await(definition(to)));
  }
}

static void a_stream_that_cannot_reach_the_memory_is_refused(void **state) {
  rig_t *rig = *state;
  place_t gpu = other_sim();
  pond_buffer_t *on_host = upload(rig->pool, TEXT_SHAPE, rig->a);
  pond_buffer_t *on_gpu = upload(gpu.pool, TEXT_SHAPE, gpu.stream);
  pond_buffer_t *to_host = undefined(rig->pool, TEXT_SHAPE, NULL);
  pond_buffer_t *to_gpu = undefined(gpu.pool, TEXT_SHAPE, NULL);
  char host[16];
  const pond_status_t invalid = POND_INVALID_ARGUMENT;
  assert_fails(pond_buffer_copy(to_gpu, on_host, rig->a, NULL), invalid, "sim");
  assert_fails(pond_buffer_copy(to_host, on_gpu, rig->a, NULL), invalid, "sim");
  assert_fails(pond_buffer_copy(to_host, on_host, gpu.stream, NULL), invalid, "sim");
  assert_fails(pond_buffer_copy_to_host(host, on_gpu, 16, rig->a, NULL), invalid, "sim");
  assert_fails(pond_buffer_copy_to_host(host, on_host, 16, gpu.stream, NULL), invalid, "sim");
  assert_fails(pond_buffer_copy_from_host(to_gpu, TEXT, 16, rig->a, NULL), invalid, "sim");
  assert_fails(pond_buffer_copy_from_host(to_host, TEXT, 16, gpu.stream, NULL), invalid, "sim");
  assert_int_equal(info(to_host).flags & info(to_gpu).flags, POND_MEMORY_UNDEFINED);
}

int main(void) {
  const struct CMUnitTest copies[] = {
      WITH_BOTH(data_goes_round_three_streams_without_blocking),
      WITH_HOST(copies_on_the_hosts_default_stream_are_done_when_they_return),
      WITH_HOST(the_arrays_of_a_tuple_lie_one_after_another),
      WITH_HOST(a_repeated_leaf_and_a_view_are_copied_like_any_array),
      WITH_BOTH(a_copy_is_a_use_of_its_source),
      WITH_BOTH(a_copy_needs_a_defined_source_of_the_same_shape),
      WITH_BOTH(a_copy_that_fails_part_of_the_way_has_let_go_of_the_host_memory),
      WITH_HOST(a_copy_to_a_device_waits_for_the_host_and_holds_its_buffer),
      WITH_HOST(a_reader_on_the_host_waits_for_a_copy_from_a_device),
      WITH_SIM(either_of_two_devices_of_one_platform_can_copy),
      WITH_HOST(a_stream_that_cannot_reach_the_memory_is_refused),
  };
  return cmocka_run_group_tests(copies, NULL, NULL);
}
