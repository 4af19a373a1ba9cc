/* A graph's life: its captures, and its end. */
#ifndef POND_DEVICE_STREAM_GRAPH_H
#define POND_DEVICE_STREAM_GRAPH_H

#include "device/stream/capture.h"

/* Makes a graph for a capture that a hook has found. Release it once the driver has said that the
 * graph is gone, and that none of its launches is left. */
pond_status_t pond_graph_create_found(pond_device_t *device, pond_graph_t **out_graph);
void pond_graph_release_found(pond_graph_t *graph);

/* Declaring a capture takes two steps. The first checks the stream, and gives its own timeline,
 * retained. That is NULL if the stream has begun to capture and so cannot be identified. */
pond_status_t pond_capture_prepare(pond_graph_t *graph, pond_stream_t *stream,
                                   pond_timeline_t **out_timeline);
pond_status_t pond_capture_begin(pond_graph_t *graph, pond_stream_t *stream,
                                 pond_timeline_t *timeline);

#endif
