/* Resource managers. */
#include <stdio.h>
#include <string.h>

#include "runtime/things.h"
#include "support/heap_spy.h"

enum { THREADS = 4 };

/* Most tests keep to one container and one type. */
#define AT(name) "box", "thing", name

static void put(pond_resource_manager_t *manager, const char *container, const char *type,
                const char *name, thing_t *thing) {
  assert_ok(pond_resource_create(manager, container, type, name, thing, thing_destroy, NULL));
}

/* NULL if there is no such resource. */
static void *value_of(pond_resource_manager_t *manager, const char *container, const char *type,
                      const char *name) {
  pond_resource_t *resource;
  pond_resource_lookup(manager, container, type, name, &resource);
  void *value = pond_resource_value(resource);
  pond_resource_release(resource);
  return value;
}

static pond_status_t get(request_t *request) {
  pond_resource_t *resource;
  pond_status_t status = pond_resource_lookup_or_create(request->owner, AT(request->key),
                                                        request->create, request->arg, &resource);
  request->result = pond_resource_value(resource);
  pond_resource_release(resource);
  return status;
}

static request_t request_for(void *manager, const char *name, pond_creator_t create, void *arg) {
  return (request_t){.call = get, .owner = manager, .key = name, .create = create, .arg = arg};
}

static pond_status_t get_now(void *manager, const char *name, pond_creator_t create, void *arg) {
  request_t request = request_for(manager, name, create, arg);
  return get(&request);
}

/* Ends the test's manager while the things on the test's stack still exist. */
static void finish(void **state) {
  pond_resource_manager_release(*state);
  *state = NULL;
}

static void each_platform_has_one_manager_that_outlasts_its_release(void **state) {
  static const char *const platforms[] = {"host", "sim", "cuda", "hip", "opencl"};
  thing_t things[COUNT_OF(platforms)] = {0};
  pond_resource_manager_t *manager;
  for (size_t i = 0; i < COUNT_OF(platforms); i++) {
    assert_ok(pond_resource_manager_open(platforms[i], &manager));
    put(manager, AT("a"), &things[i]);
    pond_resource_manager_release(manager);
  }
  assert_null(value_of(*state, AT("a")));
  for (size_t i = 0; i < COUNT_OF(platforms); i++) {
    assert_ok(pond_resource_manager_open(platforms[i], &manager));
    assert_ptr_equal(value_of(manager, AT("a")), &things[i]);
    assert_ok(pond_resource_delete(manager, AT("a")));
  }
  assert_invalid(pond_resource_manager_open("cuda:0", &manager), "\"cuda:0\" is not a platform");
  assert_invalid(pond_resource_manager_open("", &manager), "host, sim, cuda, hip and opencl");
  assert_null(manager);
}

static void all_three_strings_name_a_resource_and_are_copied(void **state) {
  static const char *const names[][3] = {
      {"ab", "", ""}, {"a", "b", ""}, {"a", "", "b"}, {"", "a", "b"}, {"", "", "ab"}, {"", "", ""},
  };
  thing_t things[COUNT_OF(names)] = {0};
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    char copy[3][4];
    for (size_t j = 0; j < 3; j++) snprintf(copy[j], sizeof copy[j], "%s", names[i][j]);
    put(*state, copy[0], copy[1], copy[2], &things[i]);
  }
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    assert_ptr_equal(value_of(*state, names[i][0], names[i][1], names[i][2]), &things[i]);
  }
  finish(state);
  for (size_t i = 0; i < COUNT_OF(names); i++) assert_int_equal(things[i].destroyed, 1);
}

static void a_taken_name_is_refused_and_the_value_stays_the_callers(void **state) {
  thing_t first = {0}, second = {0};
  pond_resource_t *resource;
  put(*state, AT("a"), &first);
  assert_fails(pond_resource_create(*state, AT("a"), &second, thing_destroy, &resource),
               POND_ALREADY_EXISTS, "\"a\" of type \"thing\" in container \"box\" exists already");
  assert_null(resource);
  assert_ok(get_now(*state, "a", thing_make, &second));
  assert_ptr_equal(value_of(*state, AT("a")), &first);
  finish(state);
  assert_int_equal(second.made + second.destroyed, 0);
}

static void a_resource_outlives_its_name_and_its_manager_while_held(void **state) {
  thing_t deleted = {0}, orphaned = {0};
  pond_resource_t *first, *second;
  assert_ok(pond_resource_create(*state, AT("a"), &deleted, thing_destroy, &first));
  assert_ok(pond_resource_delete(*state, AT("a")));
  assert_fails(pond_resource_delete(*state, AT("a")), POND_NOT_FOUND, "does not exist");
  assert_fails(pond_resource_lookup(*state, AT("a"), &second), POND_NOT_FOUND, "does not exist");
  assert_ok(pond_resource_lookup_or_create(*state, AT("a"), thing_make, &orphaned, &second));
  finish(state);

  pond_resource_release(pond_resource_retain(first));
  assert_ptr_equal(pond_resource_value(first), &deleted);
  assert_ptr_equal(pond_resource_value(second), &orphaned);
  assert_int_equal(deleted.destroyed + orphaned.destroyed, 0);
  pond_resource_release(first);
  pond_resource_release(second);
  assert_int_equal(deleted.destroyed, 1);
  assert_int_equal(orphaned.destroyed, 1);
}

static void clearing_a_container_leaves_the_others(void **state) {
  thing_t things[2] = {0};
  for (int i = 0; i < 200; i++) {
    char name[16];
    snprintf(name, sizeof name, "%d", i);
    put(*state, i % 2 ? "odd" : "even", "thing", name, &things[i % 2]);
  }
  assert_ok(pond_resource_manager_clear(*state, "odd"));
  assert_ok(pond_resource_manager_clear(*state, "never used"));
  assert_int_equal(things[1].destroyed, 100);
  assert_int_equal(things[0].destroyed, 0);
  assert_null(value_of(*state, "odd", "thing", "1"));
  assert_non_null(value_of(*state, "even", "thing", "2"));
  finish(state);
}

static void add_heir(void *manager) {
  pond_resource_create(manager, AT("heir"), manager, NULL, NULL);
}

static void a_destructor_may_use_the_manager(void **state) {
  assert_ok(pond_resource_create(*state, AT("a"), *state, add_heir, NULL));
  assert_ok(pond_resource_delete(*state, AT("a")));
  assert_ok(pond_resource_delete(*state, AT("heir")));
  assert_ok(pond_resource_create(*state, AT("a"), *state, add_heir, NULL));
  assert_ok(pond_resource_manager_clear(*state, "box"));
  assert_ok(pond_resource_delete(*state, AT("heir")));
}

/* Leaves the first request inside its creator, and the others waiting for it. */
static void start_race(void *manager, thing_t *thing, gate_t gates[2], request_t *requests) {
  gate_init(thing->entered = &gates[0]);
  gate_init(thing->proceed = &gates[1]);
  for (int i = 0; i < THREADS; i++) requests[i] = request_for(manager, "a", thing_make, thing);
  request_start(&requests[0]);
  gate_pass(thing->entered);
  for (int i = 1; i < THREADS; i++) request_start_waiting(&requests[i]);
}

static void one_creator_runs_while_its_rivals_wait_and_other_calls_proceed(void **state) {
  thing_t thing = {0}, other = {0};
  gate_t gates[2];
  request_t requests[THREADS];
  start_race(*state, &thing, gates, requests);

  pond_resource_t *resource;
  assert_ok(get_now(*state, "b", thing_make, &other));
  assert_fails(pond_resource_lookup(*state, AT("a"), &resource), POND_NOT_FOUND, "being created");
  assert_fails(pond_resource_delete(*state, AT("a")), POND_NOT_FOUND, "being created");
  assert_fails(pond_resource_create(*state, AT("a"), NULL, NULL, NULL), POND_ALREADY_EXISTS, "");
  assert_ok(pond_resource_manager_clear(*state, "box"));

  gate_open(thing.proceed);
  for (int i = 0; i < THREADS; i++) {
    request_join(&requests[i]);
    assert_ptr_equal(requests[i].result, &thing);
  }
  assert_int_equal(thing.made, 1);
  assert_int_equal(thing.destroyed, 0);
  finish(state);
  assert_int_equal(thing.destroyed, 1);
}

static void a_failure_reaches_every_waiter_and_is_not_kept(void **state) {
  thing_t broken = {.status = POND_UNAVAILABLE, .message = "No 100%s luck."}, sound = {0};
  gate_t gates[2];
  request_t requests[THREADS];
  start_race(*state, &broken, gates, requests);
  gate_open(broken.proceed);
  for (int i = 0; i < THREADS; i++) {
    request_join(&requests[i]);
    assert_int_equal(requests[i].status, POND_UNAVAILABLE);
    assert_string_equal(requests[i].error, broken.message);
    assert_null(requests[i].result);
  }
  assert_ok(get_now(*state, "a", thing_make, &sound));
  finish(state);
  assert_int_equal(broken.made, 1);
  assert_int_equal(broken.destroyed, 0);
  assert_int_equal(sound.destroyed, 1);
}

static pond_status_t fill_the_message(void *arg, pond_creation_t *creation) {
  (void)arg;
  memset(creation->message, 'x', sizeof creation->message);
  return POND_DEVICE_ERROR;
}

static void a_failure_always_has_a_sentence_of_its_own(void **state) {
  assert_fails(get_now(*state, "a", fill_the_message, NULL), POND_DEVICE_ERROR, "xxx");
  thing_t silent = {.status = POND_UNAVAILABLE};
  assert_fails(get_now(*state, "a", thing_make, &silent), POND_UNAVAILABLE, "gave no cause");
}

/* A creator that makes another request. */
static pond_status_t ask(void *request, pond_creation_t *creation) {
  (void)creation;
  return get(request);
}

static void a_creator_may_ask_for_other_resources_and_not_for_its_own(void **state) {
  thing_t thing = {0};
  request_t inner = request_for(*state, "inner", thing_make, &thing);
  request_t middle = request_for(*state, "middle", ask, &inner);
  assert_fails(get_now(*state, "inner", ask, &inner), POND_FAILED_PRECONDITION, "it is making");
  assert_fails(get_now(*state, "inner", ask, &middle), POND_FAILED_PRECONDITION, "it is making");
  assert_int_equal(thing.made, 0);
  assert_ok(get_now(*state, "outer", ask, &middle));
  assert_ptr_equal(value_of(*state, AT("inner")), &thing);
  finish(state);
}

/* Starts a request that will wait for this creator, and then asks for what that is creating. */
static pond_status_t close_the_cycle(void *rival, pond_creation_t *creation) {
  request_t *other = rival;
  request_start_waiting(other);
  request_t request = request_for(other->owner, other->key, fill_the_message, NULL);
  return ask(&request, creation);
}

static void creators_that_need_each_other_fail_and_do_not_deadlock(void **state) {
  pond_resource_manager_t *second;
  assert_ok(pond_resource_manager_create(&second));
  request_t back = request_for(*state, "a", fill_the_message, NULL);
  request_t rival = request_for(second, "b", ask, &back);
  assert_fails(get_now(*state, "a", close_the_cycle, &rival), POND_FAILED_PRECONDITION,
               "waiting for it");
  request_join(&rival);
  assert_int_equal(rival.status, POND_FAILED_PRECONDITION);
  pond_resource_manager_release(second);
}

static pond_status_t churn(request_t *request) {
  for (int i = 0; i < 5000; i++) {
    request->key = i % 2 ? "a" : "b";
    pond_status_t status = get(request);
    if (status != POND_OK) return status;
    if (i % 3 == 0) pond_resource_delete(request->owner, AT(request->key));
    if (i % 7 == 0) pond_resource_manager_clear(request->owner, "box");
  }
  return POND_OK;
}

static void racing_creation_and_deletion_destroy_each_value_once(void **state) {
  thing_t thing = {0};
  request_t requests[THREADS];
  for (int i = 0; i < THREADS; i++) {
    requests[i] = request_for(*state, "", thing_make, &thing);
    requests[i].call = churn;
    request_start(&requests[i]);
  }
  for (int i = 0; i < THREADS; i++) request_join(&requests[i]);
  for (int i = 0; i < THREADS; i++) assert_int_equal(requests[i].status, POND_OK);
  finish(state);
  assert_int_equal(thing.destroyed, thing.made);
}

static void a_container_can_be_cleared_whichever_of_its_resources_were_deleted(void **state) {
  static const char *const names[] = {"a", "b", "c"};
  for (unsigned deleted = 0; deleted < 1 << COUNT_OF(names); deleted++) {
    thing_t things[COUNT_OF(names)] = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++) put(*state, AT(names[i]), &things[i]);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
      if (deleted >> i & 1) assert_ok(pond_resource_delete(*state, AT(names[i])));
    }
    assert_ok(pond_resource_manager_clear(*state, "box"));
    for (size_t i = 0; i < COUNT_OF(names); i++) assert_int_equal(things[i].destroyed, 1);
  }
}

static void a_failed_allocation_changes_nothing(void **state) {
  pond_resource_manager_t *manager;
  heap_fail(0, 1);
  assert_fails(pond_resource_manager_create(&manager), POND_OUT_OF_MEMORY, "");
  assert_null(manager);

  thing_t thing = {0};
  enum { COUNT = 70 }; /* enough for the map to grow under either call */
  for (int i = 0; i < COUNT; i++) {
    char name[16];
    snprintf(name, sizeof name, "%d", i);
    for (uint64_t n = 0;; n++) {
      heap_fail(n, 1);
      pond_status_t status =
          i % 3 == 1 ? pond_resource_create(*state, AT(name), &thing, thing_destroy, NULL)
                     : get_now(*state, name, thing_make, &thing);
      if (status == POND_OK) break;
      assert_fails(status, POND_OUT_OF_MEMORY, "told to fail");
      assert_null(value_of(*state, AT(name)));
    }
  }
  assert_int_equal(thing.destroyed, 0);
  finish(state);
  assert_int_equal(thing.destroyed, COUNT);
}

static void bad_arguments_are_named(void **state) {
  pond_resource_manager_t *manager;
  pond_resource_t *out;
  static const char *const words[] = {"`manager`", "`container`", "`type`", "`name`"};
  for (size_t i = 0; i < COUNT_OF(words); i++) {
    manager = i == 0 ? NULL : *state;
    const char *container = i == 1 ? NULL : "", *type = i == 2 ? NULL : "";
    const char *name = i == 3 ? NULL : "";
    assert_invalid(pond_resource_create(manager, container, type, name, NULL, NULL, &out),
                   words[i]);
    assert_invalid(pond_resource_lookup(manager, container, type, name, &out), words[i]);
    assert_invalid(pond_resource_delete(manager, container, type, name), words[i]);
    assert_invalid(pond_resource_lookup_or_create(manager, container, type, name, ask, NULL, &out),
                   words[i]);
  }
  assert_invalid(pond_resource_lookup(*state, AT("a"), NULL), "`out_resource`");
  assert_invalid(pond_resource_lookup_or_create(*state, AT("a"), ask, NULL, NULL),
                 "`out_resource`");
  assert_invalid(get_now(*state, "a", NULL, NULL), "`create`");
  assert_invalid(pond_resource_manager_open(NULL, &manager), "`platform`");
  assert_invalid(pond_resource_manager_open("host", NULL), "`out_manager`");
  assert_invalid(pond_resource_manager_create(NULL), "`out_manager`");
  assert_invalid(pond_resource_manager_clear(NULL, ""), "`manager`");
  assert_invalid(pond_resource_manager_clear(*state, NULL), "`container`");
  assert_null(pond_resource_retain(NULL));
  pond_resource_manager_release(NULL);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      MANAGER_TEST(each_platform_has_one_manager_that_outlasts_its_release),
      MANAGER_TEST(all_three_strings_name_a_resource_and_are_copied),
      MANAGER_TEST(a_taken_name_is_refused_and_the_value_stays_the_callers),
      MANAGER_TEST(a_resource_outlives_its_name_and_its_manager_while_held),
      MANAGER_TEST(clearing_a_container_leaves_the_others),
      MANAGER_TEST(a_container_can_be_cleared_whichever_of_its_resources_were_deleted),
      MANAGER_TEST(a_destructor_may_use_the_manager),
      MANAGER_TEST(one_creator_runs_while_its_rivals_wait_and_other_calls_proceed),
      MANAGER_TEST(a_failure_reaches_every_waiter_and_is_not_kept),
      MANAGER_TEST(a_failure_always_has_a_sentence_of_its_own),
      MANAGER_TEST(a_creator_may_ask_for_other_resources_and_not_for_its_own),
      MANAGER_TEST(creators_that_need_each_other_fail_and_do_not_deadlock),
      MANAGER_TEST(racing_creation_and_deletion_destroy_each_value_once),
      MANAGER_TEST(a_failed_allocation_changes_nothing),
      MANAGER_TEST(bad_arguments_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
