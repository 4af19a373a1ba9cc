#include "snapshot.h"

#include <inttypes.h>
#include <stdio.h>

#include "grow.h"
#include "pickle.h"

typedef struct {
  snapshot_t *snapshot;
  lines_t *lines;
  names_t *names;
  uint64_t visits_left; /* shared lists could otherwise multiply a small file's work */

  /* Of the device being read. */
  uint32_t pool;
  id_map_t live; /* addresses, with the row that allocated each */
  snapshot_t older;
  uint64_t event, steps;
  bool in_optimizer;
  int64_t reserved, most_reserved; /* against the start of the history */
} reader_t;

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `item` */
#define EACH(item, list)                                                              \
  for (const value_t *item = (list).type == VALUE_LIST ? (list).object->items : NULL; \
       (item) && (item) < (list).object->items + (list).object->count; (item)++)
/* NOLINTEND(bugprone-macro-parentheses) */

static const char *text_of(value_t value) {
  return value.type == VALUE_TEXT ? value.object->text : "";
}
static bool is_count(value_t value) { return value.type == VALUE_NUMBER && !value.negative; }
static uint64_t count_of(value_t value) { return is_count(value) ? value.number : 0; }

static bool visit(reader_t *r) {
  return r->visits_left-- > 0 ||
         lines_fail(r->lines, "the snapshot repeats its own lists, as no real one does");
}

static bool add(reader_t *r, snapshot_t *to, trace_row_t row) {
  if (!GROW(to->rows, to->room, to->count + 1) || to->count >= UINT32_MAX)
    return lines_fail(r->lines, "the snapshot does not fit in memory");
  row.pool = r->pool;
  to->rows[to->count++] = row;
  return true;
}

enum { NOTED = 1, IN_OPTIMIZER = 2 }; /* in a list of frames' note, with its origin above them */

/* The innermost frame of the program's own, or else of Python, or else of anything. */
static uint64_t read_frames(reader_t *r, value_t frames) {
  if (frames.type != VALUE_LIST) return 0;
  if (frames.object->note) return frames.object->note;
  value_t best = {0};
  int best_rank = 0;
  uint64_t flags = NOTED;
  EACH(frame, frames) {
    char file[512];
    snprintf(file, sizeof file, "%.500s", text_of(value_at(*frame, "filename")));
    bool is_python = strstr(file, ".py") || strstr(file, "<ipython");
    int rank = !is_python ? 1 : strstr(file, "-packages") || strstr(file, "/lib/python") ? 2 : 3;
    if (rank > best_rank) best = *frame, best_rank = rank;
    if (strstr(file, "/optim/") && strcmp(text_of(value_at(*frame, "name")), "step") == 0)
      flags |= IN_OPTIMIZER;
  }
  char place[512];
  snprintf(place, sizeof place, "%.300s:%" PRIu64 " (%.100s)", text_of(value_at(best, "filename")),
           count_of(value_at(best, "line")), text_of(value_at(best, "name")));
  uint32_t origin = 0;
  if (best_rank && !names_add(r->names, place, &origin)) origin = 0;
  return frames.object->note = (uint64_t)origin << 2 | flags;
}

/* Blocks older than the history get ids that no row's number has. */
static bool add_older(reader_t *r, trace_row_t *block) {
  block->kind = TRACE_ALLOC;
  block->id = (UINT64_C(1) << 32) + r->older.count;
  trace_row_t first = *block;
  first.time = first.line = 0;
  return add(r, &r->older, first);
}

static bool read_free(reader_t *r, uint64_t address, trace_row_t row, bool is_request) {
  uint32_t at;
  if (id_map_find(&r->live, address, &at)) {
    id_map_remove(&r->live, address);
    row.id = r->snapshot->rows[at].id;
    row.bytes = r->snapshot->rows[at].bytes;
  } else if (!is_request) {
    return true;
  } else if (!add_older(r, &row)) {
    return false;
  }
  row.kind = TRACE_FREE;
  return add(r, r->snapshot, row);
}

static bool read_alloc(reader_t *r, uint64_t address, trace_row_t row, uint64_t frames) {
  if (r->in_optimizer && frames && !(frames & IN_OPTIMIZER) &&
      !add(r, r->snapshot,
           (trace_row_t){TRACE_STEP, .line = row.line, .id = ++r->steps, .time = row.time})) {
    return false;
  }
  if (frames) r->in_optimizer = frames & IN_OPTIMIZER;
  uint32_t at;
  if (id_map_find(&r->live, address, &at)) {
    return lines_fail(r->lines,
                      "event %" PRIu64 " allocates %#" PRIx64
                      ", which is live; the history has lost its frees",
                      r->event, address);
  }
  row.id = r->snapshot->count;
  return add(r, r->snapshot, row) && (id_map_insert(&r->live, address, (uint32_t)row.id) ||
                                      lines_fail(r->lines, "the snapshot does not fit in memory"));
}

static bool read_event(reader_t *r, value_t event, bool may_be_cut) {
  const char *action = text_of(value_at(event, "action"));
  value_t address = value_at(event, "addr"), size = value_at(event, "size");
  bool is_alloc = !strcmp(action, "alloc"), is_oom = !strcmp(action, "oom");
  bool is_request = !strcmp(action, "free_requested") || !strcmp(action, "free");
  bool is_free = is_request || !strcmp(action, "free_completed");
  int sign = !strcmp(action, "segment_alloc") || !strcmp(action, "segment_map")    ? 1
             : !strcmp(action, "segment_free") || !strcmp(action, "segment_unmap") ? -1
                                                                                   : 0;
  r->event++;
  if (*action && !is_alloc && !is_free && !is_oom && !sign) return true;
  if (!*action || !is_count(size) || (!is_oom && !is_count(address))) {
    return may_be_cut ||
           lines_fail(r->lines, "event %" PRIu64 " lacks its action, address or size", r->event);
  }
  if (sign) {
    r->reserved += sign * (int64_t)(size.number % (UINT64_C(1) << 40));
    if (r->reserved > r->most_reserved) r->most_reserved = r->reserved;
    return true;
  }
  uint64_t frames = read_frames(r, value_at(event, "frames"));
  trace_row_t row = {is_oom ? TRACE_OOM : TRACE_ALLOC,
                     .line = r->event,
                     .bytes = size.number,
                     .time = 1000 * count_of(value_at(event, "time_us")),
                     .stream_id = count_of(value_at(event, "stream")),
                     .label.origin = (uint32_t)(frames >> 2)};
  if (is_free) return read_free(r, address.number, row, is_request);
  return is_oom ? add(r, r->snapshot, row) : read_alloc(r, address.number, row, frames);
}

static bool read_segment(reader_t *r, value_t segment) {
  uint64_t address = count_of(value_at(segment, "address"));
  value_t blocks = value_at(segment, "blocks");
  EACH(block, blocks) {
    value_t requested = value_at(*block, "requested_size"), at = value_at(*block, "address");
    uint64_t size = count_of(value_at(*block, "size"));
    uint32_t row;
    if (is_count(at)) address = at.number;
    trace_row_t older = {
        .bytes = count_of(requested) ? requested.number : size,
        .stream_id = count_of(value_at(segment, "stream")),
        .label.origin = (uint32_t)(read_frames(r, value_at(*block, "frames")) >> 2)};
    bool is_live = strcmp(text_of(value_at(*block, "state")), "active_allocated") == 0;
    if (!visit(r) || (is_live && !id_map_find(&r->live, address, &row) && !add_older(r, &older)))
      return false;
    address += size;
  }
  return true;
}

/* After a cut, the final state does not follow from the history, so it cannot be added to it. */
static bool read_device(reader_t *r, size_t device, value_t history, value_t segments,
                        bool cut_off) {
  snapshot_t *snapshot = r->snapshot;
  size_t first = snapshot->count;
  EACH(event, history) {
    if (!visit(r) || !read_event(r, *event, cut_off)) return false;
  }
  uint64_t reserved = 0;
  EACH(segment, segments) {
    if (count_of(value_at(*segment, "device")) != device || (cut_off && r->event)) continue;
    reserved += count_of(value_at(*segment, "total_size"));
    if (!read_segment(r, *segment)) return false;
  }
  snapshot->peak_reserved_bytes[device] =
      cut_off ? 0 : reserved + (uint64_t)(r->most_reserved - r->reserved);
  if (r->older.count == 0) return true;
  if (!GROW(snapshot->rows, snapshot->room, snapshot->count + r->older.count))
    return lines_fail(r->lines, "the snapshot does not fit in memory");
  trace_row_t *start = snapshot->rows + first;
  memmove(start + r->older.count, start, (snapshot->count - first) * sizeof *start);
  memcpy(start, r->older.rows, r->older.count * sizeof *start);
  snapshot->count += r->older.count;
  return true;
}

static bool read_devices(snapshot_t *snapshot, lines_t *lines, names_t *names,
                         const pickle_t *pickle) {
  /* torch.cuda.memory_snapshot() gives the segments alone. */
  value_t segments =
      pickle->root.type == VALUE_LIST ? pickle->root : value_at(pickle->root, "segments");
  value_t histories = value_at(pickle->root, "device_traces");
  size_t history_count = histories.type == VALUE_LIST ? histories.object->count : 0,
         count = history_count;
  bool is_snapshot = segments.type == VALUE_LIST || histories.type == VALUE_LIST;
  EACH(segment, segments) {
    uint64_t device = count_of(value_at(*segment, "device"));
    is_snapshot &= pickle->cut_off || is_count(value_at(*segment, "total_size"));
    if (device >= count) count = device < SNAPSHOT_MAX_DEVICES ? device + 1 : SIZE_MAX;
  }
  if (!is_snapshot)
    return lines_fail(
        lines,
        "this pickle is not a memory snapshot of PyTorch's, which has segments or device_traces");
  if (count > SNAPSHOT_MAX_DEVICES)
    return lines_fail(lines, "the snapshot has more than %d devices", SNAPSHOT_MAX_DEVICES);

  uint64_t visits_left = pickle->value_count, events = 0;
  for (size_t device = 0; device < count && !lines->error[0]; device++) {
    reader_t r = {snapshot, lines, names, .visits_left = visits_left};
    char name[32];
    snprintf(name, sizeof name, "cuda:%zu", device);
    if (!names_add(names, name, &r.pool))
      return lines_fail(lines, "the snapshot has too many names");
    read_device(&r, device, device < history_count ? histories.object->items[device] : (value_t){0},
                segments, pickle->cut_off);
    id_map_deinit(&r.live);
    free(r.older.rows);
    visits_left = r.visits_left;
    events += r.event;
  }
  if (pickle->cut_off) lines_warn(lines, "the snapshot is cut off; it was read as far as it goes");
  if (!events) lines_warn(lines, "the snapshot has no history, so only its last moment is known");
  return !lines->error[0];
}

bool snapshot_read(snapshot_t *snapshot, lines_t *lines, names_t *names) {
  pickle_t pickle = {0};
  bool read = pickle_read(&pickle, lines) && read_devices(snapshot, lines, names, &pickle);
  pickle_deinit(&pickle);
  return read;
}
