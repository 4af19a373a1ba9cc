/* The part of a device that all back ends share. */
#ifndef POND_DEVICE_CORE_DEVICE_H
#define POND_DEVICE_CORE_DEVICE_H

#include <stdatomic.h>

#include "base/count.h"
#include "base/thread.h"
#include "device/core/backend.h"
#include "device/stream/stream.h"

/* Clean-up that has to wait for queued work, such as returning a released pool's memory. It holds
 * no reference to the device, which runs it before closing at the latest. */
typedef struct pond_cleanup_t {
  /* Returns true, and may free this record, once it is done. Only if the device is `closing` may it
   * block, and then it must be done whatever happens. */
  bool (*run)(struct pond_cleanup_t *cleanup, bool closing);
  struct pond_cleanup_t *next;
} pond_cleanup_t;

enum { POND_TIMELINE_BUCKETS = 61 };

/* What may be out of the ordinary about a device. */
enum {
  /* Set by a back end whose driver has failed for good, so that no queued work will run. Any other
   * failure says nothing of the work, which then still counts as pending. */
  POND_DEVICE_LOST = 1,
  POND_DEVICE_INHERITED = 2, /* from the parent of this process, and so of no use */
  POND_DEVICE_CAPTURING = 4,
};

struct pond_device_t {
  const pond_device_ops_t *ops;
  atomic_uint state;
  pond_device_traits_t traits;
  pond_stream_t default_stream;

  pond_count_t references;
  pond_count_t handles;      /* those of the references that are the program's, or its streams' */
  atomic_size_t watch_count; /* on all its timelines */
  /* Closed gates, behind which a driver that waits for the whole device would wait for ever. */
  atomic_size_t blocking_gates;
  _Atomic uint64_t returns; /* how often its pools have given memory back */

  /* See fence.h. */
  _Atomic(pond_timeline_t *) any_stream;
  _Atomic uint64_t fences_ended;
  atomic_bool has_peers;

  /* Under the lock of the list of open devices. */
  bool named; /* it can be opened by name */
  unsigned ordinal;
  pond_device_t *next_open;

  pond_mutex_t *backend_lock; /* held across a fork, if not NULL; no other is taken under it */

  pond_mutex_t lock;                                 /* guards the rest */
  pond_timeline_t *timelines[POND_TIMELINE_BUCKETS]; /* by stream id */
  uint64_t fences_begun;
  size_t fences_apart; /* in progress on threads of their own */
  pond_cond_t fence_ended;
  pond_cleanup_t *cleanups;
  atomic_size_t cleanup_count; /* those being tried included */
  bool cleaning, clean_again;
  bool monitored; /* a thread is polling for the watches */
};

/* Completes a device that no name opens, and gives it one reference. Closes it on failure. */
pond_status_t pond_device_start(pond_device_t *device);

static inline bool pond_device_is(const pond_device_t *device, unsigned states) {
  return atomic_load_explicit(&device->state, memory_order_acquire) & states;
}

static inline void pond_device_lose(pond_device_t *device) {
  atomic_fetch_or(&device->state, POND_DEVICE_LOST);
}

/* Whether queued work may yet run. */
static inline bool pond_device_is_alive(const pond_device_t *device) {
  return !pond_device_is(device, POND_DEVICE_LOST | POND_DEVICE_INHERITED) &&
         !pond_driver_has_exited(device);
}

/* Refuses a device that is lost or inherited. */
pond_status_t pond_device_check(const pond_device_t *device);
pond_status_t pond_refuse_inherited(const char *name);

/* The library's own references, which only keep the device open. */
static inline pond_device_t *pond_device_ref(pond_device_t *device) {
  pond_count_up(&device->references);
  return device;
}
void pond_device_unref(pond_device_t *device);

/* Gives a reference like that of pond_device_open(). */
pond_device_t *pond_device_retain(pond_device_t *device);

static inline bool pond_device_same_platform(const pond_device_t *a, const pond_device_t *b) {
  return a->traits.platform == b->traits.platform;
}

/* A bit for the ordinal of each open device of the same platform that passes a test, which opens
 * and closes none. */
uint64_t pond_platform_select(const pond_device_t *device, bool (*test)(pond_device_t *device));

/* Runs `cleanup` now if it can finish, and otherwise when pond_device_clean_up() finds it can. */
void pond_device_defer(pond_device_t *device, pond_cleanup_t *cleanup);

/* Tries the deferred clean-ups. Call it, with no lock held, wherever work may
 * have finished or memory is short. */
void pond_device_clean_up(pond_device_t *device);

/* An `event_wait_until` for a driver that has no timed wait. It can be interrupted. */
pond_status_t pond_device_poll_event(pond_device_t *device, void *event, uint64_t deadline);

/* Whether work on a stream runs at once, on the calling thread. */
static inline bool pond_stream_is_caller(const pond_stream_t *stream) {
  return !stream->native && stream->device->traits.default_is_caller;
}

/* Whether anything waits to hear that work has finished. */
static inline bool pond_device_is_watched(pond_device_t *device) {
  return atomic_load(&device->watch_count) || atomic_load(&device->cleanup_count);
}

/* Tells them that some has, on the stream with this id. Call it with no lock held. */
void pond_device_progressed(pond_device_t *device, uint64_t stream_id);

#endif
