#include "profile.h"

#include <inttypes.h>
#include <stdio.h>

#include "grow.h"

#define NO_TOTAL UINT64_MAX

enum { MOST_EVENTS = 1 << 27 };

typedef struct memory_event_t {
  uint64_t type, ordinal, process; /* which say its pool */
  uint64_t time, number;           /* the second among the file's memory events, from 1 */
  trace_kind_t kind;
  uint64_t address, bytes, total, reserved;
  struct memory_event_t *ends; /* the allocation that was live at its address, or NULL */
  bool is_ended;               /* a later event ends this one */
  uint64_t id;                 /* of an allocation, once it is in the history */
} event_t;

/* ---- Taking events ---- */

static uint64_t nanoseconds(value_t microseconds) {
  return value_is_count(microseconds) ? 1000 * microseconds.number + microseconds.thousandths : 0;
}

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool add_time(profile_t *profile, profile_times_t *times, uint64_t time) {
  if (!GROW(times->list, times->room, times->count + 1))
    return lines_lack_memory(profile->history->lines);
  times->list[times->count++] = time;
  return true;
}

static bool take_memory(profile_t *profile, value_t event, bool is_failure) {
  lines_t *lines = profile->history->lines;
  value_t args = value_at(event, "args");
  value_t bytes = value_at(args, "Bytes"), address = value_at(args, "Addr");
  value_t total = value_at(args, "Total Allocated");
  if (bytes.type != VALUE_NUMBER || (!is_failure && address.type != VALUE_NUMBER))
    return lines_fail(lines, "the profiler's memory event that ends here lacks its Bytes or Addr");
  if (bytes.number == 0) return true;
  if (profile->count == MOST_EVENTS)
    return lines_fail(lines, "the trace has more than %d memory events", MOST_EVENTS);
  if (!GROW(profile->events, profile->room, profile->count + 1)) return lines_lack_memory(lines);
  profile->events[profile->count] =
      (event_t){.type = value_count(value_at(args, "Device Type")),
                .ordinal = value_count(value_at(args, "Device Id")),
                .process = value_count(value_at(event, "pid")),
                .time = nanoseconds(value_at(event, "ts")),
                .number = profile->count + 1,
                .kind = is_failure       ? TRACE_OOM
                        : bytes.negative ? TRACE_FREE
                                         : TRACE_ALLOC,
                .address = is_failure         ? 0
                           : address.negative ? -address.number
                                              : address.number,
                .bytes = bytes.number,
                .total = value_is_count(total) ? total.number : NO_TOTAL,
                .reserved = value_count(value_at(args, "Total Reserved"))};
  profile->count++;
  return true;
}

/* A GPU's track repeats the annotations of the thread that queued its work. */
bool profile_take(void *arg, value_t event) {
  profile_t *profile = arg;
  const char *name = value_text(value_at(event, "name"));
  profile->events_seen++;
  if (strcmp(name, "[memory]") == 0) return take_memory(profile, event, false);
  if (strcmp(name, "[OutOfMemory]") == 0) return take_memory(profile, event, true);
  if (starts_with(value_text(value_at(event, "cat")), "gpu_")) return true;
  uint64_t start = nanoseconds(value_at(event, "ts"));
  if (starts_with(name, "ProfilerStep#")) return add_time(profile, &profile->profiler_steps, start);
  return !starts_with(name, "Optimizer.step#") ||
         add_time(profile, &profile->optimizer_steps, start + nanoseconds(value_at(event, "dur")));
}

void profile_deinit(profile_t *profile) {
  free(profile->events);
  free(profile->profiler_steps.list);
  free(profile->optimizer_steps.list);
}

/* ---- One pool ---- */

typedef struct {
  history_t *history;
  event_t *events;
  size_t count;
  bool has_totals;
  uint64_t live;
  uint64_t older;  /* live bytes from before the trace, of no block yet */
  uint64_t *loose; /* the ids of the live blocks that no event will free, oldest first */
  size_t loose_count, loose_room;
  trace_row_t now; /* the line and time of the event */
} pool_t;

/* Some allocators report no totals, or always 0. */
static bool has_totals(const pool_t *p) {
  for (const event_t *event = p->events; event < p->events + p->count; event++) {
    if (event->total == NO_TOTAL || (event->kind == TRACE_ALLOC && event->total < event->bytes))
      return false;
  }
  return true;
}

/* An allocation at a live address shows that a free went unseen. The totals say when that was, and
 * without them it is taken to be just before. */
static bool pair_events(pool_t *p) {
  id_map_t live = {0};
  bool has_memory = true;
  for (uint32_t i = 0, earlier; i < p->count && has_memory; i++) {
    event_t *event = &p->events[i];
    if (event->kind == TRACE_OOM) continue;
    if (id_map_find(&live, event->address, &earlier)) {
      id_map_remove(&live, event->address);
      if (event->kind == TRACE_FREE || !p->has_totals) event->ends = &p->events[earlier];
      if (event->ends) event->ends->is_ended = true;
    }
    if (event->kind == TRACE_ALLOC) has_memory = id_map_insert(&live, event->address, i);
  }
  id_map_deinit(&live);
  return has_memory || lines_lack_memory(p->history->lines);
}

static trace_row_t row_now(const pool_t *p, trace_kind_t kind, uint64_t bytes) {
  return (trace_row_t){kind, .line = p->now.line, .bytes = bytes, .time = p->now.time};
}

static bool add_block(pool_t *p, uint64_t bytes, bool is_loose) {
  if (!GROW(p->loose, p->loose_room, p->loose_count + 1))
    return lines_lack_memory(p->history->lines);
  if (is_loose) p->loose[p->loose_count++] = p->history->count;
  p->live += bytes;
  return history_add(p->history, row_now(p, TRACE_ALLOC, bytes));
}

static bool free_block(pool_t *p, uint64_t id) {
  p->live -= p->history->rows[id].bytes;
  return history_free(p->history, id, &p->now);
}

static bool free_older(pool_t *p, uint64_t bytes) {
  p->older -= bytes;
  p->live -= bytes;
  return history_add_older(p->history, row_now(p, TRACE_FREE, bytes), false);
}

/* Brings the live bytes to `total`, for what happened out of the profiler's sight. */
static bool settle(pool_t *p, uint64_t total) {
  while (p->live > total && p->loose_count) {
    if (!free_block(p, p->loose[--p->loose_count])) return false;
  }
  if (p->live > total && p->older)
    return free_older(p, p->live - total < p->older ? p->live - total : p->older);
  return p->live >= total || add_block(p, total - p->live, true);
}

static uint64_t total_before(const event_t *event) {
  return event->kind == TRACE_ALLOC  ? event->total - event->bytes
         : event->kind == TRACE_FREE ? event->total + event->bytes
                                     : event->total;
}

static bool write_event(pool_t *p, event_t *event) {
  if (p->has_totals && !settle(p, total_before(event))) return false;
  if (event->kind == TRACE_OOM) return history_add(p->history, row_now(p, TRACE_OOM, event->bytes));
  if (event->ends && !free_block(p, event->ends->id)) return false;
  if (event->kind == TRACE_ALLOC) {
    event->id = p->history->count;
    return add_block(p, event->bytes, !event->is_ended);
  }
  if (event->ends) return true;
  return p->has_totals && event->bytes > p->older ? settle(p, event->total)
                                                  : free_older(p, event->bytes);
}

static bool write_pool(pool_t *p, const profile_times_t *steps) {
  p->has_totals = has_totals(p);
  if (!pair_events(p)) return false;
  if (p->has_totals) p->live = p->older = total_before(p->events);
  uint64_t reserved = 0, allocated = 0, step = 0;
  for (event_t *event = p->events; event <= p->events + p->count; event++) {
    bool is_end = event == p->events + p->count;
    for (; step < steps->count && (is_end || steps->list[step] <= event->time); step++) {
      trace_row_t row = {TRACE_STEP, .line = p->now.line, .id = step + 1,
                         .time = steps->list[step]};
      if (!history_add(p->history, row)) return false;
    }
    if (is_end) break;
    p->now = (trace_row_t){.line = event->number, .time = event->time};
    if (event->reserved > reserved) reserved = event->reserved;
    uint64_t total = event->kind == TRACE_FREE ? total_before(event) : event->total;
    if (p->has_totals && total > allocated) allocated = total;
    if (!write_event(p, event)) return false;
  }
  return (!p->has_totals ||
          history_add_older(p->history, row_now(p, TRACE_ALLOC, p->older), true)) &&
         history_end_pool(p->history, (pytorch_peaks_t){reserved, allocated, allocated});
}

/* ---- The whole ---- */

static int compare(uint64_t a, uint64_t b) { return (a > b) - (a < b); }

static int by_device(const event_t *a, const event_t *b) {
  return a->type != b->type ? compare(a->type, b->type) : compare(a->ordinal, b->ordinal);
}

/* The file need not have them in order. */
static int by_pool_and_time(const void *first, const void *second) {
  const event_t *a = first, *b = second;
  if (by_device(a, b)) return by_device(a, b);
  if (a->process != b->process) return compare(a->process, b->process);
  return a->time != b->time ? compare(a->time, b->time) : compare(a->number, b->number);
}

static int by_time(const void *a, const void *b) {
  return compare(*(const uint64_t *)a, *(const uint64_t *)b);
}

/* The numbers are c10::DeviceType's. `nth` counts the processes, in a trace merged from several. */
static bool begin_pool(history_t *history, const event_t *event, unsigned nth) {
  static const char *const platforms[] = {[0] = "host", [1] = "cuda", [6] = "hip",  [12] = "xpu",
                                          [13] = "mps", [15] = "hpu", [19] = "mtia"};
  bool is_known = event->type < sizeof platforms / sizeof *platforms && platforms[event->type];
  char name[96];
  size_t length = (size_t)(is_known ? snprintf(name, sizeof name, "%s", platforms[event->type])
                                    : snprintf(name, sizeof name, "type%" PRIu64, event->type));
  if (event->type || event->ordinal)
    length += (size_t)snprintf(name + length, sizeof name - length, ":%" PRIu64, event->ordinal);
  if (nth > 1) snprintf(name + length, sizeof name - length, "#%u", nth);
  return history_begin_pool(history, name);
}

bool profile_finish(profile_t *profile) {
  if (profile->count == 0) {
    return lines_fail(profile->history->lines,
                      "this Chrome trace has no memory events; give PyTorch's profiler "
                      "profile_memory=True");
  }
  profile_times_t *steps =
      profile->profiler_steps.count ? &profile->profiler_steps : &profile->optimizer_steps;
  if (steps->count) qsort(steps->list, steps->count, sizeof *steps->list, by_time);
  qsort(profile->events, profile->count, sizeof *profile->events, by_pool_and_time);
  unsigned nth = 0;
  for (event_t *first = profile->events, *end = first + profile->count; first < end;) {
    pool_t pool = {profile->history, first, .count = 1};
    while (first + pool.count < end && !by_device(first, first + pool.count) &&
           first[pool.count].process == first->process) {
      pool.count++;
    }
    nth = nth && !by_device(first - 1, first) ? nth + 1 : 1;
    bool written = begin_pool(profile->history, first, nth) && write_pool(&pool, steps);
    free(pool.loose);
    if (!written) return false;
    first += pool.count;
  }
  return true;
}
