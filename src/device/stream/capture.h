/* Which streams are capturing, for which graphs.
 *
 * A graph's work may run at any time until the graph is released. So pools see a graph as a few
 * timelines, whose one position cannot be waited for until then, and need no other notion of it:
 *   - Each stream that captures has a *capture timeline*, on which blocks come and go in order.
 *   - The graph's *held timeline* has the blocks that it uses and that no capture may hand out
 *     again, since what is in them has to last from one run to the next. */
#ifndef POND_DEVICE_STREAM_CAPTURE_H
#define POND_DEVICE_STREAM_CAPTURE_H

#include <millpond/graph.h>

#include "device/timeline/timeline.h"

/* The timelines of a stream's capture. All are NULL for a stream that is not capturing. */
typedef struct {
  pond_timeline_t *timeline; /* the capture timeline */
  pond_timeline_t *held;     /* the graph's held timeline */
  pond_timeline_t *own; /* the stream's own, for the work before the capture; NULL if unknown */
} pond_capture_t;

/* Gives references to the timelines of a stream's capture, for pond_capture_leave(). */
pond_capture_t pond_capture_enter(const pond_stream_t *stream);
void pond_capture_leave(pond_capture_t capture);

/* The graph for which a stream is capturing, or NULL. It is only for comparing. */
const pond_graph_t *pond_stream_graph(const pond_stream_t *stream);

/* Whether a program has declared a capture on the device. One that a hook found does not count. */
bool pond_device_has_declared_capture(const pond_device_t *device);

/* ---- For graph.c ---- */

/* One stream's part in a graph. A later capture of the same stream uses it again. */
typedef struct pond_graph_part_t {
  pond_graph_t *graph;
  pond_timeline_t *timeline; /* its capture timeline */
  void *native;
  uint64_t thread; /* for the per-thread handle, else 0 */
  struct pond_graph_part_t *next_of_graph;

  /* While it is *open*, which means that the stream is capturing. */
  pond_stream_t *stream;
  pond_timeline_t *own;
  struct pond_graph_part_t *next_open;
} pond_graph_part_t;

struct pond_graph_t {
  pond_device_t *device;
  pond_timeline_t *held;
  pond_graph_part_t *parts; /* changed only by the functions below */
  bool is_found;            /* by a hook, rather than declared by the program */
};

/* Takes the stream's part of an earlier capture out of the graph, or makes one, or returns NULL. */
pond_graph_part_t *pond_capture_take_part(pond_graph_t *graph, const pond_stream_t *stream);

/* Puts that part into its graph, and opens it. If the stream is capturing already, it leaves the
 * part closed and returns that capture's graph. Otherwise it returns NULL. */
const pond_graph_t *pond_capture_open_part(pond_graph_part_t *part, pond_stream_t *stream,
                                           pond_timeline_t *own);

/* Closes one of the graph's parts, and gives what it was opened with. False if none is open. */
bool pond_capture_close_part(pond_graph_t *graph, pond_stream_t **out_stream,
                             pond_timeline_t **out_own);

#endif
