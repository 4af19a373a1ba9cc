/* What the stack frames in a snapshot say of an allocation. */
#ifndef MILLPOND_CLI_FRAMES_H
#define MILLPOND_CLI_FRAMES_H

#include "document.h"
#include "names.h"

typedef struct frames_t {
  uint32_t origin; /* the innermost frame of the program's own, or else of Python, or of anything */
  bool in_optimizer;
  bool are_known; /* there is a list, which for autograd's threads may be empty */
} frames_t;

/* Reports faults through `lines`. Snapshots share their lists, so each is read only once. */
frames_t frames_read(value_t list, names_t *names, lines_t *lines);

#endif
