#include "meter.h"

#include <stdio.h>
#include <stdlib.h>

#include "busy.h"

enum { MOST_CALLS = 32, MOST_ROUNDS = 51, FEWEST_ROUNDS = 5, PATIENCE_MS = 100 };
#define TIMING_NS 3e8 /* for all rounds together */

typedef enum { UNKNOWN, RETURNED, WAITED } wait_t;

typedef struct {
  const void *member;
  const char *note;
  double ns[MOST_ROUNDS];
  wait_t wait[BUSY_KINDS];
} call_t;

void *busy_stream;
const char *meter_note;

static call_t calls[MOST_CALLS];
static size_t call_count, rounds_done;

static struct {
  size_t index; /* of the call in its series */
  bool timing, holding;
  busy_kind_t kind;
  int repeats;
  double start;
} present;

static int compare(const void *a, const void *b) {
  double x = *(const double *)a, y = *(const double *)b;
  return (x > y) - (x < y);
}

static double median_ns(call_t *call) {
  qsort(call->ns, rounds_done, sizeof *call->ns, compare);
  return call->ns[rounds_done / 2];
}

int meter_begin(const void *member, int repeats) {
  driver_need(member);
  if (present.index == MOST_CALLS) conclude("failed", "the series has too many calls");
  call_t *call = &calls[present.index];
  call->member = member;
  call->note = meter_note;
  present.holding = !present.timing && call->wait[present.kind] != RETURNED;
  if (present.holding) {
    /* If the process hangs, its last line says where. */
    fprintf(stderr, "%s behind a %s\n", driver_name(member),
            present.kind == BY_GATE ? "gate" : "kernel");
    busy_begin(busy_stream, present.kind, PATIENCE_MS + 4 * median_ns(call) / 1e6);
  }
  present.repeats = present.timing ? repeats : 1;
  present.start = now_ns();
  return present.repeats;
}

void meter_end(int result) {
  double ns = (now_ns() - present.start) / present.repeats;
  call_t *call = &calls[present.index++];
  if (present.timing) call->ns[rounds_done] = ns;
  if (present.holding) call->wait[present.kind] = busy_end() ? WAITED : RETURNED;
  if (result != POND_GPU_NOT_READY) driver_must(call->member, result);
  MUST(api.stream_synchronize, (busy_stream));
}

static void run_once(void (*series)(void)) {
  present.index = 0;
  meter_note = "";
  series();
  call_count = present.index;
}

void meter_run(void (*series)(void)) {
  /* So that the meter's own calls are allowed while a series captures. */
  int mode = POND_GPU_CAPTURE_RELAXED;
  MUST(api.swap_capture_mode, (&mode));
  busy_stream = new_stream();
  present.timing = true;
  run_once(series); /* first calls are slow, so the next round overwrites this one */
  double start = now_ns();
  while (rounds_done < (now_ns() - start < TIMING_NS ? MOST_ROUNDS : FEWEST_ROUNDS)) {
    run_once(series);
    rounds_done++;
  }
  present.timing = false;
  for (present.kind = BY_GATE; present.kind < BUSY_KINDS; present.kind++) {
    if (!busy_works(present.kind)) continue;
    /* A thread that lost its core seems to wait too, so a call that waited is tried again. */
    run_once(series);
    run_once(series);
  }
}

void meter_print(void) {
  static const char *const answers[] = {[UNKNOWN] = "null", "false", "true"};
  if (!rounds_done) return;
  for (call_t *call = calls; call < calls + call_count; call++) {
    printf(
        "%s{\"call\": \"%s\", \"note\": \"%s\", \"median_ns\": %.0f, \"waits_for_gate\": %s, "
        "\"waits_for_kernel\": %s}",
        call == calls ? ", \"calls\": [" : ", ", driver_name(call->member), call->note,
        median_ns(call), answers[call->wait[BY_GATE]], answers[call->wait[BY_KERNEL]]);
  }
  printf("]");
}
