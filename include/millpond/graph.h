/* Graphs: the memory of captured work.
 *
 * A captured graph keeps raw addresses and runs again and again, so the blocks that it uses must
 * outlive their frees. Tell millpond of a capture, and in all the device's pools they do:
 *
 *   pond_graph_begin_capture(graph, stream);
 *   cuStreamBeginCapture(native, ...);  ...allocate, launch, free...  cuStreamEndCapture(...);
 *   pond_graph_end_capture(graph);
 *   ...launch the CUDA graph on `stream`, any number of times...
 *   pond_graph_release(graph, stream);
 *
 * Millpond makes no call that captures; this object only stands for the memory.
 */
#ifndef MILLPOND_GRAPH_H
#define MILLPOND_GRAPH_H

#include <millpond/stream.h>

typedef struct pond_graph_t pond_graph_t;

POND_API pond_status_t pond_graph_create(pond_device_t *device, pond_graph_t **out_graph);

/* Declares that `stream` is about to capture. Call it for each stream that joins the capture, too.
 * The native stream must exist until the capture ends.
 *
 * The graph then holds every block that is allocated, freed or recorded as used on the stream
 * during the capture, and every live block that the stream is known to use. A block that the
 * capture allocates and frees can serve it again. So it can a later capture on the same stream with
 * the same object: share one among graphs that only ever run one at a time, in the order captured.
 *
 * Until the capture ends, the device's pools give no memory back, and calls that would record on
 * the stream, make it wait or wait for it fail with POND_FAILED_PRECONDITION. That includes calls
 * on buffers. Launches, copies and fills of stream.h are captured.
 *
 * Blocking: while another thread is giving memory back to the driver.
 * Errors:
 *   POND_INVALID_ARGUMENT     the default stream, which cannot capture, or one of another device
 *   POND_FAILED_PRECONDITION  the stream is capturing for another graph
 */
POND_API pond_status_t pond_graph_begin_capture(pond_graph_t *graph, pond_stream_t *stream);

/* Declares that the capture has ended on all its streams. Without a capture it does nothing. */
POND_API pond_status_t pond_graph_end_capture(pond_graph_t *graph);

/* Ends the graph. What it held and is not live can be used again after the work now queued on
 * `stream`, which must follow the graph's last run. NULL is the default stream.
 *
 * Errors: the graph stays. POND_FAILED_PRECONDITION if it, or `stream`, is still capturing.
 */
POND_API pond_status_t pond_graph_release(pond_graph_t *graph, pond_stream_t *stream);

/* The same where the stream of the graph's last run is not known. What it held can be used again
 * after all the work now queued on the device, which a pool waits for when it runs short.
 * Errors: as above; POND_UNAVAILABLE on OpenCL. */
POND_API pond_status_t pond_graph_release_after_all(pond_graph_t *graph);

#endif
