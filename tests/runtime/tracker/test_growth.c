/* The tracker's memory follows its live handles, however many have been issued. */
#include "desk.h"
#include "support/heap_spy.h"

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define SANITIZED
#endif
#endif

#ifdef SANITIZED
enum { CYCLES = 100 * 1000 };
#else
enum { CYCLES = 10 * 1000 * 1000 };
#endif

enum { WINDOW = 1000 };

typedef struct {
  desk_t *desk;
  pond_shape_t *shape;
  pond_handle_t live[WINDOW], last;
  uintptr_t address;
} churn_t;

/* Replaces every live handle. No address comes twice, so a record of dead ones would show too. */
static void churn_once(churn_t *churn) {
  pond_tracker_t *tracker = churn->desk->tracker;
  for (size_t i = 0; i < WINDOW; i++) {
    if (churn->live[i]) assert_ok(pond_tracker_unregister(tracker, churn->live[i]));
    pond_memory_t memory = with_deleter(churn->desk, (void *)(churn->address += 256), 16);
    assert_ok(pond_tracker_register_memory(tracker, &memory, churn->shape, "t", &churn->live[i]));
    assert_true(churn->live[i] > churn->last);
    churn->last = churn->live[i];
  }
}

/* The heap spy counts allocations and not bytes. But nothing grows in place, so a table that grew
 * would show as one allocation more in some round. */
static void memory_stays_flat_over_millions_of_cycles(void **state) {
  desk_t *desk = *state;
  churn_t churn = {.desk = desk, .shape = shape_of(desk, "f32[4]")};
  churn_once(&churn);
  pond_handle_t first = churn.live[0];
  heap_stats_t start = heap_stats();
  churn_once(&churn);
  uint64_t per_round = heap_stats().attempts - start.attempts;
  for (uint64_t rounds = 2; rounds <= CYCLES / WINDOW; rounds++) {
    churn_once(&churn);
    assert_int_equal(heap_stats().live, start.live);
    assert_int_equal(heap_stats().attempts - start.attempts, rounds * per_round);
  }
  assert_int_equal(desk->deletions, CYCLES);
  assert_released(desk, first);
  assert_fails(pond_tracker_unregister(desk->tracker, churn.last + 1), POND_NOT_FOUND, "never");
}

/* A training loop: each step donates the parameters, and takes handles for the new ones. */
static void donating_and_deconstructing_leave_nothing_behind(void **state) {
  desk_t *desk = *state;
  pond_handle_t handle = hand_over(desk, new_buffer(desk, "(f32[4], (f32[2], f32[0]))"), "p");
  uint64_t settled = 0;
  for (int step = 0; step <= 5000; step++) {
    pond_handle_t elements[2];
    deconstruct(desk, handle, 2, elements);
    pond_buffer_t *input = resolve(desk, handle);
    pond_handle_t next = hand_over(desk, donate(desk, input), "p");
    pond_buffer_release(input);
    untrack(desk, elements[0]);
    untrack(desk, handle);
    untrack(desk, elements[1]);
    handle = next;
    rig_finish(desk->rig);
    if (step == 100) settled = heap_stats().live;
  }
  assert_at_most(heap_stats().live, settled);
  assert_listing(desk, "p:24x1");
}

static void many_live_handles_each_resolve_to_their_own(void **state) {
  desk_t *desk = *state;
  static pond_handle_t handles[CYCLES / 50];
  pond_shape_t *shape = shape_of(desk, "f32[4]");
  for (uintptr_t i = 0; i < COUNT_OF(handles); i++) {
    pond_memory_t memory = with_deleter(desk, (void *)((i + 1) << 21), 16);
    assert_ok(pond_tracker_register_memory(desk->tracker, &memory, shape, NULL, &handles[i]));
  }
  for (size_t i = 0; i < COUNT_OF(handles); i += 2) untrack(desk, handles[i]);
  for (uintptr_t i = 0; i < COUNT_OF(handles); i += 2) {
    assert_released(desk, handles[i]);
    assert_ptr_equal(handle_info(desk, handles[i + 1]).address, (i + 2) << 21);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      DESK_ON_SIM(memory_stays_flat_over_millions_of_cycles),
      DESK_ON_SIM(donating_and_deconstructing_leave_nothing_behind),
      DESK_ON_SIM(many_live_handles_each_resolve_to_their_own),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
