#include "device/stream/capture.h"

#include "base/fork.h"
#include "base/heap.h"

/* Guards the list of open parts, and every graph's list of parts. */
static pond_mutex_t capture_lock = POND_MUTEX(POND_RANK_CAPTURES);
static pond_graph_part_t *open_parts;

POND_LOCK_AT_FORK(POND_RANK_CAPTURES, capture_lock)

static uint64_t thread_of(const pond_stream_t *stream) {
  return stream->native == stream->device->traits.per_thread ? pond_thread_serial() : 0;
}

static bool is_part_of(const pond_graph_part_t *part, const pond_stream_t *stream) {
  return part->graph->device == stream->device && part->native == stream->native &&
         part->thread == thread_of(stream);
}

static pond_graph_part_t *find_open(const pond_stream_t *stream) {
  POND_ASSERT_HELD(&capture_lock);
  pond_graph_part_t *part = open_parts;
  while (part && !is_part_of(part, stream)) part = part->next_open;
  return part;
}

pond_capture_t pond_capture_enter(const pond_stream_t *stream) {
  pond_capture_t capture = {0};
  if (!pond_device_is(stream->device, POND_DEVICE_CAPTURING)) return capture;
  pond_lock(&capture_lock);
  const pond_graph_part_t *part = find_open(stream);
  if (part) {
    capture.timeline = pond_timeline_retain(part->timeline);
    capture.held = pond_timeline_retain(part->graph->held);
    capture.own = part->own ? pond_timeline_retain(part->own) : NULL;
  }
  pond_unlock(&capture_lock);
  return capture;
}

void pond_capture_leave(pond_capture_t capture) {
  if (!capture.timeline) return;
  pond_timeline_release(capture.timeline);
  pond_timeline_release(capture.held);
  if (capture.own) pond_timeline_release(capture.own);
}

const pond_graph_t *pond_stream_graph(const pond_stream_t *stream) {
  if (!pond_device_is(stream->device, POND_DEVICE_CAPTURING)) return NULL;
  pond_lock(&capture_lock);
  const pond_graph_part_t *part = find_open(stream);
  const pond_graph_t *graph = part ? part->graph : NULL;
  pond_unlock(&capture_lock);
  return graph;
}

bool pond_device_has_declared_capture(const pond_device_t *device) {
  if (!pond_device_is(device, POND_DEVICE_CAPTURING)) return false;
  pond_lock(&capture_lock);
  const pond_graph_part_t *part = open_parts;
  while (part && (part->graph->device != device || part->graph->is_found)) part = part->next_open;
  pond_unlock(&capture_lock);
  return part != NULL;
}

pond_graph_part_t *pond_capture_take_part(pond_graph_t *graph, const pond_stream_t *stream) {
  pond_lock(&capture_lock);
  pond_graph_part_t **link = &graph->parts;
  while (*link && ((*link)->stream || !is_part_of(*link, stream) ||
                   (*link)->timeline->home != stream->timeline)) {
    link = &(*link)->next_of_graph;
  }
  pond_graph_part_t *part = *link;
  if (part) *link = part->next_of_graph;
  pond_unlock(&capture_lock);
  if (part) return part;

  part = pond_heap_alloc(sizeof *part);
  if (!part) return NULL;
  *part =
      (pond_graph_part_t){.graph = graph, .native = stream->native, .thread = thread_of(stream)};
  part->timeline = pond_timeline_create_for_graph(graph->device, stream->timeline);
  if (!part->timeline) {
    pond_heap_free(part);
    return NULL;
  }
  part->timeline->returns_home =
      graph->is_found && stream->timeline && pond_timeline_is_fenced(stream->timeline);
  return part;
}

const pond_graph_t *pond_capture_open_part(pond_graph_part_t *part, pond_stream_t *stream,
                                           pond_timeline_t *own) {
  pond_lock(&capture_lock);
  part->next_of_graph = part->graph->parts;
  part->graph->parts = part;
  const pond_graph_part_t *rival = find_open(stream);
  const pond_graph_t *its_graph = rival ? rival->graph : NULL;
  if (!rival) {
    part->stream = stream;
    part->own = own;
    part->next_open = open_parts;
    open_parts = part;
    atomic_store(&part->timeline->capturing, true);
  }
  pond_unlock(&capture_lock);
  return its_graph;
}

bool pond_capture_close_part(pond_graph_t *graph, pond_stream_t **out_stream,
                             pond_timeline_t **out_own) {
  pond_lock(&capture_lock);
  pond_graph_part_t **link = &open_parts;
  while (*link && (*link)->graph != graph) link = &(*link)->next_open;
  pond_graph_part_t *part = *link;
  if (part) {
    *link = part->next_open;
    *out_stream = part->stream;
    *out_own = part->own;
    part->stream = NULL;
    atomic_store(&part->timeline->capturing, false);
  }
  pond_unlock(&capture_lock);
  return part != NULL;
}
