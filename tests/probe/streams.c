/* What millpond assumes about streams and events. */
#include <unistd.h>

#include "busy.h"
#include "driver.h"

/* Long enough for work that nothing holds to finish. */
static bool finishes_soon(void *event) {
  for (int polls = 0; polls < 100; polls++, usleep(1000)) {
    int result = CALL(api.event_query, (event));
    if (result == POND_GPU_SUCCESS) return true;
    if (result != POND_GPU_NOT_READY) driver_check(&api.event_query, result, "refuted");
  }
  return false;
}

static uint64_t one; /* a byte of the device's */

static void queue_mark(void *stream, const volatile uint8_t *mark) {
  copy(stream, (uintptr_t)mark, one, 1);
}

/* Pinned memory that a stream marks, so that the host sees with no call whether the work is done.
 * It has been marked and cleared once, since a first copy may load a kernel, and that may wait. */
static volatile uint8_t *new_mark(void) {
  volatile uint8_t *mark = (uint8_t *)new_pinned(1);
  one = new_memory(1);
  fill(NULL, one, 1, 1);
  queue_mark(NULL, mark);
  MUST(api.stream_synchronize, (NULL));
  *mark = 0;
  return mark;
}

static void end_hold(void) {
  if (busy_end()) conclude("failed", "a call waited for the held stream, so nothing was shown");
}

/* For CUDA the word is in pinned memory, and for HIP in signal memory. */
static void a_stream_waits_on_a_word_until_the_cpu_writes_it(void) {
  CLAIM(busy_works(BY_GATE), "the driver refuses the wait");
  void *stream = new_stream(), *event = new_event();
  volatile uint8_t *mark = new_mark();
  for (int round = 0; round < 2; round++) {
    *mark = 0;
    busy_begin(stream, BY_GATE, AMPLE_MS);
    queue_mark(stream, mark);
    MUST(api.event_record, (event, stream));
    CLAIM(!finishes_soon(event) && !*mark, "the stream did not wait");
    end_hold();
    CLAIM_WORKS(api.event_synchronize, (event));
    CLAIM(*mark, "the stream's work was not done");
  }
}

static void an_event_outlives_its_stream(void) {
  void *stream = new_stream(), *other = new_stream(), *event = new_event();
  volatile uint8_t *mark = new_mark();
  busy_begin(stream, BY_GATE, AMPLE_MS);
  queue_mark(stream, mark);
  MUST(api.event_record, (event, stream));
  MUST(api.stream_destroy, (stream));
  CLAIM(!finishes_soon(event) || *mark, "the event was complete before its work");
  CLAIM_WORKS(api.stream_wait, (other, event, 0));
  end_hold();
  void *heir = new_stream(); /* which may get the same handle */
  CLAIM_WORKS(api.stream_synchronize, (other));
  CLAIM(*mark, "a stream that waited for the event ran before its work");
  CLAIM_WORKS(api.event_query, (event));
  CLAIM_WORKS(api.event_record, (event, heir));
  CLAIM_WORKS(api.event_synchronize, (event));
}

static void a_wait_is_unchanged_when_its_event_is_recorded_again(void) {
  void *held = new_stream(), *waiter = new_stream(), *idle = new_stream();
  void *event = new_event(), *after = new_event();
  busy_begin(held, BY_GATE, AMPLE_MS);
  MUST(api.event_record, (event, held));
  MUST(api.stream_wait, (waiter, event, 0));
  MUST(api.event_record, (event, idle));
  MUST(api.event_record, (after, waiter));
  MUST(api.event_synchronize, (event));
  CLAIM(!finishes_soon(after), "the wait ended with the later record");
  end_hold();
  CLAIM_WORKS(api.event_synchronize, (after));
}

static void synchronize_over(bool destroyed) {
  void *stream = new_stream();
  volatile uint8_t *mark = new_mark();
  busy_begin(stream, BY_GATE, 300);
  queue_mark(stream, mark);
  if (destroyed) MUST(api.stream_destroy, (stream));
  MUST(api.synchronize, ());
  CLAIM(*mark, "it returned before the stream's work was done");
}

static void synchronizing_the_device_covers_non_blocking_streams(void) { synchronize_over(false); }
static void synchronizing_the_device_covers_destroyed_streams(void) { synchronize_over(true); }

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
  end_hold();
  conclude("measured", "%d of %d", late, OTHERS);
}

const probe_t stream_probes[] = {
    PROBE(a_stream_waits_on_a_word_until_the_cpu_writes_it, ON_BOTH),
    PROBE(an_event_outlives_its_stream, ON_CUDA),
    PROBE(a_wait_is_unchanged_when_its_event_is_recorded_again, ON_BOTH),
    PROBE(synchronizing_the_device_covers_non_blocking_streams, ON_BOTH),
    PROBE(synchronizing_the_device_covers_destroyed_streams, ON_BOTH),
    PROBE(how_many_other_streams_does_a_gate_hold_up, ON_BOTH),
    {0},
};
