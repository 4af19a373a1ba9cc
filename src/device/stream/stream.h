/* A stream, as the layers above see it. */
#ifndef POND_DEVICE_STREAM_STREAM_H
#define POND_DEVICE_STREAM_STREAM_H

#include <millpond/stream.h>

#include "device/timeline/timeline.h"

struct pond_stream_t {
  pond_device_t *device;
  void *native;
  /* Pinned, for a long-lived stream. NULL for any other, whose handle may stand for a different
   * stream in each call. */
  pond_timeline_t *timeline;
  /* For such another: the last timeline that was poisoned through it, kept so that it remembers. */
  _Atomic(pond_timeline_t *) poisoned;
  pond_count_t references;
};

/* Gives a reference for pond_stream_release(). That of a default stream keeps its device open. */
pond_stream_t *pond_stream_retain(pond_stream_t *stream);

/* Replaces a NULL stream with the device's default one, and refuses a stream of another device. */
pond_status_t pond_stream_check(pond_device_t *device, pond_stream_t **stream);

/* Sets up the stream that a device embeds, which holds no reference to it. */
pond_status_t pond_stream_init_default(pond_stream_t *stream, pond_device_t *device);

/* Gives the timeline that `stream` stands for during this call. Pair it with pond_stream_leave().
 * A stream that is capturing or inherited is refused. */
pond_status_t pond_stream_enter(pond_stream_t *stream, pond_timeline_t **out_timeline);

static inline void pond_stream_leave(pond_stream_t *stream, pond_timeline_t *timeline) {
  if (!stream->timeline) pond_timeline_release(timeline);
}

/* The position after the work now queued on an entered stream, by the cheapest safe means. */
static inline pond_status_t pond_stream_position(pond_stream_t *stream, pond_timeline_t *timeline,
                                                 uint64_t *out_position) {
  if (!stream->timeline) return pond_timeline_record(timeline, stream->native, out_position);
  *out_position = pond_timeline_note(timeline);
  return POND_OK;
}

#endif
