/* PyTorch's memory snapshots, as rows.
 *
 * A block is freed at its `free_requested`. The history may be capped, so blocks that it frees but
 * never allocates come first, with those of the final state that it never mentions. A step ends
 * where the stack frames leave an optimizer. */
#ifndef MILLPOND_CLI_SNAPSHOT_H
#define MILLPOND_CLI_SNAPSHOT_H

#include "lines.h"
#include "names.h"
#include "row.h"

enum { SNAPSHOT_MAX_DEVICES = 256 };

typedef struct snapshot_t {
  trace_row_t *rows; /* device after device; each pool is named "cuda:N" */
  size_t count, room;
  uint64_t peak_reserved_bytes[SNAPSHOT_MAX_DEVICES];
} snapshot_t;

/* Reports faults through `lines`. The caller frees `rows` in any case. */
bool snapshot_read(snapshot_t *snapshot, lines_t *lines, names_t *names);

#endif
