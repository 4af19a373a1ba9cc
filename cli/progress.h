/* One line of progress on standard error, if that is a terminal and the work is taking a while. */
#ifndef MILLPOND_CLI_PROGRESS_H
#define MILLPOND_CLI_PROGRESS_H

#include <stdint.h>

void progress_show(const char *doing, uint64_t rows, uint64_t of_rows);
void progress_clear(void);

/* Call it for each row. `of_rows` is 0 if that is not known. */
static inline void progress_note(const char *doing, uint64_t rows, uint64_t of_rows) {
  if (rows % 4096 == 0) progress_show(doing, rows, of_rows);
}

#endif
