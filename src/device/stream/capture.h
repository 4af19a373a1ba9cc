/* Captures that the program has declared, and what they forbid.
 *
 * A graph's work may run at any time until the graph is released. So it is a timeline like a
 * stream's, with the one position POND_GRAPH_POSITION, which cannot be waited for until then. Pools
 * need no other notion of a graph. Each capturing stream has such a timeline, its *lane*, on which
 * blocks come and go in order. A further one, the *keeper*, holds the blocks that the graph uses
 * and that no lane may hand out again, since what is in them has to last from one run to the next.
 */
#ifndef POND_DEVICE_STREAM_CAPTURE_H
#define POND_DEVICE_STREAM_CAPTURE_H

#include <millpond/graph.h>

#include "device/core/device.h"

enum { POND_GRAPH_POSITION = 1 };

/* All are NULL for a stream that is not capturing. */
typedef struct {
  pond_timeline_t *timeline, *held;
  pond_timeline_t *own; /* the stream's, for the work before the capture; it may be unknown */
} pond_capture_t;

/* Gives references to the timelines of a stream's capture, for pond_capture_leave(). */
pond_capture_t pond_capture_enter(const pond_stream_t *stream);
void pond_capture_leave(pond_capture_t capture);

/* The graph for which a stream is capturing, or NULL. It is only for comparing. */
const pond_graph_t *pond_stream_graph(const pond_stream_t *stream);

/* A graph for a capture that a hook has found, and its end once the driver has said that the graph
 * is gone and that none of its launches is left. */
pond_status_t pond_graph_create_found(pond_device_t *device, pond_graph_t **out_graph);
void pond_graph_release_found(pond_graph_t *graph);

pond_timeline_t *pond_graph_held_timeline(const pond_graph_t *graph);

/* Declaring a capture takes two steps. The first checks the stream, and gives its own timeline,
 * retained. That is NULL if the stream has begun to capture and so cannot be identified. */
pond_status_t pond_capture_prepare(pond_graph_t *graph, pond_stream_t *stream,
                                   pond_timeline_t **out_timeline);
pond_status_t pond_capture_begin(pond_graph_t *graph, pond_stream_t *stream,
                                 pond_timeline_t *timeline);

/* Giving memory back can make a driver wait for the whole device, which ruins a capture, and never
 * ends behind a closed gate. Bracket it with these, and do without it if the first says no, as it
 * also does when the driver is out of bounds. Pinned memory is `shared` by a platform's devices. */
bool pond_device_try_begin_unmap(pond_device_t *device, bool shared);
void pond_device_end_unmap(pond_device_t *device);

#endif
