/* The memory under an array: owned, adopted, borrowed or viewed, and its definition. */
#include <string.h>
#include <sys/mman.h>

#include "buffer/kit.h"

/* ---- Owned ---- */

static void a_new_buffer_owns_a_block_and_is_undefined(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = undefined(rig->pool, "f32[2,3]", rig->a);
  pond_buffer_info_t about = info(buffer);
  assert_ptr_equal(about.device, rig->device);
  assert_true(pond_shape_equal(about.shape, shape("f32[2,3]")));
  assert_non_null(about.address);
  assert_int_equal((uintptr_t)about.address % device_info(rig->device).alignment, 0);
  assert_int_equal(about.size, 24);
  assert_int_equal(about.ownership, POND_OWNED);
  assert_int_equal(about.flags, POND_MEMORY_UNDEFINED);
  assert_int_equal(pool_stats(rig->pool).live_bytes, 24);

  pond_event_t *event;
  assert_fails(pond_buffer_definition(buffer, &event), POND_FAILED_PRECONDITION, "no definition");
  write_on(rig->a, buffer);
  assert_int_equal(info(buffer).flags, 0);
}

static void an_empty_array_takes_no_block_and_works_like_any_other(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = undefined(rig->pool, "f32[3,0]", rig->a);
  assert_int_equal(live_blocks(rig), 0);
  assert_int_equal(info(buffer).size, 0);
  assert_ok(pond_buffer_copy_from_host(buffer, NULL, 0, rig->a, NULL));
  assert_ok(await(read_on(rig->b, donate_on(rig->a, buffer))));
}

static void a_buffer_that_does_not_fit_leaves_nothing(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  pond_buffer_t *buffer;
  assert_fails(pond_buffer_create(rig->pool, shape("(u8[9], (u8[9], u8[9000000]))"), NULL, &buffer),
               POND_OUT_OF_MEMORY, "Out of memory");
  assert_null(buffer);
  assert_int_equal(live_blocks(rig), 0);
}

/* ---- Adopted and borrowed ---- */

static void adopted_memory_goes_to_its_deleter(void **state) {
  rig_t *rig = *state;
  probe_t *deleter = new_probe();
  char bytes[100];
  pond_memory_t memory = {.device = rig->device, .address = bytes, .size = sizeof bytes};
  memory.deleter = probe_deleter;
  memory.deleter_arg = deleter;
  pond_buffer_t *buffer = wrap(memory, "u8[60]");
  assert_int_equal(info(buffer).ownership, POND_ADOPTED);
  assert_ptr_equal(info(buffer).address, bytes);
  assert_int_equal(info(buffer).size, 60);
  assert_true(is_done(definition(buffer)));
  drop(buffer);
  assert_int_equal(deleter->calls, 1);
  assert_ptr_equal(deleter->address, bytes);
}

static void an_empty_buffer_with_a_null_address_runs_its_deleter_once(void **state) {
  rig_t *rig = *state;
  probe_t *deleter = new_probe();
  pond_memory_t memory = {.device = rig->device, .deleter = probe_deleter, .deleter_arg = deleter};
  pond_buffer_t *buffer = wrap(memory, "f32[0]");
  assert_int_equal(info(buffer).ownership, POND_ADOPTED);
  assert_null(info(buffer).address);
  assert_int_equal(deleter->calls, 0);
  drop(buffer);
  assert_int_equal(deleter->calls, 1);
  assert_null(deleter->address);
}

static void an_adopted_block_goes_back_to_its_pool_after_its_uses(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  pond_memory_t memory = {.device = rig->device, .size = PAGE, .pool = rig->pool};
  assert_ok(pond_pool_alloc(rig->pool, PAGE, rig->a, &memory.address));
  pond_buffer_t *buffer = wrap(memory, "u8[16]");
  assert_int_equal(info(buffer).ownership, POND_ADOPTED);
  gate_t *stall = rig_stall(rig, rig->b);
  read_on(rig->b, buffer);
  drop(buffer);
  assert_int_equal(live_blocks(rig), 0);
  gate_open_on_wait(stall);
  rig_alloc(rig, PAGE, rig->a);
  assert_true(rig_runs_after(rig, rig->a, stall));
}

static void borrowed_memory_is_left_alone(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, 64, rig->a);
  pond_buffer_t *buffer =
      wrap((pond_memory_t){.device = rig->device, .address = block, .size = 64}, "f64[8]");
  assert_int_equal(info(buffer).ownership, POND_BORROWED);
  drop(buffer);
  assert_int_equal(live_blocks(rig), 1);
}

static void wrapped_memory_can_come_with_its_definition(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  pond_event_t *writing = record(rig->a);
  pond_buffer_t *buffer =
      wrap((pond_memory_t){.device = rig->device, .definition = writing}, "f32[0]");
  drop(writing);
  assert_false(is_done(definition(buffer)));
  read_on(rig->b, buffer);
  assert_true(rig_runs_after(rig, rig->b, stall));
}

static void wrapped_memory_can_start_undefined(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = wrap_static(rig, NULL, POND_MEMORY_UNDEFINED);
  assert_int_equal(info(buffer).flags, POND_MEMORY_UNDEFINED);
  assert_fails(try_access(rig->a, buffer, POND_READ), POND_FAILED_PRECONDITION, "no definition");
  write_on(rig->a, buffer);
  assert_ok(await(read_on(rig->b, buffer)));
}

/* ---- Views ---- */

static void unmap_weights(void *address, void *probe) {
  munmap(address, 4096);
  probe_deleter(address, probe);
}

static void a_view_keeps_a_mapping_of_weights_alive(void **state) {
  rig_t *rig = *state;
  char *mapping = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  assert_ptr_not_equal(mapping, MAP_FAILED);
  memset(mapping + 1024, 7, 16);
  assert_int_equal(mprotect(mapping, 4096, PROT_READ), 0);
  probe_t *unmapped = new_probe();
  pond_buffer_t *file = wrap((pond_memory_t){0, rig->device, mapping, 4096, POND_MEMORY_READ_ONLY,
                                             NULL, unmap_weights, unmapped, NULL},
                             "u8[4096]");
  pond_buffer_t *tensor = view(file, 1024, "f32[2,2]");
  drop(file);
  assert_int_equal(info(tensor).ownership, POND_VIEW);
  assert_int_equal(info(tensor).flags, POND_MEMORY_READ_ONLY);
  assert_ptr_equal(info(tensor).address, mapping + 1024);
  assert_int_equal(info(tensor).size, 16);

  char fetched[16] = {0};
  rig_stall(rig, rig->a);
  assert_ok(pond_buffer_copy_to_host(fetched, tensor, sizeof fetched, rig->a, NULL));
  drop(tensor);
  assert_int_equal(unmapped->calls, 0);
  rig_finish(rig);
  assert_int_equal(unmapped->calls, 1);
  if (rig->on_host) assert_true(is_filled(fetched, sizeof fetched, 7));
}

static void a_view_gets_the_definition_that_its_parent_gets_later(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *parent = undefined(rig->pool, "f32[8]", rig->a), *part = view(parent, 8, "s16[2]");
  assert_int_equal(info(part).flags, POND_MEMORY_UNDEFINED);
  assert_fails(try_access(rig->b, part, POND_READ), POND_FAILED_PRECONDITION, "no definition");
  assert_fails(try_access(rig->b, part, POND_WRITE), POND_FAILED_PRECONDITION, "view");
  assert_fails(pond_buffer_define(part, 0, NULL), POND_FAILED_PRECONDITION, "view");
  gate_t *stall = rig_stall(rig, rig->a);
  write_on(rig->a, parent);
  assert_false(is_done(definition(part)));
  read_on(rig->b, part);
  assert_true(rig_runs_after(rig, rig->b, stall));
}

static void a_view_must_fit_and_be_aligned(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *parent = wrap_static(rig, NULL, 0), *part = view(parent, 32, "f32[4]"), *out;
  view(parent, 0, "c128[4]");
  view(parent, 63, "s4[2]");
  view(parent, 64, "f32[0]");
  const struct {
    pond_buffer_t *parent;
    uint64_t offset;
    const char *shape, *words;
  } bad[] = {
      {parent, 0, "u8[65]", "does not fit"},
      {parent, 64, "u8[]", "does not fit"},
      {parent, 65, "u8[0]", "does not fit"},
      {parent, 63, "s4[3]", "does not fit"},
      {parent, UINT64_MAX, "u8[2]", "does not fit"},
      {parent, 2, "f32[]", "not aligned"},
      {part, 4, "f32[4]", "does not fit"},
      {parent, 0, "(u8[])", "tuple"},
      {pair(rig, parent, parent), 0, "u8[]", "tuple"},
  };
  for (size_t i = 0; i < COUNT_OF(bad); i++) {
    assert_fails(pond_buffer_create_view(bad[i].parent, bad[i].offset, shape(bad[i].shape), &out),
                 POND_INVALID_ARGUMENT, bad[i].words);
    assert_null(out);
  }
}

static void views_nest_to_the_stated_depth_and_a_use_reaches_the_root(void **state) {
  rig_t *rig = *state;
  probe_t *deleter = new_probe();
  pond_buffer_t *root = wrap_static(rig, deleter, 0), *inner = root, *out;
  char *address = info(root).address;
  for (int depth = 0; depth < POND_VIEW_MAX_DEPTH; depth++) {
    pond_buffer_t *outer = inner;
    inner = view(outer, depth < 2 ? 8 : 0, depth == 0 ? "u8[16]" : "u8[8]");
    drop(outer);
  }
  assert_ptr_equal(info(inner).address, address + 16);
  assert_fails(pond_buffer_create_view(inner, 0, shape("u8[]"), &out), POND_INVALID_ARGUMENT, "64");
  pond_event_t *use = by_hand();
  assert_ok(pond_buffer_add_use(inner, use));
  drop(inner);
  assert_int_equal(deleter->calls, 0);
  succeed(use);
  assert_int_equal(deleter->calls, 1);
}

/* ---- Defining by hand ---- */

static void a_definition_is_the_join_of_its_writers(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = undefined(rig->pool, "f32[8]", rig->a);
  gate_t *first = rig_stall(rig, rig->a), *second = rig_stall(rig, rig->b);
  pond_event_t *writers[] = {record(rig->a), by_hand(), record(rig->b)};
  assert_ok(pond_buffer_define(buffer, COUNT_OF(writers), writers));
  read_on(rig->c, buffer);
  gate_open(first);
  finish(rig->a);
  succeed(writers[1]);
  assert_false(is_done(definition(buffer)));
  assert_true(rig_runs_after(rig, rig->c, second));
  assert_ok(await(definition(buffer)));
}

static void a_buffer_is_defined_once(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = undefined(rig->pool, "f32[]", rig->a);
  assert_ok(pond_buffer_define(buffer, 0, NULL));
  pond_event_t *again = by_hand();
  const pond_status_t status = POND_FAILED_PRECONDITION;
  assert_fails(pond_buffer_define(buffer, 1, &again), status, "already");
  assert_fails(try_access(rig->a, buffer, POND_WRITE), status, "already");
  assert_fails(pond_buffer_copy_from_host(buffer, "abcd", 4, rig->a, NULL), status, "already");
  assert_fails(pond_buffer_define(wrap_static(rig, NULL, POND_MEMORY_READ_ONLY), 0, NULL), status,
               "already");
  assert_true(is_done(definition(buffer)));
  drop(buffer);
  assert_int_equal(live_blocks(rig), 0);
}

int main(void) {
  const struct CMUnitTest memory[] = {
      WITH_BOTH(a_new_buffer_owns_a_block_and_is_undefined),
      WITH_BOTH(an_empty_array_takes_no_block_and_works_like_any_other),
      WITH_BOTH(a_buffer_that_does_not_fit_leaves_nothing),
      WITH_BOTH(adopted_memory_goes_to_its_deleter),
      WITH_BOTH(an_empty_buffer_with_a_null_address_runs_its_deleter_once),
      WITH_BOTH(an_adopted_block_goes_back_to_its_pool_after_its_uses),
      WITH_BOTH(borrowed_memory_is_left_alone),
      WITH_BOTH(wrapped_memory_can_come_with_its_definition),
      WITH_BOTH(wrapped_memory_can_start_undefined),
      WITH_BOTH(a_view_keeps_a_mapping_of_weights_alive),
      WITH_BOTH(a_view_gets_the_definition_that_its_parent_gets_later),
      WITH_SIM(a_view_must_fit_and_be_aligned),
      WITH_BOTH(views_nest_to_the_stated_depth_and_a_use_reaches_the_root),
      WITH_BOTH(a_definition_is_the_join_of_its_writers),
      WITH_BOTH(a_buffer_is_defined_once),
  };
  return cmocka_run_group_tests(memory, NULL, NULL);
}
