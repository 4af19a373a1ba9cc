/* Captures that nobody declared, which a hook finds by asking the driver.
 *
 * Nobody says when such a capture ends either. So it is declared for just as long as one call
 * takes, with a graph object that lasts until the driver says that its own graph is gone. */
#ifndef POND_POOL_HOOK_GRAPHS_H
#define POND_POOL_HOOK_GRAPHS_H

#include "device/device.h"

typedef struct pond_found_graph_t pond_found_graph_t;

/* Declares the capture that `stream` is in, if there is one that is not declared. Otherwise, or if
 * the driver cannot tell of a graph's end, it gives NULL. */
pond_status_t pond_found_capture_begin(pond_stream_t *stream, pond_found_graph_t **out_graph);

/* `found` may be NULL. */
void pond_found_capture_end(pond_found_graph_t *found);

#endif
