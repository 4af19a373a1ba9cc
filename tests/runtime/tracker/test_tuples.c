/* Handles of tuples and of their elements. */
#include <string.h>

#include "desk.h"

static pond_buffer_t *element_of(pond_buffer_t *tuple, size_t index) {
  pond_buffer_t *element;
  assert_ok(pond_buffer_element(tuple, 1, &index, &element));
  return element;
}

static void unregistering_a_tuple_releases_its_elements_recursively(void **state) {
  desk_t *desk = *state;
  pond_handle_t handle = hand_over(desk, new_buffer(desk, "(f32[4], (s8[3], (pred[1])))"), "t");
  assert_listing(desk, "t:20x1");
  assert_int_equal(live_blocks(desk), 6);
  untrack(desk, handle);
  assert_int_equal(live_blocks(desk), 0);
}

static void a_shared_element_goes_once_with_its_last_tuple(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *leaf = new_buffer(desk, "f32[4]"), *inner = TUPLE_OF(desk, leaf, leaf);
  int deleted = 0;
  assert_ok(pond_buffer_on_delete(leaf, count_up, &deleted));
  pond_handle_t first = hand_over(desk, TUPLE_OF(desk, inner, leaf, inner), "first");
  pond_handle_t second = hand_over(desk, TUPLE_OF(desk, leaf), "second");
  pond_buffer_release(inner);
  pond_buffer_release(leaf);
  untrack(desk, first);
  rig_finish(desk->rig);
  assert_int_equal(deleted, 0);
  assert_int_equal(live_blocks(desk), 2);
  untrack(desk, second);
  assert_int_equal(deleted, 1);
}

static void element_handles_are_tagged_and_outlive_the_tuples(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *tuple = new_buffer(desk, "(f32[4], s8[3])"), *second = element_of(tuple, 1);
  pond_handle_t handle = hand_over(desk, tuple, "pair"), elements[2];
  deconstruct(desk, handle, 2, elements);
  assert_listing(desk, "pair:19x1 pair.element_0:16x1 pair.element_1:3x1");
  untrack(desk, handle);
  assert_int_equal(live_blocks(desk), 2);
  assert_ptr_equal(handle_info(desk, elements[1]).address, buffer_info(second).address);
  pond_buffer_release(second);
  untrack(desk, elements[0]);
  untrack(desk, elements[1]);
  assert_int_equal(live_blocks(desk), 0);
}

static void a_nested_tuple_is_deconstructed_in_turn(void **state) {
  desk_t *desk = *state;
  pond_handle_t handle = hand_over(desk, new_buffer(desk, "(s8[1], (s8[2], ()))"), "t");
  pond_handle_t outer[2], inner[2];
  deconstruct(desk, handle, 2, outer);
  untrack(desk, handle);
  deconstruct(desk, outer[1], 2, inner);
  untrack(desk, outer[1]);
  deconstruct(desk, inner[1], 0, NULL);
  assert_listing(desk, "t.element_0:1x1 t.element_1.element_0:2x1 t.element_1.element_1:0x1");
  assert_int_equal(live_blocks(desk), 2);
}

static void the_deepest_tuple_is_deconstructed_to_its_leaf(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *buffer = new_buffer(desk, "s8[7]");
  for (int i = 0; i < POND_SHAPE_MAX_DEPTH; i++) {
    pond_buffer_t *tuple = TUPLE_OF(desk, buffer);
    pond_buffer_release(buffer);
    buffer = tuple;
  }
  pond_handle_t handle = hand_over(desk, buffer, "t"), element;
  for (int i = 0; i < POND_SHAPE_MAX_DEPTH; i++, handle = element) {
    deconstruct(desk, handle, 1, &element);
    untrack(desk, handle);
  }
  assert_int_equal(strlen(listing(desk)),
                   strlen("t:7x1") + POND_SHAPE_MAX_DEPTH * strlen(".element_0"));
  assert_int_equal(live_blocks(desk), 1);
}

static void an_element_that_has_a_handle_keeps_it_and_its_tag(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *tuple = new_buffer(desk, "(s8[1], s8[2], s8[3])");
  pond_handle_t before = hand_over(desk, element_of(tuple, 0), "before");
  pond_handle_t handle = track(desk, tuple, "t"), elements[3];
  pond_handle_t after = hand_over(desk, element_of(tuple, 1), "after");
  deconstruct(desk, handle, 3, elements);
  assert_int_equal(elements[0], before);
  assert_int_equal(elements[1], after);
  assert_int_equal(hand_over(desk, element_of(tuple, 2), "late"), elements[2]);
  assert_listing(desk, "before:1x2 t:6x1 after:2x2 t.element_2:3x2");
  pond_buffer_release(tuple);
}

static void a_repeated_leaf_gives_one_handle_with_a_registration_for_each_place(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *leaf = new_buffer(desk, "f32[4]");
  pond_handle_t handle = hand_over(desk, TUPLE_OF(desk, leaf, leaf), "t"), elements[2];
  pond_buffer_release(leaf);
  deconstruct(desk, handle, 2, elements);
  assert_int_equal(elements[0], elements[1]);
  untrack(desk, handle);
  assert_listing(desk, "t.element_0:16x2");
}

static void an_element_outlives_its_own_handle_and_then_gets_a_new_one(void **state) {
  desk_t *desk = *state;
  pond_handle_t handle = hand_over(desk, new_buffer(desk, "(f32[4])"), "t"), first, second;
  deconstruct(desk, handle, 1, &first);
  untrack(desk, first);
  assert_fails(pond_tracker_unregister(desk->tracker, first), POND_FAILED_PRECONDITION, "released");
  assert_int_equal(live_blocks(desk), 2);
  deconstruct(desk, handle, 1, &second);
  assert_released(desk, first);
  assert_int_equal(handle_info(desk, second).size, 16);
}

static void empty_elements_each_get_a_handle(void **state) {
  desk_t *desk = *state;
  pond_handle_t elements[3];
  deconstruct(desk, hand_over(desk, new_buffer(desk, "(f32[0], f32[0], ())"), NULL), 3, elements);
  assert_listing(desk, ":0x1 .element_0:0x1 .element_1:0x1 .element_2:0x1");
}

static void too_little_room_gives_the_count_and_registers_nothing(void **state) {
  desk_t *desk = *state;
  pond_handle_t handle = hand_over(desk, new_buffer(desk, "(s8[1], s8[1], s8[1])"), "t");
  pond_handle_t elements[4] = {7, 7, 7, 7};
  size_t count;
  assert_fails(pond_tracker_deconstruct(desk->tracker, handle, 0, NULL, &count),
               POND_INVALID_ARGUMENT, "3 elements");
  assert_int_equal(count, 3);
  assert_fails(pond_tracker_deconstruct(desk->tracker, handle, 2, elements, &count),
               POND_INVALID_ARGUMENT, "room for 2");
  assert_int_equal(count, 3);
  assert_int_equal(elements[2], 7);
  assert_listing(desk, "t:3x1");

  assert_ok(pond_tracker_deconstruct(desk->tracker, handle, 4, elements, &count));
  assert_int_equal(count, 3);
  assert_int_equal(elements[3], 7);
}

static void an_array_cannot_be_deconstructed(void **state) {
  desk_t *desk = *state;
  pond_handle_t handle = hand_over(desk, new_buffer(desk, "f32[4]"), "a"), elements[4];
  size_t count;
  assert_fails(pond_tracker_deconstruct(desk->tracker, handle, 4, elements, &count),
               POND_INVALID_ARGUMENT, "not a tuple");
  assert_int_equal(count, 0);
  assert_listing(desk, "a:16x1");
}

static void an_elements_address_counts_as_registered(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *leaf = new_buffer(desk, "f32[4]"), *view;
  assert_ok(pond_buffer_create_view(leaf, 0, shape_of(desk, "s8[4]"), &view));
  pond_handle_t tuple = hand_over(desk, TUPLE_OF(desk, leaf), "t"), handle;
  assert_fails(pond_tracker_register(desk->tracker, view, NULL, &handle), POND_ALREADY_EXISTS,
               "f32[4]");
  untrack(desk, tuple);
  hand_over(desk, view, "view");
  pond_buffer_release(leaf);
}

static void a_tuple_may_hold_an_array_and_a_view_of_its_start(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *leaf = new_buffer(desk, "f32[4]"), *view;
  assert_ok(pond_buffer_create_view(leaf, 0, shape_of(desk, "s8[4]"), &view));
  pond_handle_t elements[2];
  deconstruct(desk, hand_over(desk, TUPLE_OF(desk, leaf, view), "t"), 2, elements);
  pond_buffer_release(view);
  assert_int_equal(hand_over(desk, leaf, NULL), elements[0]);
  assert_int_equal(handle_info(desk, elements[1]).ownership, POND_VIEW);
  assert_listing(desk, "t:20x1 t.element_0:16x2 t.element_1:4x1");
}

static void donating_a_tuple_retires_the_address_of_every_element(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *input = new_buffer(desk, "(s8[1], (s8[2]))"), *found;
  pond_handle_t old = track(desk, input, "old"), olds[2], news[2];
  deconstruct(desk, old, 2, olds);
  pond_handle_t new = hand_over(desk, donate(desk, input), "new");
  pond_buffer_release(input);
  deconstruct(desk, new, 2, news);
  assert_listing(desk,
                 "old:0x1 old.element_0:0x1 old.element_1:0x1 "
                 "new:3x1 new.element_0:1x1 new.element_1:2x1");
  size_t count;
  assert_fails(pond_tracker_resolve(desk->tracker, olds[0], &found), POND_FAILED_PRECONDITION,
               "donated");
  assert_fails(pond_tracker_deconstruct(desk->tracker, olds[1], 2, news, &count),
               POND_FAILED_PRECONDITION, "donated");
  untrack(desk, old);
  untrack(desk, olds[0]);
  untrack(desk, olds[1]);
  assert_int_equal(live_blocks(desk), 4);
}

static void an_element_can_be_donated_once_its_tuple_is_unregistered(void **state) {
  desk_t *desk = *state;
  pond_handle_t tuple = hand_over(desk, new_buffer(desk, "(f32[4])"), "t"), element;
  deconstruct(desk, tuple, 1, &element);
  pond_argument_t argument = {.buffer = resolve(desk, element), .access = POND_DONATE};
  pond_launch_t *launch;
  assert_fails(pond_launch_begin(desk->rig->a, 1, &argument, &launch), POND_FAILED_PRECONDITION,
               "shared");
  untrack(desk, tuple);
  hand_over(desk, donate(desk, argument.buffer), "output");
  pond_buffer_release(argument.buffer);
  assert_listing(desk, "t.element_0:0x1 output:16x1");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DESK_ON_BOTH(unregistering_a_tuple_releases_its_elements_recursively),
      DESK_ON_BOTH(a_shared_element_goes_once_with_its_last_tuple),
      DESK_ON_BOTH(element_handles_are_tagged_and_outlive_the_tuples),
      DESK_ON_BOTH(a_nested_tuple_is_deconstructed_in_turn),
      DESK_ON_BOTH(the_deepest_tuple_is_deconstructed_to_its_leaf),
      DESK_ON_BOTH(an_element_that_has_a_handle_keeps_it_and_its_tag),
      DESK_ON_BOTH(a_repeated_leaf_gives_one_handle_with_a_registration_for_each_place),
      DESK_ON_BOTH(an_element_outlives_its_own_handle_and_then_gets_a_new_one),
      DESK_ON_BOTH(empty_elements_each_get_a_handle),
      DESK_ON_BOTH(too_little_room_gives_the_count_and_registers_nothing),
      DESK_ON_BOTH(an_array_cannot_be_deconstructed),
      DESK_ON_BOTH(an_elements_address_counts_as_registered),
      DESK_ON_BOTH(a_tuple_may_hold_an_array_and_a_view_of_its_start),
      DESK_ON_BOTH(donating_a_tuple_retires_the_address_of_every_element),
      DESK_ON_BOTH(an_element_can_be_donated_once_its_tuple_is_unregistered),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
