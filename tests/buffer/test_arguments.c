/* A bad argument gets a sentence that names it, clears the outputs, and changes nothing. */
#include "buffer/kit.h"

#define assert_invalid(call, words) assert_fails(call, POND_INVALID_ARGUMENT, words)

/* `call` sets the pointer `out`, which starts as something else, to NULL. */
#define assert_invalid_clears(out, call, words) \
  do {                                          \
    (out) = (void *)&(out);                     \
    assert_invalid(call, words);                \
    assert_null(out);                           \
  } while (0)

static void releasing_or_retaining_null_does_nothing(void **state) {
  (void)state;
  pond_event_release(NULL);
  pond_buffer_release(NULL);
  pond_launch_abort(NULL);
  assert_null(pond_event_retain(NULL));
  assert_null(pond_buffer_retain(NULL));
}

static void never_called(pond_status_t status, void *arg) {
  fail_msg("A callback ran with %d and %p.", status, arg);
}

static void the_calls_on_events(void **state) {
  rig_t *rig = *state;
  pond_event_t *event = by_hand(), *out;
  void *native;
  bool done;
  assert_invalid(pond_event_create(NULL), "`out_event`");
  assert_invalid(pond_event_complete(NULL, POND_OK, NULL), "`event`");
  assert_invalid(pond_event_complete(event, (pond_status_t)-1, NULL), "not a status");
  assert_invalid_clears(out, pond_event_record(NULL, &out), "`stream`");
  assert_invalid(pond_event_record(rig->a, NULL), "`out_event`");
  assert_invalid_clears(out, pond_event_join(1, NULL, &out), "`events`");
  assert_invalid_clears(out, pond_event_join(2, (pond_event_t *[]){event, NULL}, &out), "event 1");
  assert_invalid(pond_event_join(1, &event, NULL), "`out_event`");
  assert_invalid_clears(native, pond_event_native(NULL, &native), "`event`");
  assert_invalid(pond_event_native(event, NULL), "`out_native`");
  assert_invalid(pond_event_query(NULL, &done), "`event`");
  assert_invalid(pond_event_query(event, NULL), "`out_done`");
  assert_invalid(pond_event_wait(NULL, 0), "`event`");
  assert_invalid(pond_event_on_done(NULL, never_called, NULL), "`event`");
  assert_invalid(pond_event_on_done(event, NULL, NULL), "`callback`");
  assert_invalid(pond_stream_wait_event(NULL, event), "`stream`");
  assert_invalid(pond_stream_wait_event(rig->a, NULL), "`event`");
  assert_false(is_done(event));
}

static void importing_an_event(void **state) {
  rig_t *rig = *state;
  pond_event_t *out;
  void *native;
  assert_ok(pond_event_native(record(other_sim().stream), &native));
  assert_invalid_clears(out, pond_event_import(NULL, native, &out), "`device`");
  assert_invalid_clears(out, pond_event_import(rig->device, NULL, &out), "`native`");
  assert_invalid(pond_event_import(rig->device, native, NULL), "`out_event`");
  assert_invalid_clears(out, pond_event_import(rig->device, native, &out), "not an event of");
}

static void making_buffers(void **state) {
  rig_t *rig = *state;
  place_t other = other_sim();
  pond_pool_t *pool = rig->pool;
  pond_shape_t *scalar = shape("u8[]");
  pond_buffer_t *buffer = wrap_static(rig, new_probe(), 0), *out;
  assert_invalid_clears(out, pond_buffer_create(NULL, scalar, NULL, &out), "`pool`");
  assert_invalid_clears(out, pond_buffer_create(pool, NULL, NULL, &out), "`shape`");
  assert_invalid_clears(out, pond_buffer_create(pool, scalar, other.stream, &out),
                        "another device");
  assert_invalid(pond_buffer_create(pool, scalar, NULL, NULL), "`out_buffer`");

  assert_invalid_clears(out, pond_buffer_create_view(NULL, 0, scalar, &out), "`parent`");
  assert_invalid_clears(out, pond_buffer_create_view(buffer, 0, NULL, &out), "`shape`");
  assert_invalid(pond_buffer_create_view(buffer, 0, scalar, NULL), "`out_buffer`");

  pond_buffer_t *gap[] = {buffer, NULL}, *mixed[] = {buffer, undefined(other.pool, "u8[]", NULL)};
  assert_invalid_clears(out, pond_buffer_create_tuple(NULL, 1, gap, NULL, &out), "`pool`");
  assert_invalid_clears(out, pond_buffer_create_tuple(pool, 1, NULL, NULL, &out), "`elements`");
  assert_invalid_clears(out, pond_buffer_create_tuple(pool, 2, gap, NULL, &out), "Element 1");
  assert_invalid_clears(out, pond_buffer_create_tuple(pool, 2, mixed, NULL, &out), "Element 1");
  assert_invalid_clears(out, pond_buffer_create_tuple(pool, SIZE_MAX, gap, NULL, &out), "fewer");
  assert_invalid(pond_buffer_create_tuple(pool, 1, gap, other.stream, &out), "another device");
  assert_invalid(pond_buffer_create_tuple(pool, 1, gap, NULL, NULL), "`out_buffer`");
  assert_int_equal(live_blocks(rig), 0);
  assert_ok(try_access(rig->a, buffer, POND_DONATE));
}

static void count_deletion(void *address, void *counter) {
  (void)address;
  count_up(counter);
}

static void memory_that_cannot_be_wrapped_is_still_the_callers(void **state) {
  rig_t *rig = *state;
  pond_device_t *device = rig->device;
  char *block = rig_alloc(rig, 16, NULL);
  const uint64_t blank = POND_MEMORY_UNDEFINED;
  const struct {
    pond_memory_t memory;
    const char *words;
  } cases[] = {
      {{.address = block, .size = 8}, "no `device`"},
      {{0, device, NULL, .size = 8}, "no address"},
      {{0, device, block, .size = 7}, "has 7 bytes"},
      {{0, device, block, .size = UINT64_MAX}, "last address"},
      {{0, device, block, 8, .flags = 4}, "unknown flags"},
      {{0, device, block, 8, .flags = blank | POND_MEMORY_READ_ONLY}, "read-only"},
      {{0, device, block, 8, blank, .definition = by_hand()}, "has a definition"},
      {{0, device, block, 8, .deleter = count_deletion, .pool = rig->pool}, "both"},
      {{0, device, block, 8, .pool = other_sim().pool}, "another device"},
      {{0, device, block + 8, 8, .pool = rig->pool}, "not the start"},
      {{0, device, block, 17, .pool = rig->pool}, "17 bytes"},
  };
  int deletions = 0;
  pond_shape_t *word = shape("u64[]");
  pond_buffer_t *out;
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    pond_memory_t memory = cases[i].memory;
    memory.struct_size = sizeof memory;
    memory.deleter_arg = &deletions;
    if (!memory.pool) memory.deleter = count_deletion;
    assert_invalid_clears(out, pond_buffer_wrap(&memory, word, &out), cases[i].words);
  }
  pond_memory_t good = {sizeof good, device, block, 8, 0, NULL, count_deletion, &deletions, NULL};
  assert_invalid_clears(out, pond_buffer_wrap(NULL, word, &out), "`memory`");
  assert_invalid_clears(out, pond_buffer_wrap(&good, NULL, &out), "`shape`");
  assert_invalid_clears(out, pond_buffer_wrap(&good, shape("(u8[])"), &out), "tuple");
  assert_invalid(pond_buffer_wrap(&good, word, NULL), "`out_buffer`");
  good.struct_size = 1;
  assert_invalid_clears(out, pond_buffer_wrap(&good, word, &out), "struct_size");
  assert_int_equal(deletions, 0);
  assert_int_equal(live_blocks(rig), 1);
}

static void the_calls_on_buffers(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = undefined(rig->pool, "(u8[])", rig->a), *out;
  pond_event_t *event = by_hand(), *got;
  pond_buffer_info_t about = {.struct_size = sizeof about};
  assert_invalid_clears(out, pond_buffer_element(NULL, 0, NULL, &out), "`buffer`");
  assert_invalid_clears(out, pond_buffer_element(buffer, 1, NULL, &out), "`path`");
  assert_invalid(pond_buffer_element(buffer, 0, NULL, NULL), "`out_element`");
  assert_invalid(pond_buffer_on_delete(NULL, count_up, NULL), "`buffer`");
  assert_invalid(pond_buffer_on_delete(buffer, NULL, NULL), "`callback`");
  assert_invalid(pond_buffer_get_info(NULL, &about), "`buffer`");
  assert_invalid(pond_buffer_get_info(buffer, NULL), "`info`");
  assert_invalid(pond_buffer_get_info(buffer, &(pond_buffer_info_t){0}), "struct_size");
  assert_invalid(pond_buffer_define(NULL, 1, &event), "`buffer`");
  assert_invalid(pond_buffer_define(buffer, 1, NULL), "`events`");
  assert_invalid(pond_buffer_define(buffer, 2, (pond_event_t *[]){event, NULL}), "event 1");
  assert_invalid_clears(got, pond_buffer_definition(NULL, &got), "`buffer`");
  assert_invalid(pond_buffer_definition(buffer, NULL), "`out_event`");
  assert_invalid(pond_buffer_add_use(NULL, event), "`buffer`");
  assert_invalid(pond_buffer_add_use(buffer, NULL), "`event`");

  char byte = 0;
  assert_invalid_clears(got, pond_buffer_copy_from_host(NULL, &byte, 1, NULL, &got), "`to`");
  assert_invalid_clears(got, pond_buffer_copy_to_host(&byte, NULL, 1, NULL, &got), "`from`");
  assert_invalid_clears(got, pond_buffer_copy(NULL, buffer, NULL, &got), "`to`");
  assert_invalid_clears(got, pond_buffer_copy(buffer, NULL, NULL, &got), "`from`");
  assert_int_equal(info(buffer).flags, POND_MEMORY_UNDEFINED);
}

static void the_calls_on_launches(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *first = defined(rig->pool, "u8[]", NULL),
                *second = defined(rig->pool, "u8[]", NULL);
  const pond_argument_t bad[] = {
      {.buffer = NULL, .access = POND_READ},
      {.buffer = second, .access = 0},
      {.buffer = second, .access = POND_DONATE + 1},
      {.buffer = second, .access = (UINT64_C(1) << 32) + POND_READ},
      {.buffer = second, .access = POND_READ, .output_shape = shape("u8[]")},
      {defined(rig->pool, "(u8[])", NULL), POND_DONATE, shape("(s8[])"), NULL},
      {.buffer = defined(other_sim().pool, "u8[]", NULL), .access = POND_READ},
  };
  for (size_t i = 0; i < COUNT_OF(bad); i++) {
    pond_argument_t arguments[] = {{.buffer = first, .access = POND_DONATE}, bad[i]};
    assert_invalid(try_launch(rig->a, 2, arguments), "rgument 1");
    assert_invalid(try_launch(NULL, 2, arguments), "rgument 1");
  }
  pond_argument_t good = {.buffer = first, .access = POND_DONATE};
  pond_event_t *event;
  assert_invalid(try_launch(rig->a, 1, NULL), "`arguments`");
  assert_invalid(try_launch(NULL, 0, NULL), "`stream`");
  assert_invalid(try_access(NULL, NULL, POND_READ), "");
  assert_invalid(pond_launch_begin(rig->a, 1, &good, NULL), "`out_launch`");
  assert_invalid_clears(event, pond_launch_commit(NULL, NULL, NULL, &event), "`launch`");
  donate_on(rig->a, first);
}

static void the_calls_of_dlpack(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = wrap_static(rig, new_probe(), 0), *out;
  pond_stream_t *foreign = other_sim().stream;
  struct DLManagedTensorVersioned *tensor;
  struct DLManagedTensor *legacy;
  assert_invalid_clears(tensor, pond_buffer_export_dlpack(NULL, NULL, &tensor), "`buffer`");
  assert_invalid_clears(tensor, pond_buffer_export_dlpack(buffer, foreign, &tensor), "device");
  assert_invalid(pond_buffer_export_dlpack(buffer, NULL, NULL), "`out_tensor`");
  assert_invalid_clears(legacy, pond_buffer_export_dlpack_legacy(NULL, NULL, &legacy), "`buffer`");
  assert_invalid(pond_buffer_export_dlpack_legacy(buffer, foreign, &legacy), "device");
  assert_invalid(pond_buffer_export_dlpack_legacy(buffer, NULL, NULL), "`out_tensor`");
  assert_invalid_clears(out, pond_buffer_import_dlpack(NULL, NULL, &out), "`tensor`");
  assert_invalid(pond_buffer_import_dlpack(NULL, NULL, NULL), "`out_buffer`");
  assert_invalid_clears(out, pond_buffer_import_dlpack_legacy(NULL, NULL, &out), "`tensor`");
  assert_invalid(pond_buffer_import_dlpack_legacy(NULL, NULL, NULL), "`out_buffer`");
  assert_ok(try_access(rig->a, buffer, POND_DONATE));
}

int main(void) {
  const struct CMUnitTest arguments[] = {
      WITH_SIM(releasing_or_retaining_null_does_nothing),
      WITH_BOTH(the_calls_on_events),
      WITH_HOST(importing_an_event),
      WITH_BOTH(making_buffers),
      WITH_BOTH(memory_that_cannot_be_wrapped_is_still_the_callers),
      WITH_BOTH(the_calls_on_buffers),
      WITH_BOTH(the_calls_on_launches),
      WITH_BOTH(the_calls_of_dlpack),
  };
  return cmocka_run_group_tests(arguments, NULL, NULL);
}
