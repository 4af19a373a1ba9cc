/* Once a workload has settled, its requests use no heap and, on long-lived streams, no driver.
 * The host's driver is the kernel. */
#include <stdatomic.h>
#include <sys/mman.h>

#include "support/heap_spy.h"
#include "support/rig.h"

/* The warm-up is long enough for a stream to have made all the events that it keeps, and for the
 * host to have moved its pages to where a step needs them. */
enum { WARM_UP_STEPS = 8, STEPS = 20, LAYERS = 60 };

/* Shaped like a step of training: activations pile up and go in reverse, among scratch blocks. */
static void step(rig_t *rig, pond_stream_t *stream, size_t unit, uint64_t flags) {
  char *activations[LAYERS];
  for (size_t i = 0; i < LAYERS; i++) {
    char *scratch = rig_alloc_with(rig, (i * 37 % 11 + 1) * unit, stream, 0, flags);
    activations[i] = rig_alloc_with(rig, (unit << (i % 8)) + i, stream, 0, flags);
    rig_free(rig, scratch, stream);
  }
  for (size_t i = LAYERS; i-- > 0;) rig_free(rig, activations[i], stream);
}

static _Atomic uint64_t kernel_calls;

/* The linker sends the library's calls of NAME to count_NAME. */
#define COUNT_CALLS(type, name, parameters, arguments)   \
  type real_##name parameters __asm__("__real_" #name);  \
  type count_##name parameters __asm__("__wrap_" #name); \
  type count_##name parameters {                         \
    kernel_calls++;                                      \
    return real_##name arguments;                        \
  }

COUNT_CALLS(int, madvise, (void *at, size_t size, int advice), (at, size, advice))
COUNT_CALLS(int, mprotect, (void *at, size_t size, int access), (at, size, access))
COUNT_CALLS(int, munmap, (void *at, size_t size), (at, size))
COUNT_CALLS(void *, mmap, (void *at, size_t size, int access, int flags, int file, off_t offset),
            (at, size, access, flags, file, offset))

/* Only `sim` counts the calls on its streams. */
typedef struct {
  uint64_t heap, memory_calls, stream_calls;
} cost_t;

static cost_t cost_so_far(rig_t *rig) {
  if (rig->on_host) return (cost_t){.heap = heap_stats().attempts, .memory_calls = kernel_calls};
  pond_sim_stats_t calls = sim_stats(rig->device);
  return (cost_t){heap_stats().attempts, calls.memory_calls, calls.stream_calls};
}

static void assert_cost_nothing_since(rig_t *rig, cost_t before) {
  cost_t now = cost_so_far(rig);
  assert_int_equal(now.heap - before.heap, 0);
  assert_int_equal(now.memory_calls - before.memory_calls, 0);
  if (!rig->on_host) assert_int_equal(now.stream_calls - before.stream_calls, 0);
}

static void assert_settles(rig_t *rig, pond_stream_t *stream, uint64_t flags) {
  cost_t cold = cost_so_far(rig);
  for (int i = 0; i < WARM_UP_STEPS; i++) step(rig, stream, 100 * KIB, flags);
  cost_t before = cost_so_far(rig);
  assert_true(before.heap > cold.heap && before.memory_calls > cold.memory_calls); /* both count */
  for (int i = 0; i < STEPS; i++) step(rig, stream, 100 * KIB, flags);
  assert_cost_nothing_since(rig, before);
}

static void the_default_stream_settles(void **state) { assert_settles(*state, NULL, 0); }

static void a_stream_of_ours_settles(void **state) {
  rig_t *rig = *state;
  assert_settles(rig, rig->a, 0);
}

static void a_stream_settles_while_its_work_lags(void **state) {
  rig_t *rig = *state;
  rig_stall(rig, rig->a);
  assert_settles(rig, rig->a, 0);
}

static void a_long_lived_import_settles(void **state) {
  rig_t *rig = *state;
  void *native;
  assert_ok(pond_sim_stream_create(rig->device, &native));
  pond_stream_t *stream = import_stream(rig->device, native, POND_STREAM_LONG_LIVED);
  assert_settles(rig, stream, 0);
  pond_stream_release(stream);
}

static void requests_with_options_settle(void **state) {
  assert_settles(*state, NULL, POND_ALLOC_NEVER_WAIT);
}

/* A pool that has seen several streams records an event every few MiB freed, and not each time. */
static void several_streams_cost_an_event_only_now_and_then(void **state) {
  rig_t *rig = *state;
  pond_stream_t *streams[] = {rig->a, rig->b, rig->c, NULL};
  cost_t before = {0};
  for (int i = 0; i < WARM_UP_STEPS + STEPS; i++) {
    if (i == WARM_UP_STEPS) before = cost_so_far(rig);
    for (size_t j = 0; j < COUNT_OF(streams); j++) step(rig, streams[j], 256, 0);
  }
  cost_t now = cost_so_far(rig);
  uint64_t frees = STEPS * COUNT_OF(streams) * 2 * LAYERS;
  assert_int_equal(now.memory_calls - before.memory_calls, 0);
  assert_at_most(now.stream_calls - before.stream_calls, frees / 100);
  assert_at_most(now.heap - before.heap, frees / 100);
}

/* Events that have completed must be used again, or each one would come from the heap. */
static void streams_that_keep_up_use_no_heap_for_their_events(void **state) {
  rig_t *rig = *state;
  uint64_t before = 0;
  for (int i = 0; i < WARM_UP_STEPS + STEPS; i++) {
    if (i == WARM_UP_STEPS) before = heap_stats().attempts;
    step(rig, rig->a, 100 * KIB, 0);
    step(rig, rig->b, 100 * KIB, 0);
  }
  assert_int_equal(heap_stats().attempts - before, 0);
}

int main(void) {
  const struct CMUnitTest common_case[] = {
      ON_BOTH(the_default_stream_settles),
      ON_BOTH(a_stream_of_ours_settles),
      ON_SIM(a_stream_settles_while_its_work_lags),
      ON_SIM(a_long_lived_import_settles),
      ON_BOTH(requests_with_options_settle),
      ON_SIM(several_streams_cost_an_event_only_now_and_then),
      ON_BOTH(streams_that_keep_up_use_no_heap_for_their_events),
  };
  return cmocka_run_group_tests(common_case, NULL, NULL);
}
