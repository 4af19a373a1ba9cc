/* What millpond assumes about streams and events. */
#include "busy.h"
#include "driver.h"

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
    busy_end_unawaited();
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
  busy_end_unawaited();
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
  busy_end_unawaited();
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

static void *new_green_context(void **out_green) {
  _Alignas(16) char resource[RESOURCE_BYTES] = {0};
  void *description, *context;
  MUST(more.cuDeviceGetDevResource, (device_handle(0), resource, RESOURCE_MULTIPROCESSORS));
  MUST(more.cuDevResourceGenerateDesc, (&description, resource, 1));
  MUST(more.cuGreenCtxCreate, (out_green, description, device_handle(0), GREEN_DEFAULT_STREAM));
  MUST(more.cuCtxFromGreenCtx, (&context, *out_green));
  return context;
}

static void a_green_contexts_stream_can_be_told_and_followed(void) {
  void *ours = new_stream(), *our_event = new_event(), *green, *its_green, *its_context;
  volatile uint8_t *mark = new_mark();
  MUST(more.cuCtxSetCurrent, (new_green_context(&green)));
  void *theirs = new_stream(), *their_event = new_event();
  CLAIM_WORKS(api.cuStreamGetGreenCtx, (NULL, &its_green));
  CLAIM(its_green == green, "the default stream is not said to be green");
  queue_mark(theirs, mark);
  MUST(api.event_record, (their_event, theirs));
  device_select(0);
  CLAIM_WORKS(api.cuStreamGetCtx, (theirs, &its_context));
  CLAIM_WORKS(api.stream_wait, (ours, their_event, 0));
  CLAIM_WORKS(api.stream_synchronize, (ours));
  CLAIM(*mark, "a stream of the primary context did not wait for it");
  int result = CALL(api.event_record, (our_event, theirs));
  if (result != POND_GPU_INVALID_HANDLE) driver_check(&api.event_record, result, "refuted");
}

const probe_t stream_probes[] = {
    PROBE(a_stream_waits_on_a_word_until_the_cpu_writes_it, ON_BOTH),
    PROBE(an_event_outlives_its_stream, ON_CUDA),
    PROBE(a_wait_is_unchanged_when_its_event_is_recorded_again, ON_BOTH),
    PROBE(synchronizing_the_device_covers_non_blocking_streams, ON_BOTH),
    PROBE(synchronizing_the_device_covers_destroyed_streams, ON_BOTH),
    PROBE(a_green_contexts_stream_can_be_told_and_followed, ON_CUDA),
    {0},
};
