/* The recorder. Pools put rows in a ring, and a thread of its own formats and writes them. A pool
 * waits only if the ring is full, which the writer never needs a pool to mend. */
#include <millpond/record.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/abi.h"
#include "base/fork.h"
#include "base/heap.h"
#include "base/status.h"
#include "record/file.h"

enum { RING_ROWS = 1 << 16, WRITE_EVERY = 50000000 };

typedef struct {
  pond_row_t ring[RING_ROWS];
  pond_trace_file_t file; /* the writer's, while that runs */
} session_t;

static pond_mutex_t control_lock; /* held to start or stop, and taken before a pool's */
static pond_mutex_t ring_lock;    /* guards the rest */
static pond_cond_t rows_added, rows_written;
static enum { OFF, ON, STOPPING, BROKEN, IN_CHILD } state;
static bool writer_runs;
static session_t *session;
static char asked_path[PATH_MAX];
static uint64_t added, written, steps, began;

static void *write_rows(void *arg) {
  pond_trace_file_t *file = &((session_t *)arg)->file;
  pond_lock(&ring_lock);
  for (bool last = false; !last && !file->error;) {
    last = state != ON;
    uint64_t from = written, to = added;
    pond_unlock(&ring_lock);
    for (uint64_t i = from; i < to; i++)
      pond_trace_file_add(file, &((session_t *)arg)->ring[i % RING_ROWS]);
    pond_trace_file_flush(file);
    pond_lock(&ring_lock);
    written = to;
    pond_cond_wake(&rows_written);
    if (state == ON && added - written < RING_ROWS / 4 && !file->error) {
      pond_cond_wait_until(&rows_added, &ring_lock, pond_time_now() + WRITE_EVERY);
    }
  }
  pond_trace_file_close(file);
  if (file->error) {
    fprintf(stderr, "millpond: the recording has stopped, as %s cannot be written: %s.\n",
            file->path, strerror(file->error));
    state = BROKEN;
  }
  writer_runs = false;
  pond_cond_wake(&rows_written);
  pond_unlock(&ring_lock);
  return NULL;
}

/* Caller holds ring_lock. */
static pond_status_t begin(bool is_child) {
  POND_TRY(pond_trace_file_open(&session->file, asked_path, is_child));
  pond_status_t status = pond_thread_start(write_rows, session);
  if (status != POND_OK) pond_trace_file_close(&session->file);
  POND_TRY(status);
  added = written = 0;
  began = pond_time_now();
  writer_runs = true;
  state = ON;
  return POND_OK;
}

static void add_row(const pond_observation_t *what) {
  pond_lock(&ring_lock);
  if (POND_UNLIKELY(state == IN_CHILD) && begin(true) != POND_OK) {
    fprintf(stderr, "millpond: %s\n", pond_last_error());
    state = BROKEN;
  }
  while (POND_UNLIKELY(added - written == RING_ROWS) && state == ON)
    pond_cond_wait(&rows_written, &ring_lock);
  if (POND_LIKELY(state == ON)) {
    pond_row_t *row = &session->ring[added++ % RING_ROWS];
    *row = (pond_row_t){*what, pond_time_now() - began};
    if (what->deed == (pond_deed_t)POND_DID_STEP) row->what.address = ++steps;
    /* A process that has run out of memory may not have long. */
    if (added - written == RING_ROWS / 4 || what->deed == POND_DID_FAIL)
      pond_cond_wake(&rows_added);
  }
  pond_unlock(&ring_lock);
}

void pond_record_step(void) { add_row(&(pond_observation_t){.deed = (pond_deed_t)POND_DID_STEP}); }

static void stop_at_exit(void) { pond_record_stop(); }

/* Caller holds both locks. The path is made absolute, for children that begin after a chdir(). */
static pond_status_t start(const char *path) {
  static bool stops_at_exit;
  if (state != OFF)
    return POND_FAIL(POND_FAILED_PRECONDITION, "A recording to %.800s is running.", asked_path);
  if (!stops_at_exit) stops_at_exit = atexit(stop_at_exit) == 0;
  size_t length =
      path[0] != '/' && getcwd(asked_path, sizeof asked_path - 2) ? strlen(asked_path) : 0;
  snprintf(asked_path + length, sizeof asked_path - length, "%s%s", length ? "/" : "", path);
  session = pond_heap_alloc(sizeof *session);
  if (!session) return POND_OUT_OF_MEMORY;
  steps = 0;
  if (pond_trace_file_is_ancestors(asked_path)) state = IN_CHILD;
  pond_status_t status = state == IN_CHILD ? POND_OK : begin(false);
  if (status != POND_OK) pond_heap_free(session);
  return status;
}

static atomic_bool environment_is_read;

pond_status_t pond_record_start(const char *path, const pond_record_options_t *options) {
  POND_REQUIRE(path);
  pond_record_options_t ours;
  POND_TRY(POND_OPTIONS_READ(&ours, options, origin));
  atomic_store(&environment_is_read, true); /* the program has chosen for itself */
  pond_lock(&control_lock);
  pond_lock(&ring_lock);
  pond_status_t status = start(path);
  pond_unlock(&ring_lock);
  if (status == POND_OK) pond_observe(&(pond_observer_t){add_row, ours.origin, NULL});
  pond_unlock(&control_lock);
  return status;
}

pond_status_t pond_record_stop(void) {
  pond_lock(&control_lock);
  pond_observe(NULL);
  pond_lock(&ring_lock);
  if (state == ON) state = STOPPING;
  pond_cond_wake(&rows_added);
  while (writer_runs) pond_cond_wait(&rows_written, &ring_lock);
  pond_status_t status = POND_OK;
  if (state == BROKEN) {
    status =
        POND_FAIL(POND_UNAVAILABLE, "The recording to %.800s ended early.", session->file.path);
  }
  if (state != OFF) pond_heap_free(session);
  state = OFF;
  pond_unlock(&ring_lock);
  pond_unlock(&control_lock);
  return status;
}

size_t pond_record_path(char *text, size_t size) {
  pond_lock(&ring_lock);
  int length = snprintf(text, text ? size : 0, "%s", state == ON ? session->file.path : "");
  pond_unlock(&ring_lock);
  return (size_t)length;
}

void pond_before_pool_create(void) {
  if (atomic_exchange(&environment_is_read, true)) return;
  const char *path = secure_getenv("MILLPOND_RECORD");
  if (path && *path && pond_record_start(path, NULL) != POND_OK) {
    fprintf(stderr, "millpond: %s\n", pond_last_error());
  }
}

/* ---- Fork. A child starts a file of its own, when it first has something to say. ---- */

static void lock_ring(void) { pond_lock(&ring_lock); }
static void unlock_ring(void) { pond_unlock(&ring_lock); }

static void resume_child(void) {
  if (writer_runs) pond_trace_file_abandon(&session->file);
  if (state == ON) state = IN_CHILD;
  writer_runs = false;
  pond_unlock(&ring_lock);
}

__attribute__((constructor(POND_RANK_LEAF))) static void register_ring(void) {
  pthread_atfork(lock_ring, unlock_ring, resume_child);
}

POND_LOCK_AT_FORK(POND_RANK_RUNTIME, control_lock)
