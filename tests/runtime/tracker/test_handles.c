/* Registering, resolving, unregistering and listing arrays. */
#include <string.h>

#include "desk.h"

static pond_buffer_t *borrow(pond_device_t *device, void *address, pond_shape_t *shape) {
  pond_memory_t memory = {sizeof memory, device, address, .size = 64};
  pond_buffer_t *buffer;
  assert_ok(pond_buffer_wrap(&memory, shape, &buffer));
  return buffer;
}

static void a_handle_keeps_its_buffer_until_it_is_unregistered(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *buffer = new_buffer(desk, "f32[2,3]");
  pond_handle_t handle = hand_over(desk, buffer, "weights");
  assert_int_equal(live_blocks(desk), 1);
  assert_ptr_equal(resolve(desk, handle), buffer);
  pond_buffer_release(buffer);
  untrack(desk, handle);
  assert_int_equal(live_blocks(desk), 0);
}

static void a_buffer_can_be_registered_before_it_is_defined(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *buffer;
  assert_ok(pond_buffer_create(desk->rig->pool, shape_of(desk, "f32[4]"), NULL, &buffer));
  pond_handle_t handle = track(desk, buffer, NULL);
  assert_int_equal(handle_info(desk, handle).flags, POND_MEMORY_UNDEFINED);
  assert_ok(pond_buffer_define(buffer, 0, NULL));
  assert_int_equal(handle_info(desk, handle).flags, 0);
  pond_buffer_release(buffer);
}

static void registering_again_gives_the_same_handle_and_counts(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *buffer = new_buffer(desk, "f32[4]");
  pond_handle_t handle = track(desk, buffer, "first");
  assert_int_equal(track(desk, buffer, "second"), handle);
  assert_int_equal(hand_over(desk, buffer, NULL), handle);
  assert_listing(desk, "first:16x3");
  untrack(desk, handle);
  untrack(desk, handle);
  assert_listing(desk, "first:16x1");
  untrack(desk, handle);
  assert_released(desk, handle);
}

static void another_buffer_at_the_address_gets_the_first_ones_handle(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *first = new_buffer(desk, "f32[16]");
  pond_buffer_t *second =
      borrow(desk->rig->device, buffer_info(first).address, shape_of(desk, "f32[16]"));
  int deleted = 0;
  assert_ok(pond_buffer_on_delete(second, count_up, &deleted));
  pond_handle_t handle = hand_over(desk, first, "first");
  assert_int_equal(hand_over(desk, second, "second"), handle);
  assert_int_equal(deleted, 1);
  assert_int_equal(handle_info(desk, handle).ownership, POND_OWNED);
  assert_listing(desk, "first:64x2");
}

static void the_same_address_with_another_shape_is_refused(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *buffer = new_buffer(desk, "f32[4]");
  pond_handle_t handle = track(desk, buffer, "whole"), refused = 1;
  const char *others[] = {"s32[4]", "f32[2,2]", "f32[3]", "f32[]"};
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    pond_buffer_t *view;
    assert_ok(pond_buffer_create_view(buffer, 0, shape_of(desk, others[i]), &view));
    assert_fails(pond_tracker_register(desk->tracker, view, "view", &refused), POND_ALREADY_EXISTS,
                 others[i]);
    assert_non_null(strstr(pond_last_error(), "f32[4]"));
    assert_int_equal(refused, 0);
    pond_buffer_release(view);
  }
  assert_listing(desk, "whole:16x1");

  untrack(desk, handle);
  pond_buffer_t *view;
  assert_ok(pond_buffer_create_view(buffer, 0, shape_of(desk, "s32[4]"), &view));
  assert_int_not_equal(hand_over(desk, view, "view"), handle);
  pond_buffer_release(buffer);
}

static void a_view_further_in_has_a_handle_of_its_own(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *buffer = new_buffer(desk, "f32[4]"), *view;
  assert_ok(pond_buffer_create_view(buffer, 8, shape_of(desk, "f32[2]"), &view));
  pond_handle_t whole = hand_over(desk, buffer, "whole"), part = hand_over(desk, view, "part");
  untrack(desk, whole);
  assert_listing(desk, "part:8x1");
  assert_int_equal(live_blocks(desk), 1);
  untrack(desk, part);
  assert_int_equal(live_blocks(desk), 0);
}

static void the_same_address_on_another_device_is_another_handle(void **state) {
  desk_t *desk = *state;
  pond_device_t *other = new_sim(0);
  void *address = new_raw(desk, 64);
  pond_handle_t here =
      hand_over(desk, borrow(desk->rig->device, address, shape_of(desk, "f32[4]")), "here");
  pond_handle_t there = hand_over(desk, borrow(other, address, shape_of(desk, "s8[3]")), "there");
  assert_ptr_equal(handle_info(desk, here).device, desk->rig->device);
  assert_ptr_equal(handle_info(desk, there).device, other);
  pond_device_release(other);
  assert_listing(desk, "here:16x1 there:3x1");
}

static void null_is_never_the_same_address(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *empty = new_buffer(desk, "f32[0]");
  assert_null(buffer_info(empty).address);
  pond_handle_t first = track(desk, empty, "a");
  assert_int_not_equal(hand_over(desk, empty, "b"), first);
  hand_over(desk, new_buffer(desk, "s8[3,0]"), "c");
  hand_over(desk, new_buffer(desk, "()"), "d");
  untrack(desk, first);
  assert_listing(desk, "b:0x1 c:0x1 d:0x1");
}

static void an_output_never_gets_its_inputs_handle(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *input = new_buffer(desk, "f32[4]"), *found;
  void *address = buffer_info(input).address;
  pond_handle_t old = track(desk, input, "input"), refused;
  pond_buffer_t *output = donate(desk, input);
  pond_handle_t new = track(desk, output, "output");
  assert_int_not_equal(new, old);
  assert_ptr_equal(handle_info(desk, new).address, address);
  assert_fails(pond_tracker_resolve(desk->tracker, old, &found), POND_FAILED_PRECONDITION,
               "donated");
  assert_null(found);
  assert_fails(pond_tracker_register(desk->tracker, input, NULL, &refused),
               POND_FAILED_PRECONDITION, "donated");
  assert_listing(desk, "input:0x1 output:16x1");

  /* The dead input must take neither the memory nor the address with it. */
  pond_buffer_release(input);
  untrack(desk, old);
  assert_int_equal(live_blocks(desk), 1);
  assert_int_equal(hand_over(desk, output, NULL), new);
}

static void an_output_may_have_another_shape_than_its_registered_input(void **state) {
  desk_t *desk = *state;
  pond_argument_t argument = {new_buffer(desk, "f32[4]"), POND_DONATE, shape_of(desk, "s8[16]"),
                              NULL};
  pond_handle_t old = hand_over(desk, argument.buffer, "input");
  pond_launch_t *launch;
  pond_buffer_t *output;
  assert_ok(pond_launch_begin(desk->rig->a, 1, &argument, &launch));
  assert_ok(pond_launch_commit(launch, NULL, &output, NULL));
  assert_int_not_equal(hand_over(desk, output, "output"), old);
}

static void an_aborted_donation_retires_nothing(void **state) {
  desk_t *desk = *state;
  pond_argument_t argument = {.buffer = new_buffer(desk, "f32[4]"), .access = POND_DONATE};
  pond_handle_t handle = track(desk, argument.buffer, "kept");
  pond_launch_t *launch;
  assert_ok(pond_launch_begin(desk->rig->a, 1, &argument, &launch));
  assert_int_equal(track(desk, argument.buffer, NULL), handle);
  pond_launch_abort(launch);
  assert_int_equal(hand_over(desk, argument.buffer, NULL), handle);
  assert_listing(desk, "kept:16x3");
}

static void assert_every_call_fails(desk_t *desk, pond_handle_t handle, pond_status_t status,
                                    const char *words) {
  pond_buffer_t *buffer;
  pond_handle_t element;
  size_t count;
  assert_fails(pond_tracker_resolve(desk->tracker, handle, &buffer), status, words);
  assert_null(buffer);
  assert_fails(pond_tracker_unregister(desk->tracker, handle), status, words);
  assert_fails(pond_tracker_deconstruct(desk->tracker, handle, 1, &element, &count), status, words);
}

static void never_issued_is_told_from_already_released(void **state) {
  desk_t *desk = *state;
  assert_every_call_fails(desk, 1, POND_NOT_FOUND, "never issued");
  pond_handle_t dead = hand_over(desk, new_buffer(desk, "f32[4]"), "dead");
  pond_handle_t live = hand_over(desk, new_buffer(desk, "f32[4]"), "live");
  untrack(desk, dead);
  assert_every_call_fails(desk, dead, POND_FAILED_PRECONDITION, "already been released");
  const pond_handle_t made_up[] = {0, live + 1, live + (UINT64_C(1) << 32), UINT64_MAX};
  for (size_t i = 0; i < COUNT_OF(made_up); i++) {
    assert_every_call_fails(desk, made_up[i], POND_NOT_FOUND, "never issued");
  }
  assert_listing(desk, "live:16x1");
}

static void a_handle_is_not_reused_when_its_buffer_or_address_is(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *buffer = new_buffer(desk, "f32[4]");
  void *address = buffer_info(buffer).address;
  pond_handle_t first = track(desk, buffer, NULL);
  untrack(desk, first);
  pond_handle_t second = hand_over(desk, buffer, NULL);
  untrack(desk, second);
  pond_handle_t third = hand_over(desk, new_buffer(desk, "f32[4]"), NULL);
  assert_ptr_equal(handle_info(desk, third).address, address);
  assert_released(desk, first);
  assert_released(desk, second);
}

static void a_resolved_buffer_outlives_its_handle_and_the_tracker(void **state) {
  desk_t *desk = *state;
  pond_handle_t first = hand_over(desk, new_buffer(desk, "f32[4]"), NULL);
  pond_handle_t second = hand_over(desk, new_buffer(desk, "s8[5]"), NULL);
  pond_buffer_t *a = resolve(desk, first), *b = resolve(desk, second);
  untrack(desk, first);
  pond_tracker_release(desk->tracker);
  desk->tracker = NULL;
  assert_int_equal(live_blocks(desk), 2);
  assert_int_equal(buffer_info(a).size, 16);
  assert_int_equal(buffer_info(b).size, 5);
  pond_buffer_release(a);
  pond_buffer_release(b);
}

static void releasing_the_tracker_takes_back_every_registration(void **state) {
  desk_t *desk = *state;
  for (int i = 0; i < 40; i++) {
    pond_buffer_t *tuple = new_buffer(desk, "(f32[4], (s8[3]))");
    pond_handle_t elements[2];
    deconstruct(desk, track(desk, tuple, "tuple"), 2, elements);
    hand_over(desk, tuple, NULL);
  }
  assert_int_equal(live_blocks(desk), 160);
  pond_tracker_release(desk->tracker);
  desk->tracker = NULL;
  assert_int_equal(live_blocks(desk), 0);
}

static void trackers_know_nothing_of_each_other(void **state) {
  desk_t *desk = *state;
  pond_tracker_t *other;
  assert_ok(pond_tracker_create(&other));
  pond_buffer_t *buffer = new_buffer(desk, "f32[4]");
  pond_handle_t ours = hand_over(desk, buffer, "ours"), theirs;
  assert_fails(pond_tracker_unregister(other, ours), POND_NOT_FOUND, "never issued");
  assert_ok(pond_tracker_register(other, buffer, "theirs", &theirs));
  assert_fails(pond_tracker_unregister(other, ours), POND_NOT_FOUND, "never issued");
  pond_tracker_release(other);
  assert_listing(desk, "ours:16x1");
  assert_int_equal(live_blocks(desk), 1);
}

static void a_tag_is_copied_and_may_be_null(void **state) {
  desk_t *desk = *state;
  char tag[] = "100%s";
  hand_over(desk, new_buffer(desk, "s4[3]"), tag);
  hand_over(desk, new_buffer(desk, "(f64[2], (pred[3]))"), NULL);
  tag[0] = '\0';
  assert_listing(desk, "100%s:2x1 :19x1");
}

typedef struct {
  desk_t *desk;
  pond_handle_t handles[100];
  size_t visits;
} visitor_t;

/* Its first visit releases every handle and makes a new one, and none of that may show. */
static void visit_and_meddle(const pond_handle_info_t *info, void *arg) {
  visitor_t *visitor = arg;
  desk_t *desk = visitor->desk;
  if (visitor->visits == 0) {
    for (size_t i = 0; i < COUNT_OF(visitor->handles); i++) untrack(desk, visitor->handles[i]);
    hand_over(desk, new_buffer(desk, "s8[1]"), "late");
  }
  assert_true(visitor->visits < COUNT_OF(visitor->handles));
  assert_int_equal(info->struct_size, sizeof *info);
  assert_int_equal(info->handle, visitor->handles[visitor->visits++]);
  assert_string_equal(info->tag, "early");
  assert_ptr_equal(info->device, desk->rig->device);
  char text[16];
  pond_shape_print(info->shape, text, sizeof text);
  assert_string_equal(text, "f32[4]");
}

static void a_listing_is_of_one_instant_oldest_first_and_holds_no_lock(void **state) {
  desk_t *desk = *state;
  visitor_t visitor = {.desk = desk};
  for (size_t i = 0; i < COUNT_OF(visitor.handles); i++) {
    visitor.handles[i] = hand_over(desk, new_buffer(desk, "f32[4]"), "early");
  }
  /* So that only the listing keeps the shapes that it shows. */
  while (desk->shape_count) pond_shape_release(desk->shapes[--desk->shape_count]);
  assert_ok(pond_tracker_list(desk->tracker, visit_and_meddle, &visitor));
  assert_int_equal(visitor.visits, COUNT_OF(visitor.handles));
  assert_listing(desk, "late:1x1");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DESK_ON_BOTH(a_handle_keeps_its_buffer_until_it_is_unregistered),
      DESK_ON_BOTH(a_buffer_can_be_registered_before_it_is_defined),
      DESK_ON_BOTH(registering_again_gives_the_same_handle_and_counts),
      DESK_ON_BOTH(another_buffer_at_the_address_gets_the_first_ones_handle),
      DESK_ON_BOTH(the_same_address_with_another_shape_is_refused),
      DESK_ON_BOTH(a_view_further_in_has_a_handle_of_its_own),
      DESK_ON_BOTH(the_same_address_on_another_device_is_another_handle),
      DESK_ON_BOTH(null_is_never_the_same_address),
      DESK_ON_BOTH(an_output_never_gets_its_inputs_handle),
      DESK_ON_BOTH(an_output_may_have_another_shape_than_its_registered_input),
      DESK_ON_BOTH(an_aborted_donation_retires_nothing),
      DESK_ON_BOTH(never_issued_is_told_from_already_released),
      DESK_ON_BOTH(a_handle_is_not_reused_when_its_buffer_or_address_is),
      DESK_ON_BOTH(a_resolved_buffer_outlives_its_handle_and_the_tracker),
      DESK_ON_BOTH(releasing_the_tracker_takes_back_every_registration),
      DESK_ON_BOTH(trackers_know_nothing_of_each_other),
      DESK_ON_BOTH(a_tag_is_copied_and_may_be_null),
      DESK_ON_BOTH(a_listing_is_of_one_instant_oldest_first_and_holds_no_lock),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
