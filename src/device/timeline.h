/* Timelines: how far a stream's work has got, known without naming the stream to the driver.
 *
 * A timeline stands for one native stream, however many objects import it, and outlives it. A
 * *position* on it is a number that grows; reaching one means that all the work queued before the
 * position was taken has finished. Position 0 is always reached.
 *
 * Positions are backed by events, and an event answers for every position up to its own. While a
 * timeline is *pinned* its stream is known to exist, so a position can be noted with one load and
 * the event recorded only if someone asks about it. Unpinning records a last event. Otherwise a
 * position comes only from recording, during a call that was given the stream.
 */
#ifndef POND_DEVICE_TIMELINE_H
#define POND_DEVICE_TIMELINE_H

#include <millpond/device.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/thread.h"

typedef struct pond_mark_t pond_mark_t;

typedef struct pond_timeline_t {
  _Atomic uint64_t next;    /* the position that the next event will have */
  _Atomic uint64_t reached; /* as last seen */
  atomic_bool noted;        /* a hint that `next` has been handed out */
  pond_device_t *device;    /* whoever holds the timeline keeps this open */
  uint64_t id;

  /* Under the device's lock. */
  size_t references;
  struct pond_timeline_t *next_in_bucket;

  pond_mutex_t lock; /* guards the rest; never held while blocked */
  size_t pins;
  void *native;        /* valid while pinned */
  bool owns_native;    /* the last unpin destroys it */
  uint64_t last_named; /* the position of the last unpinning or pond_timeline_record() */
  pond_mark_t *oldest, *newest, *spare;
  size_t mark_count;
} pond_timeline_t;

typedef struct {
  pond_timeline_t *timeline;
  uint64_t position;
} pond_point_t;

/* Finds or makes the timeline of the stream that `native` stands for at this moment. */
pond_status_t pond_timeline_acquire(pond_device_t *device, void *native,
                                    pond_timeline_t **out_timeline);
pond_timeline_t *pond_timeline_retain(pond_timeline_t *timeline);
void pond_timeline_release(pond_timeline_t *timeline);

void pond_timeline_pin(pond_timeline_t *timeline, void *native, bool owns_native);
void pond_timeline_unpin(pond_timeline_t *timeline);
bool pond_timeline_is_pinned(pond_timeline_t *timeline);

/* The position after the work now queued. The caller holds a pin. */
static inline uint64_t pond_timeline_note(pond_timeline_t *timeline) {
  atomic_store_explicit(&timeline->noted, true, memory_order_relaxed);
  return atomic_load(&timeline->next);
}

/* The same for a timeline that was pinned once. If it is not now, the latest position that it has
 * had, since the stream may have been used again without a pin. */
uint64_t pond_timeline_now(pond_timeline_t *timeline);

/* The same by recording an event on `native`, the stream as the caller was given it. */
pond_status_t pond_timeline_record(pond_timeline_t *timeline, void *native, uint64_t *out_position);

/* Backs the noted positions with an event now, so that it lands before work that is about to be
 * queued. Failing only makes them later, so it is not reported. */
void pond_timeline_flush(pond_timeline_t *timeline);

static inline uint64_t pond_timeline_reached(pond_timeline_t *timeline) {
  return atomic_load_explicit(&timeline->reached, memory_order_acquire);
}

/* Brings `reached` up to date, as far as `position` at least if the work has got there. */
pond_status_t pond_timeline_poll(pond_timeline_t *timeline, uint64_t position);

/* Blocks until the work now queued on `native` has finished. */
pond_status_t pond_timeline_synchronize(pond_timeline_t *timeline, void *native);

/* Makes later work on the stream `native` wait for `point`. */
pond_status_t pond_point_order_before(pond_point_t point, void *native);

/* Blocks until one of the points, all of one device, is reached; the first is the most wanted.
 * POND_FAILED_PRECONDITION if none can ever be, because each is waiting for the caller. */
pond_status_t pond_point_wait_any(const pond_point_t *points, size_t count);

#endif
