/* Objects that another thread is inside when the process forks, and waits for a creator. */
#include "runtime/things.h"
#include "support/child.h"

static pond_resource_manager_t *manager;
static pond_cache_t *cache;

static pond_status_t get_resource(request_t *request) {
  pond_resource_t *resource;
  pond_status_t status = pond_resource_lookup_or_create(manager, "", "", request->key,
                                                        request->create, request->arg, &resource);
  pond_resource_release(resource);
  return status;
}

static pond_status_t get_entry(request_t *request) {
  pond_cache_entry_t *entry;
  pond_status_t status =
      pond_cache_lookup_or_compile(cache, request->key, 1, request->create, request->arg, &entry);
  pond_cache_entry_release(entry);
  return status;
}

static void make_both(void) {
  thing_t thing = {0};
  request_t request = {.key = "k", .create = thing_make, .arg = &thing};
  child_check(get_resource(&request) == POND_OK && get_entry(&request) == POND_OK);
  child_check(thing.made == 2);
}

static bool always(pond_device_t *device, bool signalled) {
  (void)device, (void)signalled;
  return true;
}

static void a_creator_that_is_running_holds_up_no_child_and_no_interrupted_thread(void **state) {
  manager = *state;
  assert_ok(pond_cache_open(manager, "", NULL, &cache));
  gate_t entered[2], proceed;
  gate_init(&proceed);
  static thing_t things[2];
  request_t makers[2], waiters[2];
  for (size_t i = 0; i < 2; i++) {
    gate_init(&entered[i]);
    things[i] = (thing_t){.entered = &entered[i], .proceed = &proceed};
    makers[i] = waiters[i] = (request_t){
        .call = i ? get_entry : get_resource, .key = "k", .create = thing_make, .arg = &things[i]};
    request_start(&makers[i]);
    gate_pass(&entered[i]);
    request_start_waiting(&waiters[i]);
    pond_interrupt_check_swap(always);
    assert_fails(makers[i].call(&makers[i]), POND_INTERRUPTED, "interrupted");
    pond_interrupt_check_swap(NULL);
  }
  assert_child_succeeds(make_both);
  gate_open(&proceed);
  for (size_t i = 0; i < 2; i++) {
    request_join(&makers[i]);
    request_join(&waiters[i]);
    assert_ok(waiters[i].status);
    assert_int_equal(things[i].made, 1);
  }
  pond_cache_release(cache);
}

static pond_tracker_t *tracker;
static pond_buffer_t *buffer;
static pond_event_t *event;
static atomic_bool stop;

static bool use_everything(void) {
  static thing_t thing;
  request_t request = {.key = "k", .create = thing_make, .arg = &thing};
  pond_handle_t handle;
  pond_tag_t tag;
  return get_resource(&request) == POND_OK && get_entry(&request) == POND_OK &&
         pond_tracker_register(tracker, buffer, "tag", &handle) == POND_OK &&
         pond_tracker_unregister(tracker, handle) == POND_OK &&
         pond_event_complete(event, POND_OK, NULL) == POND_FAILED_PRECONDITION &&
         pond_buffer_add_use(buffer, event) == POND_OK &&
         pond_tag_create(0, "tag", &tag) == POND_OK;
}

static void *keep_using(void *failed) {
  while (!stop) *(bool *)failed |= !use_everything();
  return NULL;
}

static void use_in_child(void) { child_check(use_everything()); }

TEST(a_child_can_use_what_another_thread_was_inside) {
  assert_ok(pond_resource_manager_open("host", &manager));
  pond_pool_t *pool = new_host_pool(0, 0);
  pond_shape_t *shape;
  assert_ok(pond_shape_parse("u8[8]", &shape));
  assert_ok(pond_buffer_create(pool, shape, NULL, &buffer));
  assert_ok(pond_cache_open(manager, "", NULL, &cache));
  assert_ok(pond_tracker_create(&tracker));
  assert_ok(pond_event_create(&event));
  assert_ok(pond_event_complete(event, POND_OK, NULL));
  pthread_t thread;
  bool failed = false;
  assert_int_equal(pthread_create(&thread, NULL, keep_using, &failed), 0);
  for (int i = 0; i < 100; i++) assert_child_succeeds(use_in_child);
  stop = true;
  pthread_join(thread, NULL);
  assert_false(failed);
  pond_event_release(event);
  pond_tracker_release(tracker);
  pond_cache_release(cache);
  pond_buffer_release(buffer);
  pond_shape_release(shape);
  pond_pool_release(pool);
}

static void note_status(pond_status_t status, void *out) { *(pond_status_t *)out = status; }

static void listen_in_child(void) {
  pond_status_t status = POND_OK;
  child_check(pond_event_on_done(event, note_status, &status) == POND_OK);
  child_check(status == POND_FAILED_PRECONDITION);
  child_check(pond_event_wait(event, POND_NO_TIMEOUT) == POND_FAILED_PRECONDITION);
}

TEST(work_that_stays_behind_has_failed_in_the_child) {
  pond_device_t *sim = new_sim(0);
  pond_stream_t *stream = new_stream(sim);
  int runs = 0;
  assert_ok(pond_stream_launch(stream, count_up, &runs));
  assert_ok(pond_event_record(stream, &event));
  assert_child_succeeds(listen_in_child);
  assert_ok(pond_event_wait(event, POND_NO_TIMEOUT));
  pond_event_release(event);
  pond_stream_release(stream);
  pond_device_release(sim);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(
          a_creator_that_is_running_holds_up_no_child_and_no_interrupted_thread, manager_set_up,
          manager_tear_down),
      cmocka_unit_test(a_child_can_use_what_another_thread_was_inside),
      cmocka_unit_test(work_that_stays_behind_has_failed_in_the_child),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
