/* What millpond assumes about calls that are made while a stream waits behind a gate. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "busy.h"
#include "driver.h"

static void do_nothing(void *unused) { (void)unused; }

/* Each call is its process's first of that kind, and a driver may get streams in batches. */
static void new_streams_events_and_work_do_not_wait_for_a_gate(void) {
  uint64_t memory = new_memory(2 * MIB), pinned = new_pinned(MIB);
  busy_begin(new_stream(), BY_GATE, AMPLE_MS);
  for (int i = 0; i < 128; i++) {
    void *stream = new_stream(), *event = new_event();
    CLAIM(!busy_ran_out(), "creating a stream or an event waited");
    fill(stream, memory, 1, MIB);
    CLAIM(!busy_ran_out(), "a fill waited");
    copy(stream, memory + MIB, memory, MIB);
    copy(stream, pinned, memory, MIB);
    CLAIM(!busy_ran_out(), "a copy waited");
    MUST(api.launch, (stream, do_nothing, NULL));
    MUST(api.event_record, (event, stream));
    CLAIM(!busy_ran_out(), "queueing a host function or an event waited");
  }
}

static void new_pinned_region(void) { new_pinned(16 * MIB); }
static void new_device_region(void) { new_memory(64 * MIB); }

static void new_managed_region(void) {
  uint64_t address;
  MUST(api.alloc_managed, (&address, 2 * MIB, POND_GPU_ATTACH_GLOBAL));
}

static bool waits(void (*call)(void)) {
  busy_begin(new_stream(), BY_GATE, AMPLE_MS / 4.0);
  call();
  return busy_end();
}

static void device_allocations_wait_only_if_pinned_ones_do(void) {
  CLAIM(waits(new_pinned_region) || !waits(new_device_region), "only the device's waited");
}

static void managed_allocations_wait_only_if_pinned_ones_do(void) {
  CLAIM(waits(new_pinned_region) || !waits(new_managed_region), "only the managed one waited");
}

static void *module, *other_stream;
static uint64_t spin_words;
static atomic_bool launched;

static void *launch_for_the_first_time(void *unused) {
  uint32_t reached_already = 0;
  void *kernel, *parameters[] = {&spin_words, &reached_already};
  device_select(0);
  MUST(more.cuModuleGetFunction, (&kernel, module, "spin"));
  MUST(more.cuLaunchKernel, (kernel, 1, 1, 1, 1, 1, 1, 0, other_stream, parameters, NULL));
  launched = true;
  return unused;
}

/* The library's watchdog notices that deadlock when recording an event on an idle stream blocks. */
static void a_kernel_that_waits_to_load_keeps_other_threads_out(void) {
  void *idle = new_stream(), *event = new_event();
  other_stream = new_stream();
  spin_words = new_pinned(sizeof(uint64_t));
  MUST(more.cuModuleLoadData, (&module, spin_image));
  busy_begin(new_stream(), BY_GATE, AMPLE_MS / 2.0);
  pthread_t thread;
  if (pthread_create(&thread, NULL, launch_for_the_first_time, NULL)) {
    conclude("failed", "no thread could be started");
  }
  for (int ms = 0; !launched && ms < AMPLE_MS / 6; ms++) usleep(1000);
  if (launched && !busy_ran_out()) conclude("measured", "loading it did not wait for the gate");
  MUST(api.event_record, (event, idle));
  CLAIM(busy_end(), "it waited, and another thread's call returned meanwhile");
}

/* A driver spreads streams over a few hardware queues, and a wait may hold up its whole queue. */
static void how_many_other_streams_does_a_gate_hold_up(void) {
  enum { OTHERS = 64 };
  void *held = new_stream(), *streams[OTHERS], *events[OTHERS];
  uint64_t memory = new_memory(OTHERS);
  for (size_t i = 0; i < OTHERS; i++) streams[i] = new_stream(), events[i] = new_event();
  fill(held, memory, 0, 1);
  MUST(api.stream_synchronize, (held));
  busy_begin(held, BY_GATE, 2 * OTHERS * 100);
  fill(held, memory, 0, 1);
  for (size_t i = 0; i < OTHERS; i++) {
    fill(streams[i], memory + i, 1, 1);
    MUST(api.event_record, (events[i], streams[i]));
  }
  int late = 0;
  for (size_t i = 0; i < OTHERS; i++) late += !finishes_soon(events[i]);
  busy_end_unawaited();
  conclude("measured", "%d of %d", late, OTHERS);
}

const probe_t gate_probes[] = {
    PROBE(new_streams_events_and_work_do_not_wait_for_a_gate, ON_BOTH),
    PROBE(device_allocations_wait_only_if_pinned_ones_do, ON_BOTH),
    PROBE(managed_allocations_wait_only_if_pinned_ones_do, ON_BOTH),
    PROBE(a_kernel_that_waits_to_load_keeps_other_threads_out, ON_CUDA),
    PROBE(how_many_other_streams_does_a_gate_hold_up, ON_BOTH),
    {0},
};
