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
 *
 * While a timeline is *muted*, for a capture, positions are still noted but nothing backs them.
 * Nor does anything back those of a *fenced* one; see fence.h.
 */
#ifndef POND_DEVICE_TIMELINE_TIMELINE_H
#define POND_DEVICE_TIMELINE_TIMELINE_H

#include <millpond/device.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/count.h"
#include "base/fork.h"
#include "base/thread.h"

#define POND_DEFAULT_STREAM_ID UINT64_MAX

/* A recorded event and its position. Once that is reached, the mark is used for another. */
typedef struct pond_mark_t {
  uint64_t position;
  void *event;
  size_t references; /* the timeline's list, and whoever has borrowed it */
  /* While this is its position it is *kept*: not thinned away before it is reached. Ending that
   * takes no lock, and does no harm if the mark has moved on meanwhile. */
  _Atomic uint64_t kept_for;
  struct pond_mark_t *next;
} pond_mark_t;

typedef struct pond_timeline_t {
  _Atomic uint64_t next;    /* the position that the next event will have */
  _Atomic uint64_t reached; /* as last seen */
  atomic_bool noted;        /* a hint that `next` has been handed out */
  pond_device_t *device;    /* whoever holds the timeline keeps this open */
  uint64_t id;
  unsigned forks; /* pond_forks in the process that it belongs to */

  /* For one that stands for a graph; see capture.h. */
  bool of_graph;
  bool returns_home; /* a lane whose memory is its fenced home's again once the graph has ended */
  atomic_bool capturing;

  _Atomic uint64_t first_fence; /* the first that reaches any of its positions; 0 if not fenced */
  /* Retained: that of the long-lived stream whose lane this is, or that a fenced one stands for. */
  struct pond_timeline_t *home;

  pond_count_t references, holds;
  struct pond_timeline_t *next_in_bucket; /* under the device's lock */

  /* Positions from this one on are behind a gate; see gate.h, whose lock guards the list. */
  _Atomic uint64_t gated_from;
  struct pond_barrier_t *barriers;
  _Atomic uint64_t suspended_from; /* the first position that can get no event for now */

  pond_mutex_t lock; /* guards the rest; never held while blocked */
  size_t pins, mutes;
  void *native;        /* valid while pinned, and otherwise only a name */
  bool owns_native;    /* the last unpin destroys it */
  uint64_t last_named; /* the position of the last unpinning or pond_timeline_record() */
  pond_mark_t *oldest, *newest, *spare;
  size_t mark_count, thin_at;
  _Atomic(struct pond_event_t *) poison; /* events waited for that may fail; see order.h */
  struct pond_watch_t *first_watch;
  uint64_t watches_added;
  uint64_t running_watch; /* the position of the one that is running, or 0 */
  pond_cond_t watch_ended;
} pond_timeline_t;

typedef struct {
  pond_timeline_t *timeline;
  uint64_t position;
  pond_mark_t *mark; /* its own kept mark, to save a search, or NULL; stale once it is reached */
} pond_point_t;

/* Finds or makes the timeline of the stream that `native` stands for at this moment. */
pond_status_t pond_timeline_acquire(pond_device_t *device, void *native,
                                    pond_timeline_t **out_timeline);
/* Each makes one that is no native stream's, or returns NULL. `home` may be NULL. */
pond_timeline_t *pond_timeline_create(pond_device_t *device, pond_timeline_t *home);
pond_timeline_t *pond_timeline_create_for_graph(pond_device_t *device, pond_timeline_t *home);
/* Gives a reference to the timeline with this id, or NULL if there is none. */
pond_timeline_t *pond_timeline_find(pond_device_t *device, uint64_t id);
/* Walks the device's timelines. It releases `timeline`, NULL at first, and retains the next. */
pond_timeline_t *pond_timeline_next(pond_device_t *device, pond_timeline_t *timeline);

static inline pond_timeline_t *pond_timeline_retain(pond_timeline_t *timeline) {
  pond_count_up(&timeline->references);
  return timeline;
}
void pond_timeline_release(pond_timeline_t *timeline);

static inline bool pond_timeline_is_fenced(const pond_timeline_t *timeline) {
  return atomic_load(&timeline->first_fence) != 0;
}

/* Whether it is a native stream's own, and so neither a graph's nor fenced. */
static inline bool pond_timeline_is_native(const pond_timeline_t *timeline) {
  return timeline->id <= INT64_MAX || timeline->id == POND_DEFAULT_STREAM_ID;
}

/* The timeline of the native stream that this one stands for, as far as that is known. */
static inline const pond_timeline_t *pond_timeline_root(const pond_timeline_t *timeline) {
  while (timeline->home) timeline = timeline->home;
  return timeline;
}

/* References that keep the device open too. Together they count as one, to make them cheap. */
pond_timeline_t *pond_timeline_retain_with_device(pond_timeline_t *timeline);
void pond_timeline_release_with_device(pond_timeline_t *timeline);

void pond_timeline_bind_stream(pond_timeline_t *timeline, void *native, bool owns_native);
void pond_timeline_unbind_stream(pond_timeline_t *timeline);
bool pond_timeline_has_stream(pond_timeline_t *timeline);

/* The native handle that the stream was last known by, for people to recognise it. */
uint64_t pond_timeline_handle(pond_timeline_t *timeline);

/* Backs what has been noted, if `native` can still be named, and then names it no more. */
void pond_timeline_suspend_recording(pond_timeline_t *timeline, void *native);
void pond_timeline_resume_recording(pond_timeline_t *timeline);

/* Ending a graph's timeline after the work now queued on `native`: the step that can fail, and then
 * the one that takes effect. If that stream is `gated`, the end can be seen but not waited for. */
pond_status_t pond_timeline_prepare_end(pond_timeline_t *timeline, void *native);
void pond_timeline_end(pond_timeline_t *timeline, bool gated);

/* Ends a graph's timeline whose work is known to have finished. */
void pond_timeline_finish(pond_timeline_t *timeline);

/* The work of a stream from before a fork does not run in the child. */
static inline bool pond_timeline_is_inherited(const pond_timeline_t *timeline) {
  return timeline->forks != pond_forks;
}
pond_status_t pond_refuse_inherited_stream(void);

static inline pond_status_t pond_timeline_check(const pond_timeline_t *timeline) {
  return pond_timeline_is_inherited(timeline) ? pond_refuse_inherited_stream() : POND_OK;
}

/* Whether waiting for a position ends without the program's doing anything first. */
static inline bool pond_timeline_can_reach(pond_timeline_t *timeline, uint64_t position) {
  return position < atomic_load(&timeline->gated_from) &&
         position < atomic_load(&timeline->suspended_from);
}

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

/* The same, with a mark that is kept, so that the point is never taken to be later than it is. */
pond_status_t pond_timeline_mark(pond_timeline_t *timeline, void *native, pond_point_t *out_point);

/* Backs the noted positions with an event now, so that it lands before work that is about to be
 * queued. Failing only makes them later, so it is not reported. */
void pond_timeline_flush(pond_timeline_t *timeline);

static inline uint64_t pond_timeline_reached(pond_timeline_t *timeline) {
  return atomic_load_explicit(&timeline->reached, memory_order_acquire);
}

/* Brings `reached` up to date, as far as `position` at least if the work has got there. */
pond_status_t pond_timeline_poll(pond_timeline_t *timeline, uint64_t position);

/* The same for a caller that holds the timeline's lock. */
pond_status_t pond_timeline_poll_locked(pond_timeline_t *timeline, uint64_t position);

/* Blocks until the work now queued on `native` has finished. */
pond_status_t pond_timeline_synchronize(pond_timeline_t *timeline, void *native);

/* Lets the point's mark be thinned away. */
void pond_point_unkeep(pond_point_t point);

/* Lends a mark whose event stands for the point, and is left alone until it is returned. */
pond_status_t pond_point_lend_mark(pond_point_t point, pond_mark_t **out_mark);
void pond_timeline_return_mark(pond_timeline_t *timeline, pond_mark_t *mark);

/* Makes later work on the stream `native` wait for `point`. The stream's `device` is the point's,
 * or one that shares events with it. */
pond_status_t pond_point_order_before(pond_point_t point, pond_device_t *device, void *native);

/* Blocks until the point is reached. POND_TIMED_OUT, with no message, at `deadline`. */
pond_status_t pond_point_wait(pond_point_t point, uint64_t deadline);

/* Blocks until one of the points, all of one device, is reached; the first is the most wanted.
 * POND_FAILED_PRECONDITION if none can ever be, because each is waiting for the caller. */
pond_status_t pond_point_wait_any(const pond_point_t *points, size_t count);

#endif
