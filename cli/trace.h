/* Reads an allocation trace row by row, in memory that follows the live blocks, not the file.
 *
 * Rows come out validated, with ids and streams turned into dense indices, so replaying them takes
 * only an array of pointers by slot and an array of streams. docs/command.md has the format.
 *
 *   trace_t *trace = trace_open(path);
 *   for (trace_row_t row; trace_next(trace, &row);) ...
 *   if (trace_error(trace)) ...
 *   trace_close(trace);
 */
#ifndef MILLPOND_CLI_TRACE_H
#define MILLPOND_CLI_TRACE_H

#include <stdbool.h>
#include <stdint.h>

/* The default stream included. On the host each of the others is a thread. */
enum { TRACE_MAX_STREAMS = 1024 };

typedef enum trace_kind_t { TRACE_ALLOC, TRACE_FREE, TRACE_STEP } trace_kind_t;

typedef struct trace_row_t {
  trace_kind_t kind;
  uint64_t line;
  uint64_t id; /* the block's in the file, or the step's number */
  /* The rest is 0 in a step. */
  uint64_t bytes;  /* never 0: rows for empty blocks are left out */
  uint32_t stream; /* 0 is the default stream; the others count up as they first appear */
  uint32_t slot;   /* the block's own until its free; a new one is the lowest never used */
} trace_row_t;

typedef struct trace_t trace_t;

/* Opens a plain or gzipped trace; "-" is standard input. `path` is borrowed until the close.
 * Returns NULL and sets errno if the file cannot be opened; other faults go to trace_error(). */
trace_t *trace_open(const char *path);

/* Closing NULL does nothing. */
void trace_close(trace_t *trace);

/* Returns false at the end of the trace, and from its first fault on. */
bool trace_next(trace_t *trace, trace_row_t *out_row);

/* The fault as "FILE:LINE: cause", valid until the close, or NULL if none has been found. */
const char *trace_error(const trace_t *trace);

/* The FILE of messages: the path, or "<stdin>". */
const char *trace_name(const trace_t *trace);

/* The largest sum of bytes live at once in the rows read so far. */
uint64_t trace_peak_live_bytes(const trace_t *trace);

#endif
