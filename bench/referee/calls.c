#include "calls.h"

#include <err.h>
#include <stdlib.h>

#include "trace.h"

enum { EARLY_STEPS = 2 };

typedef struct {
  call_t *calls;
  size_t count, room;
} list_t;

static void append(list_t *list, call_t call) {
  if (list->count == list->room) {
    list->room = 2 * list->room + 1024;
    list->calls = reallocarray(list->calls, list->room, sizeof call);
    if (!list->calls) err(2, "reallocarray");
  }
  list->calls[list->count++] = call;
}

/* A slot's last call tells whether the trace leaves a block in it. */
static void append_leftovers(list_t *list, size_t slot_count) {
  bool *seen = calloc(slot_count, sizeof *seen);
  if (!seen) err(2, "calloc");
  for (size_t i = list->count; i-- > 0;) {
    call_t call = list->calls[i];
    if (!seen[call.slot] && !call.is_free) {
      append(list, (call_t){call.bytes, call.slot, call.stream, true});
    }
    seen[call.slot] = true;
  }
  free(seen);
}

calls_t calls_read(const char *path) {
  trace_t *trace = trace_open(path);
  if (!trace) err(2, "%s", path);
  calls_t calls = {0};
  list_t list = {0};
  size_t steps = 0, early_count = 0;
  uint64_t live_bytes = 0;
  for (trace_row_t row; trace_next(trace, &row);) {
    if (row.kind == TRACE_STEP && ++steps > EARLY_STEPS) calls.steady_steps++;
    if (row.kind != TRACE_ALLOC && row.kind != TRACE_FREE) continue;
    append(&list, (call_t){row.bytes, row.slot, (uint16_t)row.stream, row.kind == TRACE_FREE});
    if (steps <= EARLY_STEPS) early_count++;
    live_bytes = row.kind == TRACE_FREE ? live_bytes - row.bytes : live_bytes + row.bytes;
    if (live_bytes > calls.peak_live_bytes) calls.peak_live_bytes = live_bytes;
    if (row.slot >= calls.slot_count) calls.slot_count = row.slot + 1;
    if (row.stream >= calls.stream_count) calls.stream_count = row.stream + 1;
  }
  if (trace_error(trace)) errx(2, "%s", trace_error(trace));
  if (calls.slot_count == 0) errx(2, "%s has no allocations", path);
  trace_close(trace);

  size_t traced_count = list.count;
  append_leftovers(&list, calls.slot_count);
  calls.early = list.calls;
  calls.steady = list.calls + early_count;
  calls.leftovers = list.calls + traced_count;
  calls.end = list.calls + list.count;
  return calls;
}
