/* Fails the Nth heap allocation of a call, for every N, once and from then on. The call must fail
 * as out of memory and change nothing, and taking the desk down shows that nothing leaked. */
#include <stdio.h>

#include "desk.h"
#include "support/heap_spy.h"

/* Enough elements that both of the tracker's tables have to grow part of the way through. */
enum { WIDTH = 40 };

typedef struct {
  desk_t *desk;
  pond_buffer_t *buffer;
  pond_memory_t memory;
  pond_shape_t *shape;
  pond_handle_t handle, elements[WIDTH];
  int visits;
} call_t;

/* Returns once the call has succeeded. */
static void fail_each_allocation(call_t *call, pond_status_t (*make)(call_t *call)) {
  desk_t *desk = call->desk;
  char before[256];
  assert_true(snprintf(before, sizeof before, "%s", listing(desk)) < (int)sizeof before);
  uint64_t blocks = live_blocks(desk);
  for (uint64_t turn = 0, skip = 0;; turn++) {
    uint64_t injected = heap_stats().injected_failures;
    heap_fail(skip, turn % 2 ? UINT32_MAX : 1);
    pond_status_t status = make(call);
    heap_fail(0, 0);
    if (heap_stats().injected_failures == injected) {
      assert_ok(status);
      assert_true(turn > 0);
      return;
    }
    assert_fails(status, POND_OUT_OF_MEMORY, "heap");
    assert_listing(desk, before);
    assert_int_equal(desk->deletions, 0);
    assert_int_equal(live_blocks(desk), blocks);
    skip += turn % 2;
  }
}

static pond_buffer_t *new_wide_tuple(desk_t *desk) {
  pond_buffer_t *elements[WIDTH];
  for (size_t i = 0; i < WIDTH - 1; i++) elements[i] = new_buffer(desk, i % 4 ? "s8[]" : "(s8[])");
  elements[WIDTH - 1] = pond_buffer_retain(elements[0]);
  pond_buffer_t *tuple = new_tuple(desk, elements, WIDTH);
  for (size_t i = 0; i < WIDTH; i++) pond_buffer_release(elements[i]);
  rig_finish(desk->rig);
  return tuple;
}

static void creating_a_tracker_survives(void **state) {
  pond_tracker_t *tracker = ((desk_t *)*state)->tracker;
  heap_fail(0, 1);
  assert_fails(pond_tracker_create(&tracker), POND_OUT_OF_MEMORY, "heap");
  assert_null(tracker);
}

static pond_status_t call_register(call_t *call) {
  return pond_tracker_register(call->desk->tracker, call->buffer, "t", &call->handle);
}

static void registering_a_tuple_survives(void **state) {
  desk_t *desk = *state;
  call_t call = {desk, .buffer = new_wide_tuple(desk)};
  fail_each_allocation(&call, call_register);
  assert_listing(desk, "t:40x1");
  pond_buffer_release(call.buffer);
  untrack(desk, call.handle);
  assert_int_equal(live_blocks(desk), 0);
}

static pond_status_t call_register_memory(call_t *call) {
  return pond_tracker_register_memory(call->desk->tracker, &call->memory, call->shape, "t",
                                      &call->handle);
}

static void registering_a_raw_block_survives(void **state) {
  desk_t *desk = *state;
  call_t call = {desk, .memory = from_pool(desk, NULL, 16), .shape = shape_of(desk, "f32[4]")};
  assert_ok(pond_pool_alloc(desk->rig->pool, 16, NULL, &call.memory.address));
  assert_ok(pond_event_create(&call.memory.definition));
  fail_each_allocation(&call, call_register_memory);
  pond_event_release(call.memory.definition);
  untrack(desk, call.handle);
  assert_int_equal(live_blocks(desk), 0);
}

static void registering_a_raw_tuple_survives(void **state) {
  desk_t *desk = *state;
  void *known = new_raw(desk, 1), *table[WIDTH];
  pond_handle_t handle = track_memory(desk, with_deleter(desk, known, 1), "s8[]");
  pond_shape_t *shapes[WIDTH], *shape;
  for (size_t i = 0; i < WIDTH; i++) {
    table[i] = RAW_TABLE(desk, known, new_raw(desk, 1));
    shapes[i] = shape_of(desk, "(s8[], s8[])");
  }
  assert_ok(pond_shape_create_tuple(WIDTH, shapes, &shape));
  call_t call = {desk, .shape = shape};
  call.memory = with_deleter(desk, new_table(desk, table, sizeof table), sizeof table);
  fail_each_allocation(&call, call_register_memory);
  pond_shape_release(shape);
  untrack(desk, call.handle);
  assert_int_equal(desk->deletions, 2 * WIDTH + 1);
  untrack(desk, handle);
  assert_int_equal(deletions_of(desk, known), 1);
}

static pond_status_t call_deconstruct(call_t *call) {
  size_t count;
  return pond_tracker_deconstruct(call->desk->tracker, call->handle, WIDTH, call->elements, &count);
}

static void deconstructing_registers_all_the_elements_or_none(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *tuple = new_wide_tuple(desk), *element;
  assert_ok(pond_buffer_element(tuple, 1, &(size_t){2}, &element));
  hand_over(desk, element, "known");
  call_t call = {desk, .handle = hand_over(desk, tuple, "t")};
  fail_each_allocation(&call, call_deconstruct);
  for (size_t i = 0; i < WIDTH; i++) untrack(desk, call.elements[i]);
  assert_listing(desk, "known:1x1 t:40x1");
}

static void count_visit(const pond_handle_info_t *info, void *visits) {
  (void)info;
  count_up(visits);
}

static pond_status_t call_list(call_t *call) {
  return pond_tracker_list(call->desk->tracker, count_visit, &call->visits);
}

static void listing_visits_all_the_handles_or_none(void **state) {
  desk_t *desk = *state;
  for (int i = 0; i < 3; i++) hand_over(desk, new_buffer(desk, "s8[]"), "t");
  call_t call = {.desk = desk};
  fail_each_allocation(&call, call_list);
  assert_int_equal(call.visits, 3);
}

static void resolving_and_letting_go_work_with_no_heap(void **state) {
  desk_t *desk = *state;
  pond_handle_t handle = hand_over(desk, new_wide_tuple(desk), "first");
  hand_over(desk, new_buffer(desk, "(s8[], s8[])"), "second");
  track_memory(desk, with_deleter(desk, new_raw(desk, 1), 1), "s8[]");
  heap_fail(0, UINT32_MAX);
  pond_buffer_t *buffer;
  pond_status_t resolved = pond_tracker_resolve(desk->tracker, handle, &buffer);
  pond_buffer_release(buffer);
  pond_status_t unregistered = pond_tracker_unregister(desk->tracker, handle);
  pond_tracker_release(desk->tracker);
  desk->tracker = NULL;
  heap_fail(0, 0);
  assert_ok(resolved);
  assert_ok(unregistered);
  rig_finish(desk->rig);
  assert_int_equal(desk->deletions, 1);
  assert_int_equal(live_blocks(desk), 0);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DESK_ON_SIM(creating_a_tracker_survives),
      DESK_ON_BOTH(registering_a_tuple_survives),
      DESK_ON_BOTH(registering_a_raw_block_survives),
      DESK_ON_HOST(registering_a_raw_tuple_survives),
      DESK_ON_BOTH(deconstructing_registers_all_the_elements_or_none),
      DESK_ON_BOTH(listing_visits_all_the_handles_or_none),
      DESK_ON_BOTH(resolving_and_letting_go_work_with_no_heap),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
