/* A pool never waits for bytes behind an event that the program has yet to complete, since the
 * program may mean to complete it only after the call returns. A wrong answer here is a hang. */
#include "buffer/kit.h"

#define WHOLE_PAGE "u8[2097152]"

static pond_event_t *gate_up(pond_stream_t *stream) {
  pond_event_t *event = by_hand();
  assert_ok(pond_stream_wait_event(stream, event));
  return event;
}

static char *fill_pool(rig_t *rig, pond_stream_t *stream) {
  rig_limit(rig, PAGE);
  return rig_alloc(rig, PAGE, stream);
}

static void assert_page_is_held_until(rig_t *rig, pond_event_t *event) {
  assert_fails(rig_try_alloc(rig, PAGE, rig->c, 0, 0, NULL), POND_OUT_OF_MEMORY, "");
  assert_fails(rig_try_alloc(rig, 1, NULL, 0, 0, NULL), POND_OUT_OF_MEMORY, "");
  assert_fails(pond_pool_set_limit(rig->pool, 1), POND_FAILED_PRECONDITION, "");
  assert_ok(pond_pool_trim(rig->pool, 0));
  assert_int_equal(pool_stats(rig->pool).limit_bytes, PAGE);
  assert_int_equal(pool_stats(rig->pool).committed_bytes, PAGE);
  succeed(event);
  rig_alloc(rig, PAGE, rig->c);
}

static void bytes_freed_behind_such_an_event_are_out_of_memory(void **state) {
  rig_t *rig = *state;
  char *block = fill_pool(rig, rig->a);
  pond_event_t *event = gate_up(rig->a);
  rig_free(rig, block, rig->a);
  assert_fails(rig_try_alloc(rig, PAGE, rig->b, 0, 0, NULL), POND_OUT_OF_MEMORY, "be waited for");
  assert_fails(pond_pool_set_limit(rig->pool, 1), POND_FAILED_PRECONDITION, "not been completed");
  assert_page_is_held_until(rig, event);
}

static void so_are_bytes_behind_it_through_other_streams(void **state) {
  rig_t *rig = *state;
  pond_stream_t *between = keep_stream(new_stream(rig->device));
  char *block = fill_pool(rig, rig->b);
  pond_event_t *event = gate_up(rig->a);
  assert_ok(pond_stream_wait_stream(between, rig->a));
  assert_ok(pond_stream_wait_event(rig->b, record(between)));
  rig_free(rig, block, rig->b);
  assert_page_is_held_until(rig, event);
}

static void so_are_bytes_behind_it_through_another_device(void **state) {
  rig_t *rig = *state;
  place_t other = other_host();
  char *block = fill_pool(rig, rig->a);
  pond_event_t *event = gate_up(other.stream);
  assert_ok(pond_stream_wait_event(rig->a, record(other.stream)));
  rig_free(rig, block, rig->a);
  assert_fails(rig_try_alloc(rig, PAGE, rig->b, 0, 0, NULL), POND_OUT_OF_MEMORY, "");
  succeed(event);
  finish(other.stream);
  rig_alloc(rig, PAGE, rig->b);
}

static void so_are_bytes_behind_it_on_a_released_stream(void **state) {
  rig_t *rig = *state;
  pond_stream_t *stream = new_stream(rig->device);
  char *block = fill_pool(rig, stream);
  pond_event_t *event = gate_up(stream);
  rig_free(rig, block, stream);
  pond_stream_release(stream);
  assert_page_is_held_until(rig, event);
}

static void so_are_bytes_behind_it_on_a_destroyed_native_stream(void **state) {
  rig_t *rig = *state;
  void *native;
  assert_ok(pond_sim_stream_create(rig->device, &native));
  pond_stream_t *stream = keep_stream(import_stream(rig->device, native, 0));
  char *block = fill_pool(rig, stream);
  pond_event_t *event = gate_up(stream);
  rig_free(rig, block, stream);
  assert_ok(pond_sim_stream_destroy(rig->device, native));
  assert_page_is_held_until(rig, event);
}

static void so_are_bytes_that_a_stream_behind_it_also_uses(void **state) {
  rig_t *rig = *state;
  char *block = fill_pool(rig, rig->a);
  pond_event_t *event = gate_up(rig->b);
  assert_ok(pond_pool_record_use(rig->pool, block, rig->b));
  rig_free(rig, block, rig->a);
  assert_page_is_held_until(rig, event);
}

static void so_is_a_released_buffer_that_it_uses(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  pond_buffer_t *buffer = defined(rig->pool, WHOLE_PAGE, rig->a);
  pond_event_t *event = by_hand();
  assert_ok(pond_buffer_add_use(buffer, event));
  drop(buffer);
  assert_page_is_held_until(rig, event);
}

static void so_is_a_released_buffer_whose_reader_waits_for_it(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  pond_buffer_t *buffer = defined(rig->pool, WHOLE_PAGE, rig->a);
  pond_event_t *event = by_hand();
  read_on(rig->a, wrap((pond_memory_t){.device = rig->device, .definition = event}, "f32[0]"));
  assert_ok(pond_stream_wait_stream(rig->b, rig->a));
  read_on(rig->b, buffer);
  drop(buffer);
  assert_page_is_held_until(rig, event);
}

static void bytes_behind_two_such_events_need_both(void **state) {
  rig_t *rig = *state;
  char *block = fill_pool(rig, rig->a);
  pond_event_t *first = gate_up(rig->a), *second = gate_up(rig->a);
  rig_free(rig, block, rig->a);
  succeed(second);
  assert_page_is_held_until(rig, first);
}

static void the_waiting_stream_itself_can_reuse_them(void **state) {
  rig_t *rig = *state;
  char *block = fill_pool(rig, rig->a);
  pond_event_t *event = gate_up(rig->a);
  rig_free(rig, block, rig->a);
  assert_ptr_equal(rig_alloc(rig, PAGE, rig->a), block);
  rig_free(rig, block, rig->a);
  assert_page_is_held_until(rig, event);
}

static void bytes_freed_before_the_wait_can_be_waited_for(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  gate_t *stall = rig_free_behind_stall(rig, PAGE, rig->a, NULL);
  pond_event_t *event = gate_up(rig->a);
  gate_open_on_wait(stall);
  rig_alloc(rig, PAGE, rig->b);
  assert_true(rig_runs_after(rig, rig->b, stall));
  succeed(event);
}

static void they_can_though_their_neighbours_cannot(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 2 * PAGE);
  char *before = rig_alloc(rig, PAGE, rig->a), *behind = rig_alloc(rig, PAGE, rig->a);
  gate_t *stall = rig_stall(rig, rig->a);
  rig_free(rig, before, rig->a);
  pond_event_t *event = gate_up(rig->a);
  rig_free(rig, behind, rig->a);
  gate_open_on_wait(stall);
  rig_limit(rig, PAGE);
  assert_true(gate_is_passed(stall));
  assert_page_is_held_until(rig, event);
}

static void idle_pages_are_not_lost_to_a_neighbour_behind_it(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 2 * PAGE);
  char *idle = rig_alloc(rig, PAGE, rig->a), *behind = rig_alloc(rig, PAGE, rig->a);
  rig_free(rig, idle, rig->a);
  finish(rig->a);
  assert_ok(pond_pool_trim(rig->pool, SIZE_MAX)); /* which finds that its work has finished */
  pond_event_t *event = gate_up(rig->a);
  rig_free(rig, behind, rig->a);
  assert_ptr_equal(rig_alloc(rig, PAGE, rig->b), idle);
  succeed(event);
}

static void waiting_for_work_before_the_wait_holds_nothing_back(void **state) {
  rig_t *rig = *state;
  char *block = fill_pool(rig, rig->b);
  gate_t *stall = rig_stall(rig, rig->a);
  pond_event_t *before = record(rig->a), *event = gate_up(rig->a);
  assert_ok(pond_stream_wait_event(rig->b, before));
  rig_free(rig, block, rig->b);
  gate_open_on_wait(stall);
  rig_limit(rig, 1);
  assert_int_equal(pool_stats(rig->pool).committed_bytes, 0);
  succeed(event);
}

static void abandoning_the_event_frees_them(void **state) {
  rig_t *rig = *state;
  char *block = fill_pool(rig, rig->a);
  pond_event_t *event = gate_up(rig->a);
  rig_free(rig, block, rig->a);
  drop(event);
  rig_alloc(rig, PAGE, rig->b);
  assert_ok(pond_stream_synchronize(rig->b));
  assert_fails(pond_stream_synchronize(rig->a), POND_FAILED_PRECONDITION, "released without");
}

int main(void) {
  const struct CMUnitTest gated_memory[] = {
      WITH_BOTH(bytes_freed_behind_such_an_event_are_out_of_memory),
      WITH_BOTH(so_are_bytes_behind_it_through_other_streams),
      WITH_SIM(so_are_bytes_behind_it_through_another_device),
      WITH_BOTH(so_are_bytes_behind_it_on_a_released_stream),
      WITH_SIM(so_are_bytes_behind_it_on_a_destroyed_native_stream),
      WITH_BOTH(so_are_bytes_that_a_stream_behind_it_also_uses),
      WITH_BOTH(so_is_a_released_buffer_that_it_uses),
      WITH_BOTH(so_is_a_released_buffer_whose_reader_waits_for_it),
      WITH_BOTH(bytes_behind_two_such_events_need_both),
      WITH_BOTH(the_waiting_stream_itself_can_reuse_them),
      WITH_BOTH(bytes_freed_before_the_wait_can_be_waited_for),
      WITH_BOTH(they_can_though_their_neighbours_cannot),
      WITH_BOTH(idle_pages_are_not_lost_to_a_neighbour_behind_it),
      WITH_BOTH(waiting_for_work_before_the_wait_holds_nothing_back),
      WITH_BOTH(abandoning_the_event_frees_them),
  };
  return cmocka_run_group_tests(gated_memory, NULL, NULL);
}
