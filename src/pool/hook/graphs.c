#include "pool/hook/graphs.h"

#include "base/fork.h"
#include "base/heap.h"
#include "base/plugin.h"
#include "base/status.h"
#include "device/device.h"

struct pond_found_graph_t {
  pond_cleanup_t cleanup;
  pond_device_t *device;
  uint64_t capture; /* the driver's id */
  pond_graph_t *graph;
  atomic_bool is_gone;
  pond_found_graph_t *next; /* under graphs_lock */

  pond_mutex_t lock; /* held to declare the capture, and to end it */
  size_t calls;      /* for which it is declared */
};

static pond_mutex_t graphs_lock = POND_MUTEX(POND_RANK_HOOK_GRAPHS);
static pond_found_graph_t *graphs; /* the latest first */
POND_LOCK_AT_FORK(POND_RANK_HOOK_GRAPHS, graphs_lock)

/* The driver calls this, perhaps under locks of its own. */
static void note_end(void *found) { atomic_store(&((pond_found_graph_t *)found)->is_gone, true); }

/* The graph object keeps the device open, so that is never closing. */
static bool clean_up(pond_cleanup_t *cleanup, bool closing) {
  (void)closing;
  pond_found_graph_t *found = POND_CONTAINER(cleanup, pond_found_graph_t, cleanup);
  if (!atomic_load(&found->is_gone) || !pond_try_lock_out_of_order(&found->lock)) return false;
  bool is_in_use = found->calls > 0; /* by a call in a capture that has been ended meanwhile */
  pond_unlock(&found->lock);
  if (is_in_use || !pond_try_lock_out_of_order(&graphs_lock)) return false;
  pond_found_graph_t **link = &graphs;
  while (*link != found) link = &(*link)->next;
  *link = found->next;
  pond_unlock(&graphs_lock);
  pond_graph_release_found(found->graph);
  pond_heap_free(found);
  return true;
}

/* Caller holds graphs_lock. */
static pond_status_t create(pond_stream_t *stream, uint64_t capture,
                            pond_found_graph_t **out_graph) {
  pond_device_t *device = stream->device;
  pond_found_graph_t *found = pond_heap_alloc(sizeof *found);
  if (!found) return POND_OUT_OF_MEMORY;
  pond_status_t status = pond_graph_create_found(device, &found->graph);
  if (status == POND_OK)
    status = device->ops->capture_attach(device, stream->native, note_end, found);
  if (status != POND_OK) {
    if (found->graph) pond_graph_release_found(found->graph);
    pond_heap_free(found);
    return status == POND_UNAVAILABLE ? POND_OK : status;
  }
  pond_plugin_keep();
  pond_mutex_init(&found->lock, POND_RANK_HOOK_GRAPH);
  found->cleanup.run = clean_up;
  found->device = device;
  found->capture = capture;
  found->next = graphs;
  *out_graph = graphs = found;
  pond_device_defer(device, &found->cleanup);
  return POND_OK;
}

pond_status_t pond_found_capture_begin(pond_stream_t *stream, pond_found_graph_t **out_graph) {
  *out_graph = NULL;
  pond_device_t *device = stream->device;
  uint64_t capture = 0;
  if (stream->native && device->ops->capture_attach)
    POND_TRY(device->ops->capture_of(device, stream->native, &capture));
  if (POND_LIKELY(capture == 0)) return POND_OK;

  pond_lock(&graphs_lock);
  const pond_graph_t *declared = pond_stream_graph(stream);
  pond_found_graph_t *found = graphs;
  while (found && (found->device != device || found->capture != capture)) found = found->next;
  if (declared && found && found->graph != declared) found = NULL;
  pond_status_t status = found || declared ? POND_OK : create(stream, capture, &found);
  pond_unlock(&graphs_lock);
  if (!found) return status;

  pond_lock(&found->lock);
  status = pond_graph_begin_capture(found->graph, stream);
  found->calls += status == POND_OK;
  pond_unlock(&found->lock);
  if (status == POND_OK) *out_graph = found;
  return status;
}

void pond_found_capture_end(pond_found_graph_t *found) {
  if (!found) return;
  pond_lock(&found->lock);
  if (--found->calls == 0) pond_graph_end_capture(found->graph);
  pond_unlock(&found->lock);
}
