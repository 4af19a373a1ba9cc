/* Tuples: sharing, nesting, elements by path, and the table of addresses. */
#include "buffer/kit.h"

#define NESTED "(f32[2,3], (s32[], pred[8], ()), u8[0])"

/* NOLINTNEXTLINE(misc-no-recursion): it follows the nesting of a shape */
static void assert_tables_are_right(pond_buffer_t *buffer) {
  pond_shape_info_t about = {.struct_size = sizeof about};
  assert_ok(pond_shape_get_info(info(buffer).shape, &about));
  if (about.type != POND_TYPE_TUPLE) return;
  assert_int_equal(info(buffer).size, 8 * about.element_count);
  const uint64_t *table = info(buffer).address;
  for (size_t i = 0; i < about.element_count; i++) {
    pond_buffer_t *inner = element(buffer, i);
    assert_int_equal(table[i], (uintptr_t)info(inner).address);
    assert_tables_are_right(inner);
  }
}

static void creating_a_tuple_allocates_every_array_and_table(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *tuple = undefined(rig->pool, NESTED, rig->a);
  assert_int_equal(pool_stats(rig->pool).live_bytes, (24 + 4 + 8) + (3 + 3) * 8);
  assert_int_equal(info(tuple).ownership, POND_OWNED);
  assert_int_equal(info(tuple).flags, POND_MEMORY_UNDEFINED);
  assert_ok(await(write_on(rig->b, tuple)));
  if (rig->on_host) assert_tables_are_right(tuple);
}

static void a_tuple_shares_its_elements_and_may_repeat_them(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *x = defined(rig->pool, "f32[4]", rig->a), *y = wrap_static(rig, NULL, 0);
  pond_buffer_t *inner = pair(rig, x, y), *outer = pair(rig, pair(rig, inner, x), inner);
  assert_true(
      pond_shape_equal(info(outer).shape, shape("(((f32[4], u8[64]), f32[4]), (f32[4], u8[64]))")));
  assert_int_equal(live_blocks(rig), 4);
  assert_ptr_equal(info(element(element(outer, 1), 0)).address, info(x).address);
  assert_ok(await(read_on(rig->b, outer)));
  if (rig->on_host) assert_tables_are_right(outer);
}

static void a_path_leads_to_any_element(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *tuple = undefined(rig->pool, NESTED, rig->a), *found;
  assert_ok(pond_buffer_element(tuple, 0, NULL, &found));
  assert_ptr_equal(keep_buffer(found), tuple);
  assert_ok(pond_buffer_element(tuple, 2, (size_t[]){1, 1}, &found));
  assert_true(pond_shape_equal(info(keep_buffer(found)).shape, shape("pred[8]")));
  assert_ptr_equal(info(found).address, info(element(element(tuple, 1), 1)).address);

  static const size_t nowhere[][3] = {{3, 0, 0}, {0, 0, 0}, {1, 2, 0}, {1, SIZE_MAX, 0}};
  for (size_t i = 0; i < COUNT_OF(nowhere); i++) {
    assert_fails(pond_buffer_element(tuple, 3, nowhere[i], &found), POND_NOT_FOUND, "");
    assert_null(found);
  }
}

static void an_element_outlives_its_tuple_alone(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *tuple = defined(rig->pool, NESTED, rig->a), *first = element(tuple, 0);
  drop(tuple);
  assert_int_equal(pool_stats(rig->pool).live_bytes, 24);
  assert_ok(await(read_on(rig->b, first)));
}

static void a_repeated_leaf_is_freed_once_after_the_tuples_uses(void **state) {
  rig_t *rig = *state;
  probe_t *deleter = new_probe();
  pond_buffer_t *leaf = wrap_static(rig, deleter, 0), *inner = pair(rig, leaf, leaf);
  pond_buffer_t *outer = pair(rig, inner, inner);
  pond_event_t *use = by_hand();
  assert_ok(pond_buffer_add_use(outer, use));
  rig_finish(rig);
  drop(leaf);
  drop(inner);
  drop(outer);
  assert_int_equal(deleter->calls, 0);
  assert_int_equal(live_blocks(rig), 2);
  succeed(use);
  assert_int_equal(deleter->calls, 1);
  assert_int_equal(live_blocks(rig), 0);
}

static void a_reader_waits_for_the_table(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *leaf = wrap_static(rig, NULL, 0);
  gate_t *stall = rig_stall(rig, rig->c);
  pond_buffer_t *tuple = pair(rig, leaf, leaf);
  assert_false(is_done(definition(tuple)));
  assert_true(is_done(definition(element(tuple, 0))));
  read_on(rig->a, tuple);
  assert_true(rig_runs_after(rig, rig->a, stall));
}

static void a_reader_waits_for_the_deepest_element(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *ready = wrap_static(rig, NULL, 0);
  gate_t *stall = rig_stall(rig, rig->a);
  pond_buffer_t *slow = defined(rig->pool, "f32[4]", rig->a);
  pond_buffer_t *tuple = pair(rig, ready, pair(rig, ready, slow));
  assert_true(rig_runs_despite(rig->c, stall));
  assert_false(is_done(definition(tuple)));
  read_on(rig->b, tuple);
  assert_true(rig_runs_after(rig, rig->b, stall));
}

/* The stream reads the host's copy of the table only when it gets there. */
static void a_tuple_can_be_released_before_its_table_is_written(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *leaf = wrap_static(rig, NULL, 0);
  rig_stall(rig, rig->c);
  pond_buffer_t *tuple = pair(rig, leaf, leaf);
  void *table = info(tuple).address;
  drop(tuple);
  uint64_t *reused = (uint64_t *)rig_alloc(rig, 16, rig->c);
  assert_ptr_equal(reused, table);
  rig_finish(rig);
  if (rig->on_host) assert_int_equal(reused[1], (uintptr_t)info(leaf).address);
}

static void a_tuple_is_defined_when_all_its_arrays_are(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *tuple = undefined(rig->pool, "(f32[], (s8[]))", rig->a);
  write_on(rig->a, element(tuple, 0));
  pond_event_t *event;
  const pond_status_t status = POND_FAILED_PRECONDITION;
  assert_fails(pond_buffer_definition(tuple, &event), status, "s8[] has no definition");
  assert_fails(try_access(rig->a, tuple, POND_READ), status, "s8[] has no definition");
  assert_fails(pond_buffer_define(tuple, 0, NULL), status, "f32[] has a definition");
  assert_int_equal(info(tuple).flags, POND_MEMORY_UNDEFINED);

  pond_event_t *writing = by_hand();
  assert_ok(pond_buffer_define(element(tuple, 1), 1, &writing));
  assert_int_equal(info(tuple).flags, 0);
  assert_false(is_done(definition(element(element(tuple, 1), 0))));
  succeed(writing);
  assert_ok(await(definition(tuple)));
}

static void a_tuple_has_the_flags_of_any_of_its_arrays(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *constant = wrap_static(rig, NULL, POND_MEMORY_READ_ONLY);
  pond_buffer_t *tuple =
      pair(rig, undefined(rig->pool, "f32[]", NULL), pair(rig, constant, constant));
  assert_int_equal(info(tuple).flags, POND_MEMORY_READ_ONLY | POND_MEMORY_UNDEFINED);
}

static void a_repeated_leaf_cannot_be_written_twice_at_once(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *leaf = undefined(rig->pool, "f32[]", rig->a);
  assert_fails(try_access(rig->a, pair(rig, leaf, leaf), POND_WRITE), POND_INVALID_ARGUMENT,
               "twice");
  assert_ok(await(write_on(rig->a, leaf)));
}

static void the_empty_tuple_is_defined_and_takes_no_memory(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *tuple;
  assert_ok(pond_buffer_create_tuple(rig->pool, 0, NULL, NULL, &tuple));
  assert_true(pond_shape_equal(info(keep_buffer(tuple)).shape, shape("()")));
  assert_true(is_done(definition(tuple)));
  assert_int_equal(live_blocks(rig), 0);
  assert_ok(await(definition(donate_on(rig->a, tuple))));
}

static void tuples_nest_to_the_stated_depth(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *leaf = defined(rig->pool, "f32[]", rig->a), *tuple = leaf, *found;
  for (int depth = 0; depth < POND_SHAPE_MAX_DEPTH; depth++) {
    assert_ok(pond_buffer_create_tuple(rig->pool, 1, &tuple, rig->a, &found));
    tuple = keep_buffer(found);
  }
  assert_fails(pond_buffer_create_tuple(rig->pool, 1, &tuple, rig->a, &found),
               POND_INVALID_ARGUMENT, "64");
  static const size_t path[POND_SHAPE_MAX_DEPTH];
  assert_ok(pond_buffer_element(tuple, POND_SHAPE_MAX_DEPTH, path, &found));
  assert_ptr_equal(keep_buffer(found), leaf);
  assert_ok(await(definition(donate_on(rig->b, tuple))));
}

static void a_use_that_one_element_refuses_goes_to_none(void **state) {
  rig_t *rig = *state;
  probe_t *deleted = new_probe();
  pond_buffer_t *first = wrap_static(rig, deleted, 0);
  pond_buffer_t *second = undefined(rig->pool, "u8[64]", rig->a), *tuple = pair(rig, first, second);
  pond_launch_t *launch = begin(rig->a, second, POND_WRITE);
  assert_fails(pond_buffer_add_use(tuple, by_hand()), POND_FAILED_PRECONDITION, "being written");
  pond_launch_abort(launch);
  rig_finish(rig);
  drop(tuple);
  drop(first);
  assert_int_equal(deleted->calls, 1);
}

int main(void) {
  const struct CMUnitTest tuples[] = {
      WITH_BOTH(a_use_that_one_element_refuses_goes_to_none),
      WITH_BOTH(creating_a_tuple_allocates_every_array_and_table),
      WITH_BOTH(a_tuple_shares_its_elements_and_may_repeat_them),
      WITH_BOTH(a_path_leads_to_any_element),
      WITH_BOTH(an_element_outlives_its_tuple_alone),
      WITH_BOTH(a_repeated_leaf_is_freed_once_after_the_tuples_uses),
      WITH_BOTH(a_reader_waits_for_the_table),
      WITH_BOTH(a_reader_waits_for_the_deepest_element),
      WITH_BOTH(a_tuple_can_be_released_before_its_table_is_written),
      WITH_BOTH(a_tuple_is_defined_when_all_its_arrays_are),
      WITH_BOTH(a_tuple_has_the_flags_of_any_of_its_arrays),
      WITH_BOTH(a_repeated_leaf_cannot_be_written_twice_at_once),
      WITH_BOTH(the_empty_tuple_is_defined_and_takes_no_memory),
      WITH_BOTH(tuples_nest_to_the_stated_depth),
  };
  return cmocka_run_group_tests(tuples, NULL, NULL);
}
