#include "device/stream/graph.h"

#include "base/heap.h"
#include "base/status.h"
#include "device/core/cleanup.h"
#include "device/core/device_wait.h"
#include "device/core/driver.h"
#include "device/stream/stream.h"
#include "device/timeline/fence.h"

pond_status_t pond_graph_create(pond_device_t *device, pond_graph_t **out_graph) {
  POND_REQUIRE_OUT(out_graph);
  POND_REQUIRE(device);
  POND_TRY(pond_device_check(device));
  pond_graph_t *graph = pond_heap_alloc(sizeof *graph);
  if (graph) graph->held = pond_timeline_create_for_graph(device, NULL);
  if (!graph || !graph->held) {
    pond_heap_free(graph);
    return POND_OUT_OF_MEMORY;
  }
  graph->device = pond_device_retain(device);
  *out_graph = graph;
  return POND_OK;
}

pond_status_t pond_graph_create_found(pond_device_t *device, pond_graph_t **out_graph) {
  POND_TRY(pond_graph_create(device, out_graph));
  (*out_graph)->is_found = true;
  return POND_OK;
}

/* ---- Capturing ---- */

static pond_status_t refuse_second_graph(const pond_stream_t *stream) {
  return POND_FAIL(POND_FAILED_PRECONDITION, "Stream %p is capturing for another graph.",
                   stream->native);
}

pond_status_t pond_capture_prepare(pond_graph_t *graph, pond_stream_t *stream,
                                   pond_timeline_t **out_timeline) {
  *out_timeline = NULL;
  POND_TRY(pond_stream_check(graph->device, &stream));
  if (!stream->native)
    return POND_FAIL(POND_INVALID_ARGUMENT, "The default stream cannot capture.");
  POND_TRY(pond_device_check(graph->device));
  const pond_graph_t *its = pond_stream_graph(stream);
  if (its) return its == graph ? POND_OK : refuse_second_graph(stream);
  if (stream->timeline) {
    POND_TRY(pond_timeline_check(stream->timeline));
    pond_timeline_t *own =
        pond_timeline_is_fenced(stream->timeline) ? stream->timeline->home : stream->timeline;
    *out_timeline = own && pond_timeline_has_stream(own) ? pond_timeline_retain(own) : NULL;
    return POND_OK;
  }
  pond_status_t status = pond_timeline_acquire(graph->device, stream->native, out_timeline);
  return status == POND_FAILED_PRECONDITION ? POND_OK : status;
}

/* Keeps the library from ruining a capture: it names the stream no more, and unmaps nothing. Nor
 * does it name the default stream, since that would ruin the capture of any blocking stream. */
static void protect_capture(pond_stream_t *stream, pond_timeline_t *own) {
  pond_stream_retain(stream);
  if (own) pond_timeline_suspend_recording(pond_timeline_retain(own), stream->native);
  pond_timeline_suspend_recording(stream->device->default_stream.timeline, NULL);
  pond_device_begin_capture(stream->device);
}

static void end_protection(pond_stream_t *stream, pond_timeline_t *own) {
  pond_device_end_capture(stream->device);
  pond_timeline_resume_recording(stream->device->default_stream.timeline);
  if (own) {
    pond_timeline_resume_recording(own);
    pond_timeline_release(own);
  }
  pond_stream_release(stream);
}

pond_status_t pond_capture_begin(pond_graph_t *graph, pond_stream_t *stream,
                                 pond_timeline_t *timeline) {
  if (pond_stream_graph(stream) == graph) return POND_OK;
  pond_graph_part_t *part = pond_capture_take_part(graph, stream);
  if (!part) return POND_OUT_OF_MEMORY;
  protect_capture(stream, timeline);
  const pond_graph_t *rival = pond_capture_open_part(part, stream, timeline);
  if (!rival) return POND_OK;
  end_protection(stream, timeline);
  return rival == graph ? POND_OK : refuse_second_graph(stream);
}

pond_status_t pond_graph_end_capture(pond_graph_t *graph) {
  POND_REQUIRE(graph);
  pond_stream_t *stream;
  pond_timeline_t *own;
  while (pond_capture_close_part(graph, &stream, &own)) end_protection(stream, own);
  pond_device_clean_up(graph->device);
  return POND_OK;
}

/* ---- Releasing ---- */

/* Each timeline gets its event ready before any is ended, so that a failure changes nothing. */
static pond_status_t end_timelines(pond_graph_t *graph, pond_stream_t *stream) {
  pond_timeline_t *after;
  POND_TRY(pond_stream_enter(stream, &after));
  pond_status_t status = pond_timeline_prepare_end(graph->held, stream->native);
  for (pond_graph_part_t *part = graph->parts; part && status == POND_OK;
       part = part->next_of_graph) {
    status = pond_timeline_prepare_end(part->timeline, stream->native);
  }
  bool gated = atomic_load(&after->gated_from) != UINT64_MAX;
  pond_stream_leave(stream, after);
  POND_TRY(status);

  pond_timeline_end(graph->held, gated);
  for (pond_graph_part_t *part = graph->parts; part; part = part->next_of_graph) {
    pond_timeline_end(part->timeline, gated);
  }
  return POND_OK;
}

static pond_status_t check_ended(const pond_graph_t *graph) {
  for (const pond_graph_part_t *part = graph->parts; part; part = part->next_of_graph) {
    if (atomic_load(&part->timeline->capturing)) {
      return POND_FAIL(POND_FAILED_PRECONDITION, "The graph's capture has not been ended.");
    }
  }
  return POND_OK;
}

static void destroy(pond_graph_t *graph) {
  pond_device_t *device = graph->device;
  for (pond_graph_part_t *part = graph->parts, *next; part; part = next) {
    next = part->next_of_graph;
    pond_timeline_release(part->timeline);
    pond_heap_free(part);
  }
  pond_timeline_release(graph->held);
  pond_heap_free(graph);
  pond_device_clean_up(device);
  pond_device_release(device);
}

pond_status_t pond_graph_release(pond_graph_t *graph, pond_stream_t *stream) {
  if (!graph) return POND_OK;
  POND_TRY(pond_stream_check(graph->device, &stream));
  POND_TRY(check_ended(graph));
  pond_status_t status = end_timelines(graph, stream);
  if (status != POND_OK && pond_device_is_alive(graph->device)) return status;
  destroy(graph);
  return POND_OK;
}

static void end_and_destroy(pond_graph_t *graph, void (*end)(pond_timeline_t *timeline)) {
  end(graph->held);
  for (pond_graph_part_t *part = graph->parts; part; part = part->next_of_graph)
    end(part->timeline);
  destroy(graph);
}

pond_status_t pond_graph_release_after_all(pond_graph_t *graph) {
  if (!graph) return POND_OK;
  if (!graph->device->ops->synchronize) {
    return POND_FAIL(POND_UNAVAILABLE, "All of %s cannot be waited for.",
                     graph->device->traits.name);
  }
  POND_TRY(check_ended(graph));
  end_and_destroy(graph, pond_timeline_fence);
  return POND_OK;
}

void pond_graph_release_found(pond_graph_t *graph) { end_and_destroy(graph, pond_timeline_finish); }
