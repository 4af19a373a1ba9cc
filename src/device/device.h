/* The part of a device that all back ends share. */
#ifndef POND_DEVICE_DEVICE_H
#define POND_DEVICE_DEVICE_H

#include <stdatomic.h>

#include "base/thread.h"
#include "device/backend.h"
#include "device/stream.h"

/* Clean-up that has to wait for queued work, such as returning a released pool's memory. It holds
 * no reference to the device, which runs it before closing at the latest. */
typedef struct pond_cleanup_t {
  /* Returns true, and may free this record, once it is done. If `must`, it blocks until then. */
  bool (*run)(struct pond_cleanup_t *cleanup, bool must);
  struct pond_cleanup_t *next;
} pond_cleanup_t;

enum { POND_TIMELINE_BUCKETS = 61 };

struct pond_device_t {
  const pond_device_ops_t *ops;
  pond_device_traits_t traits;
  pond_stream_t default_stream;

  /* Under the lock of the list of open devices. */
  size_t references;
  const void *platform; /* NULL if the device cannot be opened by name */
  unsigned ordinal;
  pond_device_t *next_open;

  pond_mutex_t lock;                                 /* guards the rest */
  pond_timeline_t *timelines[POND_TIMELINE_BUCKETS]; /* by stream id */
  pond_cleanup_t *cleanups;
  atomic_size_t cleanup_count; /* those being tried included */
  bool cleaning, clean_again;
};

/* Completes a device that a back end has made, and gives it one reference. Closes it on failure. */
pond_status_t pond_device_start(pond_device_t *device);

pond_device_t *pond_device_retain(pond_device_t *device);

/* Runs `cleanup` now if it can finish, and otherwise when pond_device_clean_up() finds it can. */
void pond_device_defer(pond_device_t *device, pond_cleanup_t *cleanup);

/* Tries the deferred clean-ups, without blocking. Call it, with no lock held, wherever work may
 * have finished or memory is short. */
void pond_device_clean_up(pond_device_t *device);

#endif
