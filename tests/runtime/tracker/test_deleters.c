/* When the tracker lets deleters run, and what they may do to it. A lock that it wrongly held
 * around one would show as a hang. */
#include "desk.h"

/* A deleter may run on a stream's thread, so it keeps its findings for the test to assert. */
typedef struct {
  pond_tracker_t *tracker;
  pond_handle_t own, other, made;
  pond_memory_t memory;
  pond_shape_t *shape;
  pond_status_t resolved, unregistered, listed, registered;
  int runs, live;
} meddler_t;

static void count_handle(const pond_handle_info_t *info, void *count) {
  (void)info;
  count_up(count);
}

static void meddle(void *address, void *arg) {
  (void)address;
  meddler_t *meddler = arg;
  pond_buffer_t *buffer;
  meddler->runs++;
  meddler->resolved = pond_tracker_resolve(meddler->tracker, meddler->own, &buffer);
  meddler->unregistered = pond_tracker_unregister(meddler->tracker, meddler->other);
  meddler->listed = pond_tracker_list(meddler->tracker, count_handle, &meddler->live);
  if (!meddler->shape) return;
  meddler->registered = pond_tracker_register_memory(meddler->tracker, &meddler->memory,
                                                     meddler->shape, "again", &meddler->made);
}

static void track_meddler(desk_t *desk, meddler_t *meddler) {
  meddler->tracker = desk->tracker;
  meddler->memory = with_deleter(desk, new_raw(desk, 16), 16);
  pond_memory_t memory = meddler->memory;
  memory.deleter = meddle;
  memory.deleter_arg = meddler;
  meddler->own = track_memory(desk, memory, "f32[4]");
}

static void assert_meddled(const meddler_t *meddler, pond_status_t unregistered, int live) {
  assert_int_equal(meddler->runs, 1);
  assert_int_equal(meddler->resolved, POND_FAILED_PRECONDITION);
  assert_int_equal(meddler->unregistered, unregistered);
  assert_int_equal(meddler->listed, POND_OK);
  assert_int_equal(meddler->live, live);
  assert_int_equal(meddler->registered, POND_OK);
}

/* Reads the buffer of a handle on a stream that does not get to it until rig_finish(). */
static void read_behind_stall(desk_t *desk, pond_handle_t handle) {
  pond_argument_t argument = {.buffer = resolve(desk, handle), .access = POND_READ};
  pond_launch_t *launch;
  assert_ok(pond_launch_begin(desk->rig->a, 1, &argument, &launch));
  rig_stall(desk->rig, desk->rig->a);
  assert_ok(pond_launch_commit(launch, NULL, NULL, NULL));
  pond_buffer_release(argument.buffer);
}

static void a_deleter_may_call_the_tracker_and_register_its_own_address(void **state) {
  desk_t *desk = *state;
  meddler_t meddler = {.other = hand_over(desk, new_buffer(desk, "s8[1]"), "other"),
                       .shape = shape_of(desk, "s8[16]")};
  track_meddler(desk, &meddler);
  untrack(desk, meddler.own);
  assert_meddled(&meddler, POND_OK, 0);
  assert_listing(desk, "again:16x1");
  untrack(desk, meddler.made);
  assert_int_equal(desk->deletions, 1);
}

static void deleters_may_unregister_each_other_in_a_chain(void **state) {
  desk_t *desk = *state;
  meddler_t chain[50] = {0};
  for (size_t i = 0; i < COUNT_OF(chain); i++) {
    chain[i].other = i ? chain[i - 1].own : 0;
    track_meddler(desk, &chain[i]);
  }
  untrack(desk, chain[COUNT_OF(chain) - 1].own);
  for (size_t i = 0; i < COUNT_OF(chain); i++) {
    assert_meddled(&chain[i], i ? POND_OK : POND_NOT_FOUND, 0);
  }
}

static void an_elements_deleter_may_unregister_its_sibling(void **state) {
  desk_t *desk = *state;
  meddler_t meddler = {.other = hand_over(desk, new_buffer(desk, "s8[1]"), "sibling")};
  track_meddler(desk, &meddler);
  pond_buffer_t *first = resolve(desk, meddler.own), *second = resolve(desk, meddler.other);
  pond_handle_t tuple = hand_over(desk, TUPLE_OF(desk, first, second), "tuple");
  pond_buffer_release(first);
  pond_buffer_release(second);
  untrack(desk, meddler.own);
  assert_int_equal(meddler.runs, 0);
  untrack(desk, tuple);
  assert_meddled(&meddler, POND_OK, 0);
  assert_int_equal(live_blocks(desk), 0);
}

static void deleters_that_the_trackers_release_runs_find_every_handle_released(void **state) {
  desk_t *desk = *state;
  meddler_t a = {0}, b = {0};
  track_meddler(desk, &a);
  track_meddler(desk, &b);
  a.other = b.own;
  b.other = a.own;
  pond_tracker_release(desk->tracker);
  desk->tracker = NULL;
  assert_meddled(&a, POND_FAILED_PRECONDITION, 0);
  assert_meddled(&b, POND_FAILED_PRECONDITION, 0);
}

static void unregistering_returns_at_once_and_the_deleter_follows_the_last_use(void **state) {
  desk_t *desk = *state;
  meddler_t meddler = {.other = hand_over(desk, new_buffer(desk, "s8[1]"), "other")};
  track_meddler(desk, &meddler);
  read_behind_stall(desk, meddler.own);
  untrack(desk, meddler.own);
  assert_released(desk, meddler.own);
  assert_int_equal(meddler.runs, 0);
  rig_finish(desk->rig);
  assert_meddled(&meddler, POND_OK, 0);
}

static void memory_in_use_outlives_the_tracker(void **state) {
  desk_t *desk = *state;
  read_behind_stall(desk, track_memory(desk, with_deleter(desk, new_raw(desk, 16), 16), "f32[4]"));
  pond_tracker_release(desk->tracker);
  desk->tracker = NULL;
  assert_int_equal(desk->deletions, 0);
  rig_finish(desk->rig);
  assert_int_equal(desk->deletions, 1);
}

static void a_use_of_a_raw_tuple_holds_up_all_its_deleters(void **state) {
  desk_t *desk = *state;
  void *table = RAW_TABLE(desk, RAW_TABLE(desk, new_raw(desk, 16)));
  pond_handle_t handle = track_memory(desk, with_deleter(desk, table, 8), "((f32[4]))");
  read_behind_stall(desk, handle);
  untrack(desk, handle);
  assert_int_equal(desk->deletions, 0);
  rig_finish(desk->rig);
  assert_int_equal(desk->deletions, 3);
}

static void the_callbacks_of_a_view_and_a_tuple_wait_for_their_leafs_definition(void **state) {
  desk_t *desk = *state;
  pond_memory_t memory = with_deleter(desk, new_raw(desk, 16), 16);
  assert_ok(pond_event_create(&memory.definition));
  pond_buffer_t *leaf = resolve(desk, track_memory(desk, memory, "f32[4]")), *sharers[2];
  assert_ok(pond_buffer_create_view(leaf, 4, shape_of(desk, "f32[]"), &sharers[0]));
  sharers[1] = TUPLE_OF(desk, leaf);
  pond_buffer_release(leaf);
  int deleted = 0;
  for (size_t i = 0; i < COUNT_OF(sharers); i++) {
    assert_ok(pond_buffer_on_delete(sharers[i], count_up, &deleted));
    untrack(desk, hand_over(desk, sharers[i], NULL));
  }
  rig_finish(desk->rig);
  assert_int_equal(deleted, 0);
  assert_ok(pond_event_complete(memory.definition, POND_OK, NULL));
  assert_int_equal(deleted, 2);
  pond_event_release(memory.definition);
}

static void a_second_registrations_definition_holds_the_deleter_back(void **state) {
  desk_t *desk = *state;
  pond_memory_t memory = with_deleter(desk, new_raw(desk, 16), 16);
  pond_handle_t handle = track_memory(desk, memory, "f32[4]");
  assert_ok(pond_event_create(&memory.definition));
  assert_int_equal(track_memory(desk, memory, "f32[4]"), handle);
  untrack(desk, handle);
  untrack(desk, handle);
  assert_int_equal(deletions_of(desk, memory.address), 0);
  pond_event_release(memory.definition);
  assert_int_equal(deletions_of(desk, memory.address), 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DESK_ON_BOTH(a_deleter_may_call_the_tracker_and_register_its_own_address),
      DESK_ON_BOTH(deleters_may_unregister_each_other_in_a_chain),
      DESK_ON_BOTH(an_elements_deleter_may_unregister_its_sibling),
      DESK_ON_BOTH(deleters_that_the_trackers_release_runs_find_every_handle_released),
      DESK_ON_BOTH(unregistering_returns_at_once_and_the_deleter_follows_the_last_use),
      DESK_ON_BOTH(memory_in_use_outlives_the_tracker),
      DESK_ON_HOST(a_use_of_a_raw_tuple_holds_up_all_its_deleters),
      DESK_ON_BOTH(the_callbacks_of_a_view_and_a_tuple_wait_for_their_leafs_definition),
      DESK_ON_BOTH(a_second_registrations_definition_holds_the_deleter_back),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
