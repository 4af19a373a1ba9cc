/* The memory events in a Chrome trace of PyTorch's profiler, as rows.
 *
 * The profiler sees only a stretch of the run, and only some threads. But each event has the
 * allocator's own total, and nameless blocks make up the difference, so that the live bytes are at
 * every event what PyTorch counted. */
#ifndef MILLPOND_CLI_PROFILE_H
#define MILLPOND_CLI_PROFILE_H

#include "document.h"
#include "history.h"

typedef struct profile_times_t {
  uint64_t *list;
  size_t count, room;
} profile_times_t;

/* Zeroed but for `history`, it is empty. */
typedef struct profile_t {
  history_t *history;
  uint64_t events_seen; /* of every kind */
  struct memory_event_t *events;
  size_t count, room;
  profile_times_t profiler_steps, optimizer_steps;
} profile_t;

/* Takes each event of the trace, for chrome_read(). */
bool profile_take(void *profile, value_t event);

/* Writes the history, once all the events have been taken. */
bool profile_finish(profile_t *profile);

void profile_deinit(profile_t *profile);

#endif
