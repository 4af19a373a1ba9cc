/* The lines of a text file, in a fixed amount of memory, and the first fault found in them. */
#ifndef MILLPOND_CLI_LINES_H
#define MILLPOND_CLI_LINES_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

#include "input.h"

enum { LINES_MAX_LENGTH = 16384, LINES_BUFFER_BYTES = 64 * 1024 };

typedef struct lines_t {
  const char *name;           /* of the file, for messages */
  uint64_t number;            /* of the line last asked for, from 1 */
  char error[PATH_MAX + 256]; /* "FILE:LINE: cause", or empty */
  char warnings[2048];        /* lines of "FILE:LINE: warning: cause", as many as fit */
  bool lacks_memory;          /* the error is ours, and no fault of the file's */
  bool unended; /* the last line given had no ending, so the file may have been cut in it */

  input_t *input;
  char *next, *end; /* the unread part of `buffer`; `*end` is NUL */
  bool after_cr;    /* the last line ended in CR, so an LF now is part of that ending */
  char buffer[LINES_BUFFER_BYTES + 1];
} lines_t;

/* Borrows `path`; "-" is standard input. Returns false and sets errno on failure. */
bool lines_open(lines_t *lines, const char *path);
void lines_close(lines_t *lines);

/* Lends the next line, without its LF, CRLF or CR, until the next call; the caller may change it.
 * Returns NULL at the end, and from the first fault on. */
char *lines_next(lines_t *lines);

/* Records a fault of the current line, unless there is one already. Returns false. */
__attribute__((format(printf, 2, 3))) bool lines_fail(lines_t *lines, const char *format, ...);
__attribute__((format(printf, 2, 3))) void lines_warn(lines_t *lines, const char *format, ...);

/* The same for a heap that is full. */
bool lines_lack_memory(lines_t *lines);

/* For a file that is not text: its first byte, or -1; and then its bytes, fewer only at the end. */
int lines_peek(lines_t *lines);
size_t lines_read(lines_t *lines, void *to, size_t size);

/* Lends the unread bytes, ended by a NUL: `size` or more unless the file ends first. `size` is at
 * most LINES_MAX_LENGTH. */
const char *lines_ahead(lines_t *lines, size_t size);

#endif
