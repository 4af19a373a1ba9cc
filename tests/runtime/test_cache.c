/* The compile cache. */
#include <millpond/cache.h>
#include <string.h>

#include "runtime/things.h"
#include "support/heap_spy.h"
#include "support/rng.h"

enum { THREADS = 4 };

#define LIMITS(entries, bytes) \
  (&(pond_cache_options_t){sizeof(pond_cache_options_t), entries, bytes})

/* A cache that the manager has forgotten, so that releasing it ends it. */
static pond_cache_t *new_cache(void **state, uint64_t max_entries, uint64_t max_bytes) {
  pond_cache_t *cache;
  assert_ok(pond_cache_open(*state, "", LIMITS(max_entries, max_bytes), &cache));
  assert_ok(pond_resource_delete(*state, POND_CACHE_CONTAINER, POND_CACHE_TYPE, ""));
  return cache;
}

static pond_cache_stats_t stats_of(pond_cache_t *cache) {
  pond_cache_stats_t stats = {.struct_size = sizeof stats};
  assert_ok(pond_cache_get_stats(cache, &stats));
  return stats;
}

static pond_cache_entry_t *hold(pond_cache_t *cache, const char *key, thing_t *thing) {
  pond_cache_entry_t *entry;
  assert_ok(pond_cache_lookup_or_compile(cache, key, strlen(key), thing_make, thing, &entry));
  return entry;
}

/* Returns the entry's id. */
static uint64_t touch(pond_cache_t *cache, const char *key, thing_t *thing) {
  pond_cache_entry_t *entry = hold(cache, key, thing);
  uint64_t id = pond_cache_entry_id(entry);
  pond_cache_entry_release(entry);
  return id;
}

static pond_status_t get(request_t *request) {
  pond_cache_entry_t *entry;
  pond_status_t status = pond_cache_lookup_or_compile(
      request->owner, request->key, strlen(request->key), request->create, request->arg, &entry);
  request->result = pond_cache_entry_program(entry);
  pond_cache_entry_release(entry);
  return status;
}

static request_t request_for(void *cache, const char *key, pond_creator_t compile, void *arg) {
  return (request_t){.call = get, .owner = cache, .key = key, .create = compile, .arg = arg};
}

static void a_cache_is_found_by_name_with_its_own_limits_or_none(void **state) {
  pond_cache_t *cache, *found;
  assert_ok(pond_cache_open(*state, "a", LIMITS(10, 500), &cache));
  const pond_cache_options_t *agreeable[] = {LIMITS(10, 500), LIMITS(0, 0), NULL};
  for (size_t i = 0; i < COUNT_OF(agreeable); i++) {
    assert_ok(pond_cache_open(*state, "a", agreeable[i], &found));
    assert_ptr_equal(found, cache);
    pond_cache_release(found);
  }
  pond_cache_release(cache);
  assert_fails(pond_cache_open(*state, "a", LIMITS(20, 500), &found), POND_FAILED_PRECONDITION,
               "exists for 10 entries and 500 bytes, not for 20 entries and 500 bytes");
  assert_fails(pond_cache_open(*state, "a", LIMITS(10, 0), &found), POND_FAILED_PRECONDITION,
               "not for 10 entries and any number of bytes");
  assert_null(found);

  assert_ok(pond_cache_open(*state, "b", NULL, &cache));
  assert_int_equal(stats_of(cache).max_entries, 1024);
  assert_int_equal(stats_of(cache).max_bytes, 0);
  pond_cache_release(cache);
}

static void another_resource_is_not_taken_for_a_cache(void **state) {
  pond_cache_t *cache;
  assert_ok(pond_resource_create(*state, POND_CACHE_CONTAINER, POND_CACHE_TYPE, "a", 0, 0, NULL));
  assert_fails(pond_cache_open(*state, "a", NULL, &cache), POND_FAILED_PRECONDITION, "is not one");
}

static void keys_are_any_bytes_and_each_compiles_once(void **state) {
  pond_cache_t *cache = new_cache(state, 0, 0);
  enum { LONGEST = 40 };
  thing_t things[LONGEST + 1] = {0};
  for (int round = 0; round < 2; round++) {
    for (size_t size = 0; size <= LONGEST; size++) {
      const char zeros[LONGEST] = {0};
      pond_cache_entry_t *entry;
      assert_ok(pond_cache_lookup_or_compile(cache, size ? zeros : NULL, size, thing_make,
                                             &things[size], &entry));
      assert_ptr_equal(pond_cache_entry_program(entry), &things[size]);
      assert_int_equal(things[size].made, 1);
      pond_cache_entry_release(entry);
    }
  }
  assert_int_equal(stats_of(cache).compilations, LONGEST + 1);
  assert_int_equal(stats_of(cache).hits, LONGEST + 1);
  pond_cache_release(cache);
}

static void a_hit_uses_no_heap(void **state) {
  pond_cache_t *cache = new_cache(state, 0, 0);
  thing_t thing = {0};
  touch(cache, "a", &thing);
  uint64_t before = heap_stats().attempts;
  touch(cache, "a", &thing);
  assert_int_equal(heap_stats().attempts, before);
  pond_cache_release(cache);
}

static void the_least_recently_used_entry_is_evicted_first(void **state) {
  pond_cache_t *cache = new_cache(state, 3, 0);
  thing_t a = {0}, b = {0}, c = {0}, rest = {0};
  touch(cache, "a", &a);
  uint64_t b_id = touch(cache, "b", &b);
  touch(cache, "c", &c);
  touch(cache, "a", &a);
  pond_cache_entry_t *entry;
  assert_ok(pond_cache_lookup_id(cache, b_id, &entry));
  pond_cache_entry_release(entry);

  touch(cache, "d", &rest);
  assert_true(c.destroyed == 1 && a.destroyed == 0 && b.destroyed == 0);
  touch(cache, "e", &rest);
  assert_true(a.destroyed == 1 && b.destroyed == 0);
  assert_int_equal(stats_of(cache).entries, 3);
  assert_int_equal(stats_of(cache).evictions, 2);
  pond_cache_release(cache);
}

static void entries_are_evicted_until_the_bytes_fit(void **state) {
  pond_cache_t *cache = new_cache(state, 0, 100);
  thing_t small = {.bytes = 25}, large = {.bytes = 51}, too_large = {.bytes = 101};
  for (const char *key = "abcd"; *key; key++) touch(cache, key, &small);
  assert_int_equal(stats_of(cache).bytes, 100);
  touch(cache, "large", &large);
  assert_int_equal(small.destroyed, 3);

  pond_cache_entry_t *entry = hold(cache, "too large", &too_large);
  touch(cache, "too large", &too_large);
  assert_true(too_large.made == 1 && too_large.destroyed == 0);
  pond_cache_entry_release(entry);
  assert_int_equal(too_large.destroyed, 1);
  assert_int_equal(stats_of(cache).bytes, 76);
  pond_cache_release(cache);
}

static void the_sum_of_bytes_never_wraps(void **state) {
  pond_cache_t *cache = new_cache(state, 0, 0);
  thing_t vast = {.bytes = UINT64_MAX - 1};
  touch(cache, "a", &vast);
  touch(cache, "b", &vast);
  assert_int_equal(stats_of(cache).bytes, vast.bytes);
  pond_cache_release(cache);
}

static void an_evicted_entry_in_use_lives_on_and_can_return(void **state) {
  pond_cache_t *cache = new_cache(state, 1, 0);
  thing_t a = {0}, b = {0};
  pond_cache_entry_t *entry = hold(cache, "a", &a);
  touch(cache, "b", &b);
  assert_int_equal(stats_of(cache).evicted_in_use, 1);
  assert_int_equal(touch(cache, "a", &a), pond_cache_entry_id(entry));
  assert_true(a.made == 1 && b.destroyed == 1);
  assert_int_equal(stats_of(cache).evicted_in_use, 0);

  touch(cache, "b", &b);
  assert_int_equal(a.destroyed, 0);
  pond_cache_entry_release(entry);
  assert_int_equal(a.destroyed, 1);
  pond_cache_release(cache);
}

static void manager_cache_and_entry_are_released_in_any_order(void **state) {
  (void)state;
  static const char *const orders[] = {"mce", "mec", "cme", "cem", "emc", "ecm"};
  for (size_t i = 0; i < COUNT_OF(orders); i++) {
    pond_resource_manager_t *manager;
    pond_cache_t *cache;
    thing_t thing = {0};
    assert_ok(pond_resource_manager_create(&manager));
    assert_ok(pond_cache_open(manager, "", NULL, &cache));
    pond_cache_entry_t *entry = hold(cache, "a", &thing);
    for (const char *step = orders[i]; *step; step++) {
      assert_int_equal(thing.destroyed, 0);
      if (*step == 'm') pond_resource_manager_release(manager);
      if (*step == 'c') pond_cache_release(cache);
      if (*step == 'e') pond_cache_entry_release(entry);
    }
    assert_int_equal(thing.destroyed, 1);
  }
}

static void an_id_names_one_entry_for_ever(void **state) {
  pond_cache_t *cache = new_cache(state, 1, 0), *other = new_cache(state, 1, 0);
  thing_t thing = {0};
  pond_cache_entry_t *entry;
  uint64_t first = touch(cache, "a", &thing), foreign = touch(other, "a", &thing);
  touch(cache, "b", &thing);
  assert_int_not_equal(touch(cache, "a", &thing), first);
  assert_fails(pond_cache_lookup_id(cache, first, &entry), POND_NOT_FOUND, "evicted");
  assert_fails(pond_cache_lookup_id(cache, foreign, &entry), POND_NOT_FOUND, "another cache");
  assert_fails(pond_cache_lookup_id(cache, 0, &entry), POND_NOT_FOUND, "no such id");
  assert_fails(pond_cache_retain_id(cache, UINT64_MAX), POND_NOT_FOUND, "no such id");
  assert_null(entry);
  pond_cache_release(cache);
  pond_cache_release(other);
}

static void holds_by_id_are_counted_apart_and_end_with_the_cache(void **state) {
  pond_cache_t *cache = new_cache(state, 1, 0);
  thing_t a = {0}, b = {0};
  pond_cache_entry_t *entry = hold(cache, "a", &a);
  uint64_t id = pond_cache_entry_id(entry);
  assert_fails(pond_cache_release_id(cache, id), POND_FAILED_PRECONDITION, "not retained");
  assert_ok(pond_cache_retain_id(cache, id));
  assert_ok(pond_cache_retain_id(cache, id));
  pond_cache_entry_release(entry);

  uint64_t forgotten = touch(cache, "b", &b);
  assert_ok(pond_cache_release_id(cache, id));
  assert_int_equal(a.destroyed, 0);
  assert_ok(pond_cache_release_id(cache, id));
  assert_int_equal(a.destroyed, 1);
  assert_fails(pond_cache_release_id(cache, id), POND_NOT_FOUND, "evicted");

  assert_ok(pond_cache_retain_id(cache, forgotten));
  assert_ok(pond_cache_retain_id(cache, forgotten));
  pond_cache_release(cache);
  assert_int_equal(b.destroyed, 1);
}

/* Has all the requests meet at one compilation of `thing`, and another key pass them. */
static void race(pond_cache_t *cache, thing_t *thing, request_t *requests) {
  static gate_t entered, proceed;
  static thing_t other;
  gate_init(thing->entered = &entered);
  gate_init(thing->proceed = &proceed);
  for (int i = 0; i < THREADS; i++) requests[i] = request_for(cache, "a", thing_make, thing);
  request_start(&requests[0]);
  gate_pass(&entered);
  for (int i = 1; i < THREADS; i++) request_start_waiting(&requests[i]);

  uint64_t next_id = touch(cache, "b", &other);
  assert_fails(pond_cache_retain_id(cache, next_id - 1), POND_NOT_FOUND, "no such id");
  assert_int_equal(stats_of(cache).waits, THREADS - 1);
  assert_int_equal(stats_of(cache).evicted_in_use, 0);
  gate_open(&proceed);
  for (int i = 0; i < THREADS; i++) request_join(&requests[i]);
  assert_int_equal(thing->made, 1);
}

static void waiters_share_one_compilation_even_if_it_is_not_kept(void **state) {
  for (uint64_t bytes = 1; bytes <= 2; bytes++) {
    pond_cache_t *cache = new_cache(state, 0, 1);
    thing_t thing = {.bytes = bytes};
    request_t requests[THREADS];
    race(cache, &thing, requests);
    for (int i = 0; i < THREADS; i++) assert_ptr_equal(requests[i].result, &thing);
    assert_int_equal(thing.destroyed, bytes - 1);
    pond_cache_release(cache);
  }
}

static void a_failure_reaches_every_waiter_and_is_not_kept(void **state) {
  pond_cache_t *cache = new_cache(state, 0, 0);
  thing_t broken = {.status = POND_INVALID_ARGUMENT, .message = "Line 3: no such op."}, sound = {0};
  request_t requests[THREADS];
  race(cache, &broken, requests);
  for (int i = 0; i < THREADS; i++) {
    assert_int_equal(requests[i].status, POND_INVALID_ARGUMENT);
    assert_string_equal(requests[i].error, broken.message);
    assert_null(requests[i].result);
  }
  assert_int_equal(stats_of(cache).failures, 1);
  touch(cache, "a", &sound);
  pond_cache_release(cache);
  assert_true(broken.destroyed == 0 && sound.destroyed == 1);
}

/* A compiler that makes another request. */
static pond_status_t ask(void *request, pond_creation_t *creation) {
  (void)creation;
  return get(request);
}

static void a_compiler_may_ask_for_other_keys_and_not_for_its_own(void **state) {
  pond_cache_t *cache = new_cache(state, 1, 0);
  thing_t thing = {0};
  request_t inner = request_for(cache, "inner", thing_make, &thing);
  request_t outer = request_for(cache, "inner", ask, &inner);
  assert_fails(get(&outer), POND_FAILED_PRECONDITION, "it is making");
  outer.key = "outer";
  assert_ok(get(&outer));
  assert_true(thing.made == 1 && thing.destroyed == 1);
  pond_cache_release(cache);
}

static void release_entry(void *entry) { pond_cache_entry_release(entry); }

/* Makes a program that holds the entry "library" until it is destroyed. */
static pond_status_t link_to_library(void *request, pond_creation_t *creation) {
  const request_t *library = request;
  creation->value = hold(library->owner, library->key, library->arg);
  creation->destroy = release_entry;
  return POND_OK;
}

static void a_destructor_may_use_the_cache_even_as_that_ends(void **state) {
  pond_cache_t *cache = new_cache(state, 1, 0);
  thing_t thing = {0}, other = {0};
  request_t library = request_for(cache, "library", thing_make, &thing);
  request_t program = request_for(cache, "program", link_to_library, &library);
  assert_ok(get(&program));
  assert_int_equal(thing.destroyed, 0);
  touch(cache, "other", &other);
  assert_int_equal(thing.destroyed, 1);
  assert_ok(get(&program));
  pond_cache_release(cache);
  assert_int_equal(thing.destroyed, 2);
}

enum { KEYS = 8, FAILING_KEY = 0, ROUNDS = 10000 };

typedef struct {
  thing_t things[KEYS];
  _Atomic uint64_t next_seed;
} crowd_t;

/* Uses random keys, with an entry held throughout. The last is released after the cache. */
static pond_status_t churn(request_t *request) {
  crowd_t *crowd = request->arg;
  rng_t rng = {crowd->next_seed++};
  pond_cache_t *cache;
  pond_cache_entry_t *held = NULL, *entry;
  bool right = pond_cache_open(request->owner, "", LIMITS(3, 10), &cache) == POND_OK;
  for (int i = 0; right && i < ROUNDS; i++) {
    uint64_t key = rng_below(&rng, KEYS);
    thing_t *thing = &crowd->things[key];
    right = pond_cache_lookup_or_compile(cache, &key, sizeof key, thing_make, thing, &entry) ==
            thing->status;
    if (!entry) continue;
    uint64_t id = pond_cache_entry_id(entry);
    right &= pond_cache_entry_program(entry) == thing && pond_cache_retain_id(cache, id) == POND_OK;
    pond_cache_entry_release(entry);
    pond_cache_entry_release(held);
    right &= pond_cache_lookup_id(cache, id, &held) == POND_OK;
    right &= pond_cache_release_id(cache, id) == POND_OK;
  }
  pond_resource_manager_clear(request->owner, POND_CACHE_CONTAINER);
  pond_cache_release(cache);
  pond_cache_entry_release(held);
  return right ? POND_OK : POND_FAILED_PRECONDITION;
}

static void racing_use_and_eviction_destroy_each_program_once(void **state) {
  crowd_t crowd = {.things[FAILING_KEY].status = POND_UNAVAILABLE};
  for (uint64_t key = 0; key < KEYS; key++) crowd.things[key].bytes = 2 * key;
  request_t requests[THREADS];
  for (int i = 0; i < THREADS; i++) {
    requests[i] = (request_t){.call = churn, .owner = *state, .arg = &crowd};
    request_start(&requests[i]);
  }
  for (int i = 0; i < THREADS; i++) request_join(&requests[i]);
  for (int i = 0; i < THREADS; i++) assert_int_equal(requests[i].status, POND_OK);
  for (int key = 0; key < KEYS; key++) {
    assert_int_equal(crowd.things[key].destroyed, key == FAILING_KEY ? 0 : crowd.things[key].made);
  }
}

static void a_failed_allocation_wastes_no_compilation(void **state) {
  pond_cache_t *cache = NULL;
  for (uint64_t n = 0; !cache; n++) {
    heap_fail(n, 1);
    pond_status_t status = pond_cache_open(*state, "", NULL, &cache);
    if (!cache) assert_fails(status, POND_OUT_OF_MEMORY, "told to fail");
  }
  thing_t thing = {0};
  for (int key = 0; key < 40; key++) {
    pond_cache_entry_t *entry = NULL;
    for (uint64_t n = 0; !entry; n++) {
      assert_int_equal(thing.made, key);
      assert_int_equal(stats_of(cache).entries, key);
      heap_fail(n, 1);
      pond_status_t status =
          pond_cache_lookup_or_compile(cache, &key, sizeof key, thing_make, &thing, &entry);
      if (!entry) assert_fails(status, POND_OUT_OF_MEMORY, "told to fail");
    }
    pond_cache_entry_release(entry);
  }
  pond_cache_release(cache);
  assert_ok(pond_resource_manager_clear(*state, POND_CACHE_CONTAINER));
  assert_int_equal(thing.destroyed, thing.made);
}

static void bad_arguments_are_named(void **state) {
  pond_cache_t *cache = new_cache(state, 0, 0), *other;
  pond_cache_entry_t *entry;
  assert_invalid(pond_cache_open(NULL, "", NULL, &other), "pond_cache_open: `manager`");
  assert_invalid(pond_cache_open(*state, NULL, NULL, &other), "pond_cache_open: `name`");
  assert_invalid(pond_cache_open(*state, "", NULL, NULL), "`out_cache`");
  assert_invalid(pond_cache_open(*state, "", &(pond_cache_options_t){.max_bytes = 1}, &other),
                 "`struct_size`");
  assert_invalid(pond_cache_lookup_or_compile(NULL, "a", 1, ask, NULL, &entry), "`cache`");
  assert_invalid(pond_cache_lookup_or_compile(cache, NULL, 1, ask, NULL, &entry), "`key`");
  assert_invalid(pond_cache_lookup_or_compile(cache, "a", SIZE_MAX, ask, NULL, &entry), "A key of");
  assert_invalid(pond_cache_lookup_or_compile(cache, "a", 1, NULL, NULL, &entry), "`compile`");
  assert_invalid(pond_cache_lookup_or_compile(cache, "a", 1, ask, NULL, NULL), "`out_entry`");
  assert_invalid(pond_cache_lookup_id(NULL, 1, &entry), "`cache`");
  assert_invalid(pond_cache_lookup_id(cache, 1, NULL), "`out_entry`");
  assert_invalid(pond_cache_retain_id(NULL, 1), "`cache`");
  assert_invalid(pond_cache_release_id(NULL, 1), "`cache`");
  assert_invalid(pond_cache_get_stats(NULL, &(pond_cache_stats_t){0}), "`cache`");
  assert_invalid(pond_cache_get_stats(cache, NULL), "`stats`");
  assert_invalid(pond_cache_get_stats(cache, &(pond_cache_stats_t){0}), "`struct_size`");
  assert_int_equal(pond_cache_entry_id(NULL), 0);
  pond_cache_release(NULL);
  pond_cache_release(cache);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      MANAGER_TEST(a_cache_is_found_by_name_with_its_own_limits_or_none),
      MANAGER_TEST(another_resource_is_not_taken_for_a_cache),
      MANAGER_TEST(keys_are_any_bytes_and_each_compiles_once),
      MANAGER_TEST(a_hit_uses_no_heap),
      MANAGER_TEST(the_least_recently_used_entry_is_evicted_first),
      MANAGER_TEST(entries_are_evicted_until_the_bytes_fit),
      MANAGER_TEST(the_sum_of_bytes_never_wraps),
      MANAGER_TEST(an_evicted_entry_in_use_lives_on_and_can_return),
      MANAGER_TEST(manager_cache_and_entry_are_released_in_any_order),
      MANAGER_TEST(an_id_names_one_entry_for_ever),
      MANAGER_TEST(holds_by_id_are_counted_apart_and_end_with_the_cache),
      MANAGER_TEST(waiters_share_one_compilation_even_if_it_is_not_kept),
      MANAGER_TEST(a_failure_reaches_every_waiter_and_is_not_kept),
      MANAGER_TEST(a_compiler_may_ask_for_other_keys_and_not_for_its_own),
      MANAGER_TEST(a_destructor_may_use_the_cache_even_as_that_ends),
      MANAGER_TEST(racing_use_and_eviction_destroy_each_program_once),
      MANAGER_TEST(a_failed_allocation_wastes_no_compilation),
      MANAGER_TEST(bad_arguments_are_named),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
