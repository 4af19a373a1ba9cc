#ifndef MILLPOND_PYTHON_SIGNALS_H
#define MILLPOND_PYTHON_SIGNALS_H

#include "core.h"

typedef struct {
  unsigned all, ctrl_c;
} signal_counts_t;

/* Starts counting the signals that have a handler in Python, and gives the counts so far. It needs
 * no GIL. */
signal_counts_t signals_count(void);

#endif
