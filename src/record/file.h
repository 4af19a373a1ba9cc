/* A recording's file: its name among those of a job, its rows, and its compression. */
#ifndef POND_RECORD_FILE_H
#define POND_RECORD_FILE_H

#include <limits.h>

#include "pool/observer.h"

enum { POND_DID_STEP = POND_DID_FAIL + 1 }; /* its number is in `address` */

typedef struct {
  pond_observation_t what;
  uint64_t time; /* in nanoseconds since the recording began */
} pond_row_t;

typedef struct {
  char path[PATH_MAX];
  int descriptor;
  void *gzip;
  int error;        /* the errno of the first write that failed; nothing is written after it */
  bool has_escapes; /* it has gone on to format 2 */
  size_t used;
  char buffer[1 << 16];
} pond_trace_file_t;

/* Whether a process that started this one has said that the file is its own. It may have ended. */
bool pond_trace_file_is_ancestors(const char *path);

/* Creates `path`, or a name like it that no other running process is writing, with a header. */
pond_status_t pond_trace_file_open(pond_trace_file_t *file, const char *path, bool is_child);
void pond_trace_file_add(pond_trace_file_t *file, const pond_row_t *row);
/* Makes all the rows so far readable, even if the process is then killed. */
void pond_trace_file_flush(pond_trace_file_t *file);
void pond_trace_file_close(pond_trace_file_t *file);
/* In a forked child: lets go of the parent's file without writing to it. */
void pond_trace_file_abandon(pond_trace_file_t *file);

#endif
