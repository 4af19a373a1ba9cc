/* PyTorch's files: which one this is, and its rows. */
#ifndef MILLPOND_CLI_PYTORCH_H
#define MILLPOND_CLI_PYTORCH_H

#include "history.h"

/* Whether the file is a pickle or JSON, and so no table. */
bool pytorch_claims(lines_t *lines);

/* Reads a snapshot or a profiler's trace from the history's `lines`. */
bool pytorch_read(history_t *history);

#endif
