#include "history.h"

#include "grow.h"

#define FIRST_OLDER_ID (UINT64_C(1) << 48) /* which no index reaches */

void history_deinit(history_t *history) {
  free(history->rows);
  free(history->older);
}

bool history_begin_pool(history_t *history, const char *name) {
  if (history->pool_count > HISTORY_MAX_DEVICES)
    return lines_fail(history->lines, "the file has more than %d devices", HISTORY_MAX_DEVICES);
  history->first_row = history->count;
  history->older_count = 0;
  return names_add(history->names, history->lines, name, &history->pools[history->pool_count].name);
}

bool history_end_pool(history_t *history, pytorch_peaks_t peaks) {
  size_t older = history->older_count;
  if (!GROW(history->rows, history->room, history->count + older + 1))
    return lines_lack_memory(history->lines);
  trace_row_t *first = history->rows + history->first_row;
  memmove(first + older, first, (history->count - history->first_row) * sizeof *first);
  if (older) memcpy(first, history->older, older * sizeof *first);
  history->count += older;
  for (trace_row_t *row = first; row < history->rows + history->count; row++)
    row->pool = history->pools[history->pool_count].name;
  history->pools[history->pool_count++].peaks = peaks;
  return true;
}

bool history_add(history_t *history, trace_row_t row) {
  if (!GROW(history->rows, history->room, history->count + 1))
    return lines_lack_memory(history->lines);
  if (row.kind == TRACE_ALLOC) row.id = history->count;
  history->rows[history->count++] = row;
  return true;
}

bool history_free(history_t *history, uint64_t id, const trace_row_t *when) {
  trace_row_t row = history->rows[id];
  row.kind = TRACE_FREE;
  row.line = when->line;
  row.time = when->time;
  return history_add(history, row);
}

bool history_add_older(history_t *history, trace_row_t block, bool stays) {
  if (!GROW(history->older, history->older_room, history->older_count + 1))
    return lines_lack_memory(history->lines);
  block.id = FIRST_OLDER_ID + history->older_count;
  trace_row_t *first = &history->older[history->older_count++];
  *first = block;
  first->kind = TRACE_ALLOC;
  first->time = first->line = 0;
  block.kind = TRACE_FREE;
  return stays || history_add(history, block);
}

pytorch_peaks_t history_peaks(const history_t *history, uint32_t pool_name) {
  for (size_t i = 0; i < history->pool_count; i++) {
    if (history->pools[i].name == pool_name) return history->pools[i].peaks;
  }
  return (pytorch_peaks_t){0};
}
