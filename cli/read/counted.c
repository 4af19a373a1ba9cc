/* Both peaks are worked back from the final state.
 *
 * Events have the size that was asked for. PyTorch counts that size rounded up to 512 bytes, and a
 * block of over 1 MiB also takes the rest of its free span if that is at most 1 MiB. So its size is
 * known if the history shows what lay just after it, and else it is known to within 1 MiB. */
#include "counted.h"

#include <stdlib.h>
#include <string.h>

#include "ranges.h"

enum { UNIT = 512, MIB = 1 << 20 };

/* ---- What it held ---- */

/* Whether a segment has gone with no event: something lay outside the final ones, or where one was
 * made later. */
static bool find_lost_segment(const device_log_t *log, bool *out_lost) {
  ranges_t segments = {0}, used = {0};
  bool has_memory = true;
  EACH(segment, log->segments) {
    range_t range = {count_at(*segment, "address"), count_at(*segment, "total_size"), 0};
    if (device_log_has_segment(log, *segment)) has_memory &= ranges_add(&segments, range);
  }
  EACH(event, log->events) {
    action_t action = action_of(*event);
    if (action > COMPLETION && action != GROWTH) continue;
    range_t range = {count_at(*event, "addr"), action == GROWTH ? count_at(*event, "size") : 1, 0};
    *out_lost |= !ranges_find(&segments, range.address, 1) ||
                 (action == GROWTH && ranges_find(&used, range.address, range.size));
    has_memory &= ranges_add(&used, range);
  }
  ranges_deinit(&segments);
  ranges_deinit(&used);
  return has_memory;
}

/* Whether `skip_actions` may have left out segments' events that bear on the peak. */
static bool find_gaps(const device_log_t *log, bool *out_has_gaps) {
  const uint64_t *counts = log->counts;
  if (counts[GROWTH] && counts[SHRINKAGE]) return true;
  /* Without allocations, little would show that a kind is missing. */
  *out_has_gaps = !counts[ALLOC] && value_length(log->events) > 1;
  if (!counts[SHRINKAGE]) return find_lost_segment(log, out_has_gaps);
  bool has_shrunk = false;
  EACH(event, log->events) {
    has_shrunk |= action_of(*event) == SHRINKAGE;
    *out_has_gaps |= has_shrunk && action_of(*event) == ALLOC;
  }
  return true;
}

static uint64_t peak_reserved(const device_log_t *log) {
  uint64_t at_end = 0, below_peak = 0;
  EACH(segment, log->segments) {
    if (device_log_has_segment(log, *segment)) at_end += count_at(*segment, "total_size");
  }
  EACH(event, log->events) {
    uint64_t size = count_at(*event, "size");
    if (action_of(*event) == GROWTH) below_peak -= size < below_peak ? size : below_peak;
    if (action_of(*event) == SHRINKAGE) below_peak += size;
  }
  return at_end + below_peak;
}

/* ---- What it counted as allocated ---- */

typedef struct {
  uint64_t least, most;
} bounds_t;

typedef struct {
  const device_log_t *log;
  uint64_t most_surplus; /* of a large block, over its rounded size */
  bool is_unusual;       /* sizes do not follow the rules above, so there is no upper bound */
  bool knows_edges;      /* no event is missing that moves one */
  bool lacks_memory;
  /* At the moment that the walk has come back to: */
  ranges_t starts, ends; /* of the blocks that are not yet reusable, and of the segments */
  ranges_t freed;        /* live blocks that the history frees, with the index of that event */
  ranges_t kept;         /* live blocks of the final state, with their size */
  bounds_t *sizes;       /* of each event's block */
  uint64_t at_end;
} walk_t;

static void put(walk_t *w, ranges_t *ranges, uint64_t address, uint64_t number) {
  w->lacks_memory |= !ranges_add(ranges, (range_t){address, 1, number});
}

static bool take(ranges_t *ranges, uint64_t address, uint64_t *out_number) {
  const range_t *range = ranges_find(ranges, address, 1);
  if (!range) return false;
  if (out_number) *out_number = range->number;
  ranges_remove(ranges, range);
  return true;
}

static bounds_t bound_size(const walk_t *w, uint64_t requested) {
  uint64_t rounded = (requested + UNIT - 1) / UNIT * UNIT;
  return (bounds_t){rounded, rounded + (rounded > MIB ? w->most_surplus : 0)};
}

/* No free span among large blocks is as short as the surplus, so an edge that near is the block's
 * own end. Only when it `is_new` does the lack of one show that it has no surplus. */
static bounds_t find_size(const walk_t *w, value_t event, bool is_new) {
  uint64_t address = count_at(event, "addr");
  bounds_t size = bound_size(w, count_at(event, "size"));
  if (!w->knows_edges || w->is_unusual || size.least == size.most) return size;
  uint64_t from = address + size.least, span = size.most - size.least + 1;
  const range_t *edge = ranges_find(&w->ends, from, span);
  if (!edge) edge = ranges_find(&w->starts, from, span);
  if (edge) size.least = edge->address - address;
  if (edge || is_new) size.most = size.least;
  return size;
}

static void read_settings(walk_t *w, value_t settings) {
  w->most_surplus = count_at(settings, "expandable_segments") ? 0 : MIB;
  EACH(segment, w->log->segments) {
    if (count_at(*segment, "is_expandable")) w->most_surplus = 0;
  }
  uint64_t max_split = count_at(settings, "max_split_size");
  w->is_unusual = max_split && max_split < INT64_MAX;
  value_t divisions = value_at(settings, "roundup_power2_divisions");
  for (size_t i = 1; divisions.type == VALUE_DICT && i < divisions.object->count; i += 2)
    w->is_unusual |= value_count(divisions.object->items[i]) > 1;
}

static void read_final_segment(walk_t *w, value_t segment) {
  uint64_t address = count_at(segment, "address");
  put(w, &w->ends, address + count_at(segment, "total_size"), 0);
  value_t blocks = value_at(segment, "blocks");
  EACH(block, blocks) {
    if (value_is_count(value_at(*block, "address"))) address = count_at(*block, "address");
    const char *state = value_text(value_at(*block, "state"));
    uint64_t size = count_at(*block, "size"), requested = count_at(*block, "requested_size");
    if (strcmp(state, "inactive") != 0) put(w, &w->starts, address, 0);
    if (strcmp(state, "active_allocated") == 0) {
      put(w, &w->kept, address, size);
      w->at_end += size;
      bounds_t usual = bound_size(w, requested);
      w->is_unusual |= requested && (size < usual.least || size > usual.most);
    }
    address += size;
  }
}

/* Returns false if the event contradicts those after it. */
static bool undo_event(walk_t *w, size_t index) {
  value_t event = value_item(w->log->events, index);
  action_t action = action_of(event);
  uint64_t address = count_at(event, "addr"), end = address + count_at(event, "size"), number;
  if (action == GROWTH) take(&w->ends, end, NULL);
  if (action == SHRINKAGE) put(w, &w->ends, end, 0);
  if (action == COMPLETION) put(w, &w->starts, address, 0);
  if (action == device_log_free_action(w->log)) {
    w->sizes[index] =
        find_size(w, event, false); /* stands if the block is older than the history */
    put(w, &w->freed, address, index);
  }
  if (action != ALLOC) return true;
  take(&w->starts, address, NULL);
  if (take(&w->freed, address, &number)) {
    w->sizes[index] = w->sizes[number] = find_size(w, event, true);
  } else if (take(&w->kept, address, &number)) {
    w->sizes[index] = (bounds_t){number, number};
  } else {
    return false;
  }
  return true;
}

static bounds_t peak_allocated(walk_t *w) {
  const device_log_t *log = w->log;
  bounds_t now = {w->at_end, w->at_end}, peak = now, unbounded = {w->at_end, 0};
  if (!log->counts[ALLOC]) return unbounded;
  for (size_t i = value_length(log->events); i-- > 0;) {
    if (!undo_event(w, i)) return unbounded;
  }
  for (size_t i = value_length(log->events); i-- > 0;) {
    bool is_alloc = action_of(value_item(log->events, i)) == ALLOC;
    now.least += is_alloc ? -w->sizes[i].least : w->sizes[i].least;
    now.most += is_alloc ? -w->sizes[i].most : w->sizes[i].most;
    if (now.least > peak.least) peak.least = now.least;
    if (now.most > peak.most) peak.most = now.most;
  }
  /* The count falls when a free is requested, which may be long before it is complete. */
  if (log->counts[COMPLETION] && !log->counts[REQUEST]) peak.least = w->at_end;
  if (w->is_unusual) peak.most = 0;
  return peak;
}

bool counted_find(const device_log_t *log, value_t settings, pytorch_peaks_t *out_peaks) {
  *out_peaks = (pytorch_peaks_t){0};
  if (log->cut_off) return true;
  bool can_skip = settings.type == VALUE_DICT, has_gaps = false;
  if (can_skip && !find_gaps(log, &has_gaps)) return false;
  if (!has_gaps) out_peaks->reserved_bytes = peak_reserved(log);
  if (log->ordinal == ANY_DEVICE) return true; /* pinned memory is rounded by other rules */

  walk_t w = {log, .sizes = calloc(value_length(log->events) + 1, sizeof *w.sizes)};
  if (!w.sizes) return false;
  w.knows_edges = !has_gaps && log->counts[COMPLETION];
  read_settings(&w, settings);
  EACH(segment, log->segments) {
    if (device_log_has_segment(log, *segment)) read_final_segment(&w, *segment);
  }
  bounds_t peak = peak_allocated(&w);
  out_peaks->least_allocated_bytes = peak.least;
  out_peaks->most_allocated_bytes = peak.most;
  ranges_deinit(&w.starts);
  ranges_deinit(&w.ends);
  ranges_deinit(&w.freed);
  ranges_deinit(&w.kept);
  free(w.sizes);
  return !w.lacks_memory;
}
