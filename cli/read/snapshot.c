#include "snapshot.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "frames.h"
#include "ranges.h"

typedef enum { ALLOC, REQUEST, COMPLETION, OOM, GROWTH, SHRINKAGE, OTHER, NO_ACTION } action_t;

/* What the whole file has come to, for its warnings. */
typedef struct {
  history_t *history;
  bool cut_off;
  bool can_skip;        /* it is from a version that has `skip_actions` */
  uint64_t visits_left; /* shared lists could otherwise multiply a small file's work */
  uint64_t longest_history, allocations, older_blocks;
  bool lacks_allocations, lacks_frees;
} snapshot_t;

/* The reading of one device. */
typedef struct {
  snapshot_t *snapshot;
  history_t *history;
  value_t events, segments;
  uint64_t ordinal; /* in the segments, or ANY_DEVICE */
  uint64_t counts[NO_ACTION + 1];
  bool lacks_allocations, lacks_frees;

  ranges_t live; /* with the id of each */
  uint64_t live_count, steps;
  bool in_optimizer;
  trace_row_t now; /* the line and time of the latest event */
} device_t;

#define ANY_DEVICE UINT64_MAX

static bool visit(snapshot_t *s, uint64_t count) {
  if (count > s->visits_left)
    return lines_fail(s->history->lines, "the snapshot repeats its own lists, as no real one does");
  s->visits_left -= count;
  return true;
}

static uint64_t count_at(value_t dict, const char *key) { return value_count(value_at(dict, key)); }

static action_t action_of(value_t event) {
  static const struct {
    const char *name;
    action_t action;
  } actions[] = {{"alloc", ALLOC},
                 {"free_requested", REQUEST},
                 {"free_completed", COMPLETION},
                 {"free", REQUEST},
                 {"oom", OOM},
                 {"segment_alloc", GROWTH},
                 {"segment_map", GROWTH},
                 {"segment_free", SHRINKAGE},
                 {"segment_unmap", SHRINKAGE},
                 {"", NO_ACTION}};
  const char *name = value_text(value_at(event, "action"));
  for (size_t i = 0; i < sizeof actions / sizeof *actions; i++) {
    if (strcmp(name, actions[i].name) == 0) return actions[i].action;
  }
  return OTHER;
}

/* Where requests are in the history, a completion alone is that of a request from before it. */
static bool frees(const device_t *d, action_t action) {
  return action == (d->counts[REQUEST] ? REQUEST : COMPLETION);
}

/* After a cut, the final state does not follow from the history, so it cannot be added to it. */
static bool has_segment(const device_t *d, value_t segment) {
  return (d->ordinal == ANY_DEVICE || count_at(segment, "device") == d->ordinal) &&
         !(d->snapshot->cut_off && value_length(d->events));
}

static bool add_range(device_t *d, ranges_t *ranges, range_t range) {
  return ranges_add(ranges, range) || lines_lack_memory(d->history->lines);
}

/* ---- What `skip_actions` has left out ---- */

/* Whether two events of one kind have the same address, which takes one of the other between. */
static bool repeats_an_address(device_t *d, action_t action) {
  ranges_t seen = {0};
  bool repeats = false;
  EACH(event, d->events) {
    if (action_of(*event) != action) continue;
    range_t range = {count_at(*event, "addr"), 1, 0};
    repeats = ranges_find(&seen, range.address, 1) != NULL;
    if (repeats || !add_range(d, &seen, range)) break;
  }
  ranges_deinit(&seen);
  return repeats;
}

static void survey(device_t *d) {
  EACH(event, d->events) d->counts[action_of(*event)]++;
  if (d->counts[ALLOC] == 0) {
    d->lacks_allocations =
        d->counts[GROWTH] || repeats_an_address(d, d->counts[REQUEST] ? REQUEST : COMPLETION);
  } else if (d->counts[REQUEST] + d->counts[COMPLETION] == 0) {
    d->lacks_frees = repeats_an_address(d, ALLOC);
  }
}

/* The most that PyTorch held, worked back from the final state; 0 if events are missing for it. */
static uint64_t peak_reserved(device_t *d) {
  ranges_t segments = {0};
  uint64_t at_end = 0;
  EACH(segment, d->segments) {
    range_t range = {count_at(*segment, "address"), count_at(*segment, "total_size"), 0};
    if (has_segment(d, *segment) && add_range(d, &segments, range)) at_end += range.size;
  }
  uint64_t below_peak = 0;
  bool has_shrunk = false, lacks_events = false;
  EACH(event, d->events) {
    action_t action = action_of(*event);
    uint64_t size = count_at(*event, "size");
    if (action == GROWTH) below_peak -= size < below_peak ? size : below_peak;
    if (action == SHRINKAGE) below_peak += size, has_shrunk = true;
    if (action != ALLOC || !d->snapshot->can_skip) continue;
    if (has_shrunk && !d->counts[GROWTH]) lacks_events = true;
    if (!d->counts[SHRINKAGE] && !ranges_find(&segments, count_at(*event, "addr"), 1))
      lacks_events = true;
  }
  ranges_deinit(&segments);
  return lacks_events || d->snapshot->cut_off ? 0 : at_end + below_peak;
}

/* ---- The history ---- */

static bool end_block(device_t *d, const range_t *block) {
  uint64_t id = block->number;
  ranges_remove(&d->live, block);
  d->live_count--;
  return history_free(d->history, id, &d->now);
}

/* With no allocations in the history, nothing says when a block began. It is given the shortest
 * life that it can have had, or else all of them would seem to have been live at once. */
static bool add_unseen(device_t *d, trace_row_t block, bool stays) {
  if (!d->lacks_allocations) return history_add_older(d->history, block, stays);
  return history_add(d->history, block) &&
         (stays || history_free(d->history, d->history->count - 1, &d->now));
}

/* A block that is still live where a new one goes has been freed, though the history omits it. */
static bool read_alloc(device_t *d, uint64_t address, trace_row_t row, frames_t frames) {
  trace_row_t step = {TRACE_STEP, .line = row.line, .id = d->steps + 1, .time = row.time};
  if (d->in_optimizer && frames.are_known && !frames.in_optimizer) {
    if (!history_add(d->history, step)) return false;
    d->steps++;
  }
  if (frames.are_known) d->in_optimizer = frames.in_optimizer;
  uint64_t extent = d->lacks_frees ? row.bytes : 1;
  for (const range_t *block; (block = ranges_find(&d->live, address, extent));) {
    d->snapshot->lacks_frees = true;
    if (!end_block(d, block)) return false;
  }
  d->live_count++;
  return add_range(d, &d->live, (range_t){address, extent, d->history->count}) &&
         history_add(d->history, row);
}

static bool read_event(device_t *d, value_t event) {
  history_t *history = d->history;
  action_t action = action_of(event);
  value_t address = value_at(event, "addr"), size = value_at(event, "size");
  d->now.line++;
  if (action == OTHER) return true;
  if (action == NO_ACTION || !value_is_count(size) || (action != OOM && !value_is_count(address))) {
    return d->snapshot->cut_off ||
           lines_fail(history->lines, "event %" PRIu64 " lacks its action, address or size",
                      d->now.line);
  }
  if (action == GROWTH || action == SHRINKAGE) return true;
  d->now.time = 1000 * count_at(event, "time_us");
  trace_row_t row = d->now;
  row.kind = action == OOM ? TRACE_OOM : TRACE_ALLOC;
  row.bytes = size.number;
  row.stream_id = count_at(event, "stream");
  if (action == REQUEST || action == COMPLETION) {
    const range_t *block = ranges_find(&d->live, address.number, 1);
    if (block || !frees(d, action)) return !block || end_block(d, block);
  }
  frames_t frames = frames_read(value_at(event, "frames"), history->names, history->lines);
  row.label.origin = frames.origin;
  if (action == ALLOC) return read_alloc(d, address.number, row, frames);
  return action == OOM ? history_add(history, row) : add_unseen(d, row, false);
}

/* ---- The final state ---- */

/* Up to PyTorch 2.0, a block's frames and the size that was asked for are in its `history`. */
static trace_row_t row_of_block(device_t *d, value_t segment, value_t block) {
  value_t old = value_item(value_at(block, "history"), 0);
  value_t frames = value_at(old.type == VALUE_DICT ? old : block, "frames");
  trace_row_t row = d->now;
  row.bytes = count_at(block, "requested_size");
  if (!row.bytes) row.bytes = count_at(old, "real_size");
  if (!row.bytes) row.bytes = count_at(block, "size");
  row.stream_id = count_at(segment, "stream");
  row.label.origin = frames_read(frames, d->history->names, d->history->lines).origin;
  return row;
}

static bool read_segment(device_t *d, value_t segment) {
  uint64_t address = count_at(segment, "address");
  value_t blocks = value_at(segment, "blocks");
  if (!visit(d->snapshot, value_length(blocks))) return false;
  EACH(block, blocks) {
    if (value_is_count(value_at(*block, "address"))) address = count_at(*block, "address");
    if (strcmp(value_text(value_at(*block, "state")), "active_allocated") == 0) {
      bool is_known = ranges_find(&d->live, address, 1) != NULL;
      d->live_count -= is_known && d->live_count;
      if (!is_known && !add_unseen(d, row_of_block(d, segment, *block), true)) return false;
    }
    address += count_at(*block, "size");
  }
  return true;
}

static bool read_all(device_t *d) {
  snapshot_t *s = d->snapshot;
  EACH(event, d->events) {
    if (!read_event(d, *event)) return false;
  }
  EACH(segment, d->segments) {
    if (has_segment(d, *segment) && !read_segment(d, *segment)) return false;
  }
  /* `live_count` is now of the blocks that the final state lacks. */
  s->lacks_frees |=
      s->can_skip && !s->cut_off && d->live_count && !d->counts[REQUEST] && !d->counts[COMPLETION];
  s->lacks_allocations |= d->lacks_allocations;
  s->allocations += d->counts[ALLOC];
  s->older_blocks += d->history->older_count;
  if (d->now.line > s->longest_history) s->longest_history = d->now.line;
  return history_end_pool(d->history, peak_reserved(d));
}

static bool read_device(snapshot_t *s, const char *name, value_t events, value_t segments,
                        uint64_t ordinal) {
  if (!visit(s, value_length(events)) || !history_begin_pool(s->history, name)) return false;
  device_t d = {s, s->history, events, segments, .ordinal = ordinal};
  survey(&d);
  bool read = read_all(&d);
  ranges_deinit(&d.live);
  return read && !s->history->lines->error[0];
}

/* ---- The whole ---- */

/* torch.cuda.memory_snapshot() gives the segments alone. */
static value_t segments_of(value_t root) {
  return root.type == VALUE_LIST ? root : value_at(root, "segments");
}

bool snapshot_is(const document_t *document) {
  value_t segments = segments_of(document->root);
  EACH(segment, segments) {
    if (!document->cut_off && !value_is_count(value_at(*segment, "total_size"))) return false;
  }
  return segments.type == VALUE_LIST ||
         value_at(document->root, "device_traces").type == VALUE_LIST;
}

static void warn(const snapshot_t *s) {
  lines_t *lines = s->history->lines;
  if (s->cut_off) lines_warn(lines, "the snapshot is cut off; it was read as far as it goes");
  if (s->lacks_frees) {
    lines_warn(lines,
               "the history leaves out frees, so the true peak may be lower; record it "
               "with free_requested");
  }
  if (s->longest_history <= 1) {
    lines_warn(lines, "the snapshot has no history%s, so only its last moment is known",
               s->longest_history ? " but one event" : "");
  } else if (s->lacks_allocations) {
    lines_warn(lines,
               "the history leaves out allocations, so the true peak may be higher; record "
               "it with alloc");
  } else if (s->allocations < s->older_blocks) {
    lines_warn(lines,
               "most blocks are older than the history, so the peak is only that of the "
               "run's last moments");
  }
}

bool snapshot_read(const document_t *document, history_t *history) {
  value_t root = document->root, segments = segments_of(root);
  value_t histories = value_at(root, "device_traces");
  snapshot_t s = {history, document->cut_off,
                  .can_skip = value_at(root, "allocator_settings").type == VALUE_DICT,
                  .visits_left = document->value_count};
  size_t count = value_length(histories);
  EACH(segment, segments) {
    uint64_t device = count_at(*segment, "device");
    if (device >= count) count = device < HISTORY_MAX_DEVICES ? device + 1 : SIZE_MAX;
  }
  if (count > HISTORY_MAX_DEVICES)
    return lines_fail(history->lines, "the snapshot has more than %d devices", HISTORY_MAX_DEVICES);
  for (size_t device = 0; device < count; device++) {
    char name[32];
    snprintf(name, sizeof name, "cuda:%zu", device);
    if (!read_device(&s, name, value_item(histories, device), segments, device)) return false;
  }
  if (!read_device(&s, "host/pinned", value_at(root, "host_traces"),
                   value_at(root, "host_segments"), ANY_DEVICE)) {
    return false;
  }
  warn(&s);
  return true;
}
