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

  /* Under graphs_lock. */
  pond_found_graph_t *next;
  size_t calls;     /* in progress; the capture is declared while there are any */
  bool is_changing; /* one of those is declaring it or ending it, which takes no lock here */
};

static pond_mutex_t graphs_lock = POND_MUTEX(POND_RANK_HOOK_GRAPHS);
static pond_cond_t change_ended;
static pond_found_graph_t *graphs; /* the latest first */
POND_LOCK_AT_FORK(POND_RANK_HOOK_GRAPHS, graphs_lock)

/* The driver calls this, perhaps under locks of its own. */
static void note_end(void *found) { atomic_store(&((pond_found_graph_t *)found)->is_gone, true); }

/* The graph object keeps the device open, so that is never closing. */
static bool clean_up(pond_cleanup_t *cleanup, bool closing) {
  (void)closing;
  pond_found_graph_t *found = POND_CONTAINER(cleanup, pond_found_graph_t, cleanup);
  if (!atomic_load(&found->is_gone)) return false;
  pond_lock(&graphs_lock);
  bool is_in_use = found->calls > 0; /* by a call in a capture that has been ended meanwhile */
  if (!is_in_use) {
    pond_found_graph_t **link = &graphs;
    while (*link != found) link = &(*link)->next;
    *link = found->next;
  }
  pond_unlock(&graphs_lock);
  if (is_in_use) return false;
  pond_graph_release_found(found->graph);
  pond_heap_free(found);
  return true;
}

static pond_found_graph_t *find(const pond_device_t *device, uint64_t capture) {
  POND_ASSERT_HELD(&graphs_lock);
  pond_found_graph_t *found = graphs;
  while (found && (found->device != device || found->capture != capture)) found = found->next;
  return found;
}

/* Lists a graph for the stream's capture, unless the driver cannot tell of its end. If two threads
 * do so at once, all use the one that was listed first, and the other just lasts as long. */
static pond_status_t create(pond_stream_t *stream, uint64_t capture) {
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
  found->cleanup.run = clean_up;
  found->device = device;
  pond_lock(&graphs_lock);
  found->capture = find(device, capture) ? 0 : capture;
  found->next = graphs;
  graphs = found;
  pond_unlock(&graphs_lock);
  pond_device_defer(device, &found->cleanup);
  return POND_OK;
}

static void await_turn(pond_found_graph_t *found) {
  while (found->is_changing) pond_cond_wait(&change_ended, &graphs_lock);
}

static void begin_change_and_unlock(pond_found_graph_t *found) {
  found->is_changing = true;
  pond_unlock(&graphs_lock);
}

static void lock_and_end_change(pond_found_graph_t *found) {
  pond_lock(&graphs_lock);
  found->is_changing = false;
  pond_cond_wake(&change_ended);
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
  pond_found_graph_t *found = find(device, capture);
  if (!found && !declared) {
    pond_unlock(&graphs_lock);
    POND_TRY(create(stream, capture));
    pond_lock(&graphs_lock);
    found = find(device, capture);
  }
  if (!found || (declared && found->graph != declared)) {
    pond_unlock(&graphs_lock);
    return POND_OK;
  }
  found->calls++;
  await_turn(found);
  begin_change_and_unlock(found);
  pond_status_t status = pond_graph_begin_capture(found->graph, stream);
  lock_and_end_change(found);
  pond_unlock(&graphs_lock);
  if (status == POND_OK) {
    *out_graph = found;
  } else {
    pond_found_capture_end(found);
  }
  return status;
}

void pond_found_capture_end(pond_found_graph_t *found) {
  if (!found) return;
  pond_lock(&graphs_lock);
  await_turn(found);
  if (found->calls == 1) {
    begin_change_and_unlock(found);
    pond_graph_end_capture(found->graph);
    lock_and_end_change(found);
  }
  found->calls--;
  pond_unlock(&graphs_lock);
}
