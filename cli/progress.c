#include "progress.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <time.h>
#include <unistd.h>

#include "size.h"

enum { FIRST_AFTER = 400, THEN_EVERY = 100 }; /* milliseconds */

static bool is_shown;

void progress_show(const char *doing, uint64_t rows, uint64_t of_rows) {
  static int64_t due;
  struct timespec clock;
  clock_gettime(CLOCK_MONOTONIC, &clock);
  int64_t now = clock.tv_sec * 1000 + clock.tv_nsec / 1000000;
  if (!due) due = isatty(STDERR_FILENO) ? now + FIRST_AFTER : INT64_MAX;
  if (now < due) return;
  due = now + THEN_EVERY;
  is_shown = true;
  fprintf(stderr, "\r\033[K%s: %s rows", doing, size_format_count(rows).text);
  if (of_rows) fprintf(stderr, " (%" PRIu64 "%%)", 100 * rows / of_rows);
}

void progress_clear(void) {
  if (is_shown) fputs("\r\033[K", stderr);
  is_shown = false;
}
