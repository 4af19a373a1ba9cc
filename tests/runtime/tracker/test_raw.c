/* Registering raw memory: arrays, and tuples that are read from their tables. */
#include <stdio.h>
#include <string.h>

#include "desk.h"

/* The registration fails, and leaves the handles and all the memory as they were. */
static void assert_refused(desk_t *desk, pond_memory_t memory, const char *shape,
                           pond_status_t status, const char *words) {
  char before[256];
  assert_true(snprintf(before, sizeof before, "%s", listing(desk)) < (int)sizeof before);
  uint64_t blocks = live_blocks(desk);
  pond_handle_t handle = 1;
  pond_shape_t *parsed = shape_of(desk, shape);
  assert_fails(pond_tracker_register_memory(desk->tracker, &memory, parsed, "bad", &handle), status,
               words);
  assert_int_equal(handle, 0);
  assert_listing(desk, before);
  assert_int_equal(desk->deletions, 0);
  assert_int_equal(live_blocks(desk), blocks);
}

/* A block that the rig does not free. */
static void *raw_block(desk_t *desk, size_t size) {
  void *block;
  assert_ok(pond_pool_alloc(desk->rig->pool, size, NULL, &block));
  return block;
}

static void **new_pair_block(desk_t *desk, void *first, void *second) {
  void **table = raw_block(desk, 16);
  table[0] = first;
  table[1] = second;
  return table;
}

/* ---- Arrays ---- */

static void raw_memory_is_deleted_at_the_last_unregistering(void **state) {
  desk_t *desk = *state;
  void *address = new_raw(desk, 64);
  pond_handle_t handle = track_memory(desk, with_deleter(desk, address, 64), "f32[4]");
  assert_int_equal(track_memory(desk, with_deleter(desk, address, 16), "f32[4]"), handle);
  assert_ptr_equal(handle_info(desk, handle).address, address);
  assert_int_equal(handle_info(desk, handle).ownership, POND_ADOPTED);
  assert_listing(desk, "raw:16x2");
  untrack(desk, handle);
  assert_int_equal(desk->deletions, 0);
  untrack(desk, handle);
  assert_int_equal(deletions_of(desk, address), 1);
}

static void a_raw_block_goes_back_to_its_pool(void **state) {
  desk_t *desk = *state;
  pond_handle_t handle = track_memory(desk, from_pool(desk, raw_block(desk, 16), 16), "f32[4]");
  assert_int_equal(live_blocks(desk), 1);
  untrack(desk, handle);
  assert_int_equal(live_blocks(desk), 0);
}

static void an_address_is_freed_only_as_its_first_registration_said(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *owned = new_buffer(desk, "f32[4]");
  pond_memory_t again = with_deleter(desk, buffer_info(owned).address, 16);
  pond_handle_t handle = hand_over(desk, owned, "owned");
  assert_int_equal(track_memory(desk, again, "f32[4]"), handle);
  untrack(desk, handle);
  untrack(desk, handle);
  assert_int_equal(live_blocks(desk), 0);

  pond_memory_t adopted = with_deleter(desk, new_raw(desk, 16), 16), borrowed = adopted;
  borrowed.deleter = NULL;
  handle = track_memory(desk, borrowed, "f32[4]");
  assert_int_equal(track_memory(desk, adopted, "f32[4]"), handle);
  assert_int_equal(handle_info(desk, handle).ownership, POND_BORROWED);
  untrack(desk, handle);
  untrack(desk, handle);
  assert_int_equal(desk->deletions, 0);
}

static void raw_null_is_a_new_handle_and_a_deletion_each_time(void **state) {
  desk_t *desk = *state;
  pond_handle_t first = track_memory(desk, with_deleter(desk, NULL, 0), "f32[0]");
  pond_handle_t second = track_memory(desk, with_deleter(desk, NULL, 0), "f32[0]");
  untrack(desk, first);
  assert_int_equal(desk->deletions, 1);
  untrack(desk, second);
  assert_int_equal(desk->deletions, 2);
}

static void a_raw_array_that_does_not_fit_stays_the_callers(void **state) {
  desk_t *desk = *state;
  char *block = rig_alloc(desk->rig, 16, NULL), *raw = new_raw(desk, 16);
  assert_refused(desk, with_deleter(desk, raw, 15), "f32[4]", POND_INVALID_ARGUMENT, "15 bytes");
  assert_refused(desk, from_pool(desk, block, 20), "f32[5]", POND_INVALID_ARGUMENT, "live block");
  assert_refused(desk, from_pool(desk, block + 4, 4), "f32[]", POND_INVALID_ARGUMENT, "live block");
  assert_refused(desk, from_pool(desk, raw, 16), "f32[4]", POND_INVALID_ARGUMENT, "live block");
  track_memory(desk, with_deleter(desk, raw, 16), "f32[4]");
  assert_refused(desk, with_deleter(desk, raw, 16), "s32[4]", POND_ALREADY_EXISTS, "f32[4]");
}

static void registering_a_raw_array_does_not_wait_for_its_definition(void **state) {
  desk_t *desk = *state;
  pond_memory_t memory = with_deleter(desk, new_raw(desk, 16), 16);
  assert_ok(pond_event_create(&memory.definition));
  untrack(desk, track_memory(desk, memory, "f32[4]"));
  assert_int_equal(desk->deletions, 0);
  assert_ok(pond_event_complete(memory.definition, POND_OK, NULL));
  assert_int_equal(desk->deletions, 1);
  pond_event_release(memory.definition);
}

/* ---- Tuples ---- */

static void raw_elements_are_read_from_nested_tables(void **state) {
  desk_t *desk = *state;
  void *a = new_raw(desk, 16), *b = new_raw(desk, 3), *c = new_raw(desk, 8);
  void *inner = RAW_TABLE(desk, a, b), *outer = RAW_TABLE(desk, inner, c);
  pond_handle_t handle =
      track_memory(desk, with_deleter(desk, outer, 16), "((f32[4], s8[3]), f64[])");
  pond_handle_t elements[2], leaves[2];
  deconstruct(desk, handle, 2, elements);
  deconstruct(desk, elements[0], 2, leaves);
  assert_ptr_equal(handle_info(desk, elements[0]).address, inner);
  assert_ptr_equal(handle_info(desk, elements[1]).address, c);
  assert_ptr_equal(handle_info(desk, leaves[0]).address, a);
  assert_ptr_equal(handle_info(desk, leaves[1]).address, b);

  untrack(desk, elements[0]);
  untrack(desk, elements[1]);
  untrack(desk, leaves[0]);
  assert_int_equal(desk->deletions, 0);
  untrack(desk, handle);
  assert_int_equal(desk->deletions, 4);
  assert_int_equal(deletions_of(desk, b), 0);
  untrack(desk, leaves[1]);
  assert_int_equal(deletions_of(desk, b), 1);
}

static void an_address_in_many_places_is_deleted_once(void **state) {
  desk_t *desk = *state;
  void *leaf = new_raw(desk, 16), *inner = RAW_TABLE(desk, leaf, leaf);
  pond_memory_t memory = with_deleter(desk, RAW_TABLE(desk, inner, leaf, inner), 24);
  const char *shape = "((f32[4], f32[4]), f32[4], (f32[4], f32[4]))";
  pond_handle_t handle = track_memory(desk, memory, shape);
  assert_int_equal(track_memory(desk, memory, shape), handle);
  untrack(desk, handle);
  untrack(desk, handle);
  assert_int_equal(desk->deletions, 3);
  assert_int_equal(deletions_of(desk, leaf), 1);
}

static void an_element_of_two_raw_tuples_goes_with_the_last(void **state) {
  desk_t *desk = *state;
  void *leaf = new_raw(desk, 16);
  pond_handle_t a = track_memory(desk, with_deleter(desk, RAW_TABLE(desk, leaf), 8), "(f32[4])");
  pond_handle_t b = track_memory(desk, with_deleter(desk, RAW_TABLE(desk, leaf), 8), "(f32[4])");
  pond_handle_t alone = track_memory(desk, with_deleter(desk, leaf, 16), "f32[4]");
  untrack(desk, a);
  untrack(desk, alone);
  assert_int_equal(deletions_of(desk, leaf), 0);
  untrack(desk, b);
  assert_int_equal(deletions_of(desk, leaf), 1);
}

static void a_raw_table_may_point_at_a_registered_buffer(void **state) {
  desk_t *desk = *state;
  pond_buffer_t *owned = new_buffer(desk, "(f32[4])");
  void *table = RAW_TABLE(desk, buffer_info(owned).address);
  pond_handle_t inner = hand_over(desk, owned, "owned"), element;
  pond_handle_t outer = track_memory(desk, with_deleter(desk, table, 8), "((f32[4]))");
  deconstruct(desk, outer, 1, &element);
  assert_int_equal(element, inner);
  untrack(desk, inner);
  untrack(desk, inner);
  assert_int_equal(live_blocks(desk), 2);
  untrack(desk, outer);
  assert_int_equal(live_blocks(desk), 0);
  assert_int_equal(desk->deletions, 1);
}

static void a_raw_tuple_of_blocks_goes_back_to_its_pool(void **state) {
  desk_t *desk = *state;
  void *leaf = raw_block(desk, 100);
  void *table = new_pair_block(desk, new_pair_block(desk, leaf, NULL), leaf);
  pond_handle_t handle = track_memory(desk, from_pool(desk, table, 16), "((f32[4], ()), f32[4])");
  assert_int_equal(live_blocks(desk), 3);
  untrack(desk, handle);
  assert_int_equal(live_blocks(desk), 0);
}

static void a_raw_tuple_can_be_read_and_donated(void **state) {
  desk_t *desk = *state;
  char *a = memcpy(new_raw(desk, 2), "ab", 2), *b = memcpy(new_raw(desk, 2), "c", 2), text[4];
  pond_memory_t memory = with_deleter(desk, RAW_TABLE(desk, a, RAW_TABLE(desk, b)), 16);
  pond_handle_t handle = track_memory(desk, memory, "(u8[2], (u8[2]))");
  pond_buffer_t *input = resolve(desk, handle), *output = donate(desk, input);
  pond_buffer_release(input);
  untrack(desk, handle);
  assert_ok(pond_buffer_copy_to_host(text, output, sizeof text, NULL, NULL));
  assert_string_equal(text, "abc");
  assert_int_equal(desk->deletions, 0);
  pond_buffer_release(output);
  rig_finish(desk->rig);
  assert_int_equal(desk->deletions, 4);
}

static void raw_elements_have_the_flags_of_their_tuple(void **state) {
  desk_t *desk = *state;
  const uint64_t flags[] = {POND_MEMORY_READ_ONLY, POND_MEMORY_UNDEFINED};
  for (size_t i = 0; i < COUNT_OF(flags); i++) {
    pond_memory_t memory = with_deleter(desk, RAW_TABLE(desk, new_raw(desk, 16)), 8);
    memory.flags = flags[i];
    pond_handle_t element;
    deconstruct(desk, track_memory(desk, memory, "(f32[4])"), 1, &element);
    assert_int_equal(handle_info(desk, element).flags, flags[i]);
  }
}

static void a_table_is_read_only_after_its_definition(void **state) {
  desk_t *desk = *state;
  rig_t *rig = desk->rig;
  void *leaf = new_raw(desk, 16);
  pond_memory_t memory = with_deleter(desk, new_raw(desk, 8), 8);
  gate_t *stall = rig_stall(rig, rig->a);
  assert_ok(pond_stream_copy(rig->a, memory.address, &leaf, 8));
  assert_ok(pond_event_record(rig->a, &memory.definition));
  gate_open_on_wait(stall);
  pond_handle_t element;
  deconstruct(desk, track_memory(desk, memory, "(f32[4])"), 1, &element);
  assert_ptr_equal(handle_info(desk, element).address, leaf);
  pond_event_release(memory.definition);
}

static void a_table_whose_definition_failed_is_not_read(void **state) {
  desk_t *desk = *state;
  pond_memory_t memory = with_deleter(desk, RAW_TABLE(desk, (void *)8), 8);
  assert_ok(pond_event_create(&memory.definition));
  assert_ok(pond_event_complete(memory.definition, POND_DEVICE_ERROR, "The kernel crashed."));
  assert_refused(desk, memory, "((f32[4]))", POND_DEVICE_ERROR, "The kernel crashed.");
  pond_event_release(memory.definition);
}

/* ---- Tables that do not match ---- */

static void a_table_of_the_wrong_size_is_refused(void **state) {
  desk_t *desk = *state;
  void *leaf = new_raw(desk, 16);
  pond_memory_t memory = with_deleter(desk, RAW_TABLE(desk, leaf, leaf), 16);
  assert_refused(desk, memory, "(f32[4])", POND_INVALID_ARGUMENT, "16 bytes");
  assert_refused(desk, memory, "(f32[4], f32[4], f32[4])", POND_INVALID_ARGUMENT, "16 bytes");
  assert_refused(desk, memory, "()", POND_INVALID_ARGUMENT, "16 bytes");
}

static void a_null_address_in_a_table_is_refused_unless_nothing_is_there(void **state) {
  desk_t *desk = *state;
  void *inner = RAW_TABLE(desk, new_raw(desk, 16), NULL);
  pond_memory_t memory = with_deleter(desk, RAW_TABLE(desk, inner), 8);
  assert_refused(desk, memory, "((f32[4], s8[1]))", POND_INVALID_ARGUMENT, "s8[1] is NULL");
  assert_refused(desk, memory, "((f32[4], (s8[1])))", POND_INVALID_ARGUMENT, "(s8[1]) is NULL");
  untrack(desk, track_memory(desk, memory, "((f32[4], s8[0]))"));
  assert_int_equal(desk->deletions, 4);
}

static void an_address_with_two_shapes_in_a_table_is_refused(void **state) {
  desk_t *desk = *state;
  void *leaf = new_raw(desk, 16), *table = RAW_TABLE(desk, leaf, RAW_TABLE(desk, leaf));
  assert_refused(desk, with_deleter(desk, table, 16), "(f32[4], (s32[4]))", POND_INVALID_ARGUMENT,
                 "do not match");
  /* Nothing of the attempt may remain to stand in the way. */
  untrack(desk, track_memory(desk, with_deleter(desk, table, 16), "(s32[4], (s32[4]))"));
  assert_int_equal(desk->deletions, 3);
}

static void an_element_that_is_registered_with_another_shape_is_refused(void **state) {
  desk_t *desk = *state;
  void *good = new_raw(desk, 16), *bad = new_raw(desk, 16);
  pond_handle_t handle = track_memory(desk, with_deleter(desk, good, 16), "f32[4]");
  track_memory(desk, with_deleter(desk, bad, 16), "s32[4]");
  pond_memory_t memory = with_deleter(desk, RAW_TABLE(desk, good, new_raw(desk, 16), bad), 24);
  assert_refused(desk, memory, "(f32[4], f32[4], f32[4])", POND_INVALID_ARGUMENT, "s32[4]");

  /* The refused tuple no longer shares its good element. */
  pond_buffer_t *buffer = resolve(desk, handle);
  pond_buffer_release(donate(desk, buffer));
  pond_buffer_release(buffer);
}

static void a_table_that_points_at_itself_is_refused(void **state) {
  desk_t *desk = *state;
  void **table = new_raw(desk, 8);
  table[0] = table;
  assert_refused(desk, with_deleter(desk, table, 8), "(((s8[8])))", POND_INVALID_ARGUMENT,
                 "do not match");
}

static void an_element_that_is_no_large_enough_block_is_refused(void **state) {
  desk_t *desk = *state;
  rig_t *rig = desk->rig;
  void **table = (void *)rig_alloc(rig, 16, NULL);
  char *small = rig_alloc(rig, 15, NULL), *large = rig_alloc(rig, 1000, NULL);
  table[0] = rig_alloc(rig, 16, NULL);
  char *freed = rig_alloc(rig, 16, NULL);
  rig_free(rig, freed, NULL);
  /* As a nested table, the last would crash whoever read it before checking. */
  void *wrong[] = {small, large + 64, freed, new_raw(desk, 16), (void *)64};
  for (size_t i = 0; i < COUNT_OF(wrong); i++) {
    table[1] = wrong[i];
    pond_memory_t memory = from_pool(desk, table, 16);
    assert_refused(desk, memory, "(f32[4], f32[4])", POND_INVALID_ARGUMENT, "live block");
    assert_refused(desk, memory, "(f32[4], (s8[], s8[]))", POND_INVALID_ARGUMENT, "live block");
  }
}

static void an_element_that_is_being_donated_is_refused(void **state) {
  desk_t *desk = *state;
  pond_argument_t argument = {.buffer = new_buffer(desk, "f32[4]"), .access = POND_DONATE};
  hand_over(desk, argument.buffer, "input");
  pond_launch_t *launch;
  assert_ok(pond_launch_begin(desk->rig->a, 1, &argument, &launch));
  assert_refused(desk, with_deleter(desk, RAW_TABLE(desk, argument.address), 8), "(f32[4])",
                 POND_FAILED_PRECONDITION, "being donated");
  pond_launch_abort(launch);
}

static void a_raw_tuple_needs_a_device_with_memory(void **state) {
  desk_t *desk = *state;
  void *table = rig_alloc(desk->rig, 8, NULL);
  assert_refused(desk, from_pool(desk, table, 8), "(f32[4])", POND_UNAVAILABLE, "no memory");
}

static void a_nested_table_that_cannot_be_read_is_refused(void **state) {
  desk_t *desk = *state;
  void *table = RAW_TABLE(desk, (void *)(uintptr_t)4096);
  assert_refused(desk, with_deleter(desk, table, 8), "((f32[4]))", POND_INVALID_ARGUMENT,
                 "no table to read at 0x1000");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DESK_ON_BOTH(raw_memory_is_deleted_at_the_last_unregistering),
      DESK_ON_BOTH(a_raw_block_goes_back_to_its_pool),
      DESK_ON_BOTH(an_address_is_freed_only_as_its_first_registration_said),
      DESK_ON_BOTH(raw_null_is_a_new_handle_and_a_deletion_each_time),
      DESK_ON_BOTH(a_raw_array_that_does_not_fit_stays_the_callers),
      DESK_ON_BOTH(registering_a_raw_array_does_not_wait_for_its_definition),
      DESK_ON_HOST(raw_elements_are_read_from_nested_tables),
      DESK_ON_HOST(an_address_in_many_places_is_deleted_once),
      DESK_ON_HOST(an_element_of_two_raw_tuples_goes_with_the_last),
      DESK_ON_HOST(a_raw_table_may_point_at_a_registered_buffer),
      DESK_ON_HOST(a_raw_tuple_of_blocks_goes_back_to_its_pool),
      DESK_ON_HOST(a_raw_tuple_can_be_read_and_donated),
      DESK_ON_HOST(raw_elements_have_the_flags_of_their_tuple),
      DESK_ON_HOST(a_table_is_read_only_after_its_definition),
      DESK_ON_HOST(a_table_whose_definition_failed_is_not_read),
      DESK_ON_HOST(a_table_of_the_wrong_size_is_refused),
      DESK_ON_HOST(a_null_address_in_a_table_is_refused_unless_nothing_is_there),
      DESK_ON_HOST(an_address_with_two_shapes_in_a_table_is_refused),
      DESK_ON_HOST(an_element_that_is_registered_with_another_shape_is_refused),
      DESK_ON_HOST(a_table_that_points_at_itself_is_refused),
      DESK_ON_HOST(an_element_that_is_no_large_enough_block_is_refused),
      DESK_ON_HOST(an_element_that_is_being_donated_is_refused),
      DESK_ON_HOST(a_nested_table_that_cannot_be_read_is_refused),
      DESK_ON_SIM(a_raw_tuple_needs_a_device_with_memory),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
