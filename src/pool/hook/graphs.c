#include "pool/hook/graphs.h"

#include "base/fork.h"
#include "base/heap.h"
#include "base/plugin.h"
#include "base/status.h"
#include "device/device.h"

struct pond_found_graph_t {
  pond_cleanup_t cleanup;
  pond_device_t *device;
  pond_graph_t *graph;
  atomic_uint keepers; /* the driver's graph, and the call that creates this */

  /* Under graphs_lock. */
  pond_map_node_t by_capture; /* its hash is the driver's id, or 0 if it is not to be found */
  size_t calls;               /* in progress; the capture is declared while there are any */
  bool is_changing; /* one of those is declaring it or ending it, which takes no lock here */
};

static pond_mutex_t graphs_lock = POND_MUTEX(POND_RANK_HOOK_GRAPHS);
static pond_cond_t change_ended;
static pond_map_t graphs;
POND_LOCK_AT_FORK(POND_RANK_HOOK_GRAPHS, graphs_lock)

/* The driver calls this too, perhaps under locks of its own. */
static void let_go(void *arg) {
  pond_found_graph_t *found = arg;
  if (atomic_fetch_sub(&found->keepers, 1) == 1)
    pond_device_defer_quietly(found->device, &found->cleanup);
}

static void unlist(pond_found_graph_t *found) {
  POND_ASSERT_HELD(&graphs_lock);
  pond_map_remove(&graphs, &found->by_capture);
  if (graphs.count == 0) pond_map_deinit(&graphs);
}

static void destroy(pond_found_graph_t *found) {
  if (found->graph) pond_graph_release_found(found->graph);
  pond_heap_free(found);
}

/* The graph object keeps the device open, so that is never closing. */
static bool clean_up(pond_cleanup_t *cleanup, bool closing) {
  (void)closing;
  pond_found_graph_t *found = POND_CONTAINER(cleanup, pond_found_graph_t, cleanup);
  pond_lock(&graphs_lock);
  bool is_in_use = found->calls > 0; /* by a call in a capture that has been ended meanwhile */
  if (!is_in_use) unlist(found);
  pond_unlock(&graphs_lock);
  if (!is_in_use) destroy(found);
  return !is_in_use;
}

static pond_found_graph_t *find(const pond_device_t *device, uint64_t capture) {
  POND_ASSERT_HELD(&graphs_lock);
  for (pond_map_node_t *node = NULL; (node = pond_map_find(&graphs, capture, node));) {
    pond_found_graph_t *found = POND_CONTAINER(node, pond_found_graph_t, by_capture);
    if (found->device == device) return found;
  }
  return NULL;
}

/* Returns one that cannot be found yet, or NULL. It is in the map, so that nothing can fail later.
 */
static pond_found_graph_t *create_hidden(pond_device_t *device) {
  pond_found_graph_t *found = pond_heap_alloc(sizeof *found);
  if (!found) return NULL;
  found->cleanup.run = clean_up;
  found->device = device;
  atomic_init(&found->keepers, 2);
  pond_lock(&graphs_lock);
  bool has_room = pond_map_reserve(&graphs, 1);
  if (has_room) pond_map_insert(&graphs, &found->by_capture);
  pond_unlock(&graphs_lock);
  if (!has_room) destroy(found);
  return has_room ? found : NULL;
}

/* Lists a graph for the stream's capture, unless the driver cannot tell of its end. If two threads
 * do so at once, all use the one that was listed first, and the other just lasts as long. */
static pond_status_t create(pond_stream_t *stream, uint64_t capture) {
  pond_device_t *device = stream->device;
  pond_found_graph_t *found = create_hidden(device);
  if (!found) return POND_OUT_OF_MEMORY;
  pond_status_t status = pond_graph_create_found(device, &found->graph);
  if (status == POND_OK)
    status = device->ops->capture_attach(device, stream->native, let_go, found);
  pond_lock(&graphs_lock);
  if (status != POND_OK) {
    unlist(found);
  } else if (!find(device, capture)) {
    pond_map_remove(&graphs, &found->by_capture);
    found->by_capture.hash = capture;
    pond_map_insert(&graphs, &found->by_capture);
  }
  pond_unlock(&graphs_lock);
  if (status != POND_OK) {
    destroy(found);
    return status == POND_UNAVAILABLE ? POND_OK : status;
  }
  pond_plugin_keep();
  let_go(found);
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
