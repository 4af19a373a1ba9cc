/* The meaning of a trace's records: which blocks are live, and whether a row agrees with that. */
#include "trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#include "id_map.h"
#include "table.h"

#define NO_SLOT UINT32_MAX

typedef union slot_t {
  uint64_t bytes;      /* while it has a block */
  uint32_t next_spare; /* otherwise */
} slot_t;

struct trace_t {
  table_t table;
  id_map_t streams; /* all but the default stream */
  id_map_t blocks;  /* the slots of the live ones */
  slot_t *slots;
  size_t slot_capacity;
  uint32_t slot_count, first_spare;
  uint64_t live_bytes, peak_live_bytes;
  lines_t lines;
};

trace_t *trace_open(const char *path) {
  trace_t *trace = calloc(1, sizeof *trace);
  if (!trace) return NULL;
  if (!lines_open(&trace->lines, path)) {
    free(trace);
    return NULL;
  }
  trace->first_spare = NO_SLOT;
  table_start(&trace->table, &trace->lines); /* a fault here ends the first trace_next() */
  return trace;
}

void trace_close(trace_t *trace) {
  if (!trace) return;
  lines_close(&trace->lines);
  id_map_deinit(&trace->streams);
  id_map_deinit(&trace->blocks);
  free(trace->slots);
  free(trace);
}

static bool take_slot(trace_t *trace, uint32_t *out_slot) {
  if (trace->first_spare != NO_SLOT) {
    *out_slot = trace->first_spare;
    trace->first_spare = trace->slots[*out_slot].next_spare;
    return true;
  }
  if (trace->slot_count == NO_SLOT) return false;
  if (trace->slot_count == trace->slot_capacity) {
    size_t capacity = 2 * trace->slot_capacity + 64;
    slot_t *slots = realloc(trace->slots, capacity * sizeof *slots);
    if (!slots) return false;
    trace->slots = slots;
    trace->slot_capacity = capacity;
  }
  *out_slot = trace->slot_count++;
  return true;
}

static bool admit_alloc(trace_t *trace, trace_row_t *row) {
  if (id_map_find(&trace->blocks, row->id, &row->slot)) {
    return lines_fail(&trace->lines, "alloc of block %" PRIu64 ", which is already live", row->id);
  }
  if (row->bytes == 0) return true;
  if (row->bytes > UINT64_MAX - trace->live_bytes) {
    return lines_fail(&trace->lines, "the sum of the live blocks' bytes does not fit in 64 bits");
  }
  if (!take_slot(trace, &row->slot) || !id_map_insert(&trace->blocks, row->id, row->slot)) {
    return lines_fail(&trace->lines, "no memory is left to keep track of the live blocks");
  }
  trace->slots[row->slot].bytes = row->bytes;
  trace->live_bytes += row->bytes;
  if (trace->live_bytes > trace->peak_live_bytes) trace->peak_live_bytes = trace->live_bytes;
  return true;
}

static bool admit_free(trace_t *trace, trace_row_t *row) {
  if (!id_map_find(&trace->blocks, row->id, &row->slot)) {
    if (row->bytes == 0) return true;
    return lines_fail(&trace->lines, "free of block %" PRIu64 ", which is not live", row->id);
  }
  slot_t *slot = &trace->slots[row->slot];
  if (row->bytes != slot->bytes) {
    return lines_fail(&trace->lines,
                      "free of block %" PRIu64 " with %" PRIu64 " bytes; its alloc had %" PRIu64,
                      row->id, row->bytes, slot->bytes);
  }
  id_map_remove(&trace->blocks, row->id);
  slot->next_spare = trace->first_spare;
  trace->first_spare = row->slot;
  trace->live_bytes -= row->bytes;
  return true;
}

static bool index_stream(trace_t *trace, uint64_t stream_id, uint32_t *out_index) {
  *out_index = 0;
  if (stream_id == 0 || id_map_find(&trace->streams, stream_id, out_index)) return true;
  *out_index = (uint32_t)trace->streams.count + 1;
  if (*out_index == TRACE_MAX_STREAMS) {
    return lines_fail(&trace->lines, "more than %d streams besides stream 0",
                      TRACE_MAX_STREAMS - 1);
  }
  return id_map_insert(&trace->streams, stream_id, *out_index) ||
         lines_fail(&trace->lines, "no memory is left to keep track of the streams");
}

static bool read_kind(trace_t *trace, trace_kind_t *out_kind) {
  static const char *const names[] = {
      [TRACE_ALLOC] = "alloc", [TRACE_FREE] = "free", [TRACE_STEP] = "step"};
  const char *op = table_text(&trace->table, COLUMN_OP);
  for (trace_kind_t kind = TRACE_ALLOC; kind <= TRACE_STEP; kind++) {
    if (strcasecmp(op, names[kind]) == 0) {
      *out_kind = kind;
      return true;
    }
  }
  return lines_fail(&trace->lines, "unknown op '%.40s'; expected alloc, free or step", op);
}

bool trace_next(trace_t *trace, trace_row_t *out_row) {
  while (table_next(&trace->table)) {
    trace_row_t row = {.line = trace->lines.number};
    uint64_t stream_id = 0;
    if (!read_kind(trace, &row.kind) || !table_number(&trace->table, COLUMN_ID, &row.id) ||
        !table_number(&trace->table, COLUMN_BYTES, &row.bytes) ||
        !table_number(&trace->table, COLUMN_STREAM, &stream_id)) {
      return false;
    }
    if (row.kind == TRACE_STEP) {
      row.bytes = 0;
    } else {
      if (!(row.kind == TRACE_ALLOC ? admit_alloc : admit_free)(trace, &row)) return false;
      if (row.bytes == 0) continue;
      if (!index_stream(trace, stream_id, &row.stream)) return false;
    }
    *out_row = row;
    return true;
  }
  return false;
}

const char *trace_error(const trace_t *trace) {
  return trace->lines.error[0] ? trace->lines.error : NULL;
}

const char *trace_name(const trace_t *trace) { return trace->lines.name; }

uint64_t trace_peak_live_bytes(const trace_t *trace) { return trace->peak_live_bytes; }
