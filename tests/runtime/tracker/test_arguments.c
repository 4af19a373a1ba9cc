/* Bad arguments get a status and a sentence that names them, and change nothing. */
#include "desk.h"

#define assert_invalid(call, words) assert_fails(call, POND_INVALID_ARGUMENT, words)

static void ignore(const pond_handle_info_t *info, void *arg) {
  (void)info;
  (void)arg;
}

static void every_null_pointer_is_named(void **state) {
  desk_t *desk = *state;
  pond_tracker_t *tracker = desk->tracker;
  pond_buffer_t *tuple = new_buffer(desk, "(f32[4])"), *buffer = tuple;
  pond_handle_t handle = hand_over(desk, tuple, "t"), out = 1;
  pond_memory_t memory = with_deleter(desk, new_raw(desk, 16), 16);
  pond_shape_t *shape = shape_of(desk, "f32[4]");
  size_t count = 1;

  assert_invalid(pond_tracker_create(NULL), "`out_tracker`");
  pond_tracker_release(NULL);
  assert_invalid(pond_tracker_register(NULL, tuple, "t", &out), "`tracker`");
  assert_int_equal(out, 0);
  assert_invalid(pond_tracker_register(tracker, NULL, "t", &out), "`buffer`");
  assert_invalid(pond_tracker_register(tracker, tuple, "t", NULL), "`out_handle`");
  assert_invalid(pond_tracker_register_memory(NULL, &memory, shape, "t", &out), "`tracker`");
  assert_invalid(pond_tracker_register_memory(tracker, NULL, shape, "t", &out), "`memory`");
  assert_invalid(pond_tracker_register_memory(tracker, &memory, NULL, "t", &out), "`shape`");
  assert_invalid(pond_tracker_register_memory(tracker, &memory, shape, "t", NULL), "`out_handle`");
  assert_invalid(pond_tracker_unregister(NULL, handle), "`tracker`");
  assert_invalid(pond_tracker_resolve(NULL, handle, &buffer), "`tracker`");
  assert_null(buffer);
  assert_invalid(pond_tracker_resolve(tracker, handle, NULL), "`out_buffer`");
  assert_invalid(pond_tracker_deconstruct(NULL, handle, 1, &out, &count), "`tracker`");
  assert_int_equal(count, 0);
  assert_invalid(pond_tracker_deconstruct(tracker, handle, 1, NULL, &count), "`out_elements`");
  assert_invalid(pond_tracker_deconstruct(tracker, handle, 1, &out, NULL), "`out_count`");
  assert_invalid(pond_tracker_list(NULL, ignore, NULL), "`tracker`");
  assert_invalid(pond_tracker_list(tracker, NULL, NULL), "`visit`");

  assert_listing(desk, "t:16x1");
  assert_int_equal(desk->deletions, 0);
}

static void memory_that_contradicts_itself_is_refused(void **state) {
  desk_t *desk = *state;
  pond_device_t *other = new_sim(0);
  pond_event_t *event;
  assert_ok(pond_event_join(0, NULL, &event));
  const char *words[] = {"struct_size",    "`device`",         "unknown flags",
                         "no address",     "last address",     "pool and a deleter",
                         "another device", "has a definition", "read-only"};
  pond_memory_t bad[COUNT_OF(words)];
  void *block = rig_alloc(desk->rig, 16, NULL);
  for (size_t i = 0; i < COUNT_OF(bad); i++) bad[i] = with_deleter(desk, block, 16);
  bad[0].struct_size = 0;
  bad[1].device = NULL;
  bad[2].flags = UINT64_C(1) << 40;
  bad[3].address = NULL;
  bad[4].size = UINT64_MAX;
  bad[5].pool = desk->rig->pool;
  bad[6] = from_pool(desk, block, 16);
  bad[6].device = other;
  bad[7].flags = POND_MEMORY_UNDEFINED;
  bad[7].definition = event;
  bad[8].flags = POND_MEMORY_UNDEFINED | POND_MEMORY_READ_ONLY;

  pond_shape_t *shapes[] = {shape_of(desk, "f32[4]"), shape_of(desk, "(s8[], s8[])")};
  for (size_t i = 0; i < 2 * COUNT_OF(bad); i++) {
    pond_handle_t handle;
    assert_invalid(
        pond_tracker_register_memory(desk->tracker, &bad[i / 2], shapes[i % 2], "t", &handle),
        words[i / 2]);
  }
  assert_listing(desk, "");
  assert_int_equal(desk->deletions, 0);
  assert_int_equal(live_blocks(desk), 1);
  pond_event_release(event);
  pond_device_release(other);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DESK_ON_SIM(every_null_pointer_is_named),
      DESK_ON_BOTH(memory_that_contradicts_itself_is_refused),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
