#include "device/stream/capture.h"

#include "base/fork.h"
#include "base/heap.h"
#include "base/status.h"
#include "device/stream/gate.h"
#include "device/timeline/fence.h"

/* One stream's part in a graph. */
typedef struct lane_t {
  pond_graph_t *graph;
  pond_timeline_t *timeline;
  void *native;
  uint64_t thread; /* of the per-thread handle, else 0 */
  struct lane_t *next_of_graph;

  /* While it captures. */
  pond_stream_t *stream;
  pond_timeline_t *muted; /* the stream's own timeline, or NULL */
  struct lane_t *next_open;
} lane_t;

struct pond_graph_t {
  pond_device_t *device;
  pond_timeline_t *keeper;
  lane_t *lanes;
  bool is_found;
};

static pond_mutex_t capture_lock; /* guards these, and every graph's lanes */
static lane_t *open_lanes;
static size_t returns[POND_PLATFORM_COUNT]; /* in progress */
static pond_cond_t return_ended;

static void lock_for_fork(void) { pond_lock(&capture_lock); }
static void resume_parent(void) { pond_unlock(&capture_lock); }

static void resume_child(void) {
  memset(returns, 0, sizeof returns);
  pond_unlock(&capture_lock);
}

POND_AT_FORK(POND_RANK_LEAF, lock_for_fork, resume_parent, resume_child)

/* ---- Questions. The caller of the static ones holds capture_lock. ---- */

static uint64_t thread_of(const pond_stream_t *stream) {
  return stream->native == stream->device->traits.per_thread ? pond_thread_serial() : 0;
}

static bool is_lane_of(const lane_t *lane, const pond_stream_t *stream) {
  return lane->graph->device == stream->device && lane->native == stream->native &&
         lane->thread == thread_of(stream);
}

static lane_t *find_open(const pond_stream_t *stream) {
  lane_t *lane = open_lanes;
  while (lane && !is_lane_of(lane, stream)) lane = lane->next_open;
  return lane;
}

static bool is_capturing(const pond_device_t *device, bool anywhere_on_platform) {
  for (const lane_t *lane = open_lanes; lane; lane = lane->next_open) {
    const pond_device_t *its = lane->graph->device;
    if (anywhere_on_platform ? pond_device_same_platform(its, device) : its == device) return true;
  }
  return false;
}

pond_capture_t pond_capture_enter(const pond_stream_t *stream) {
  pond_capture_t capture = {0};
  if (!pond_device_is(stream->device, POND_DEVICE_CAPTURING)) return capture;
  pond_lock(&capture_lock);
  const lane_t *lane = find_open(stream);
  if (lane) {
    capture.timeline = pond_timeline_retain(lane->timeline);
    capture.held = pond_timeline_retain(lane->graph->keeper);
    capture.own = lane->muted ? pond_timeline_retain(lane->muted) : NULL;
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
  const lane_t *lane = find_open(stream);
  const pond_graph_t *graph = lane ? lane->graph : NULL;
  pond_unlock(&capture_lock);
  return graph;
}

bool pond_device_try_begin_unmap(pond_device_t *device, bool shared) {
  if (pond_device_is(device, POND_DEVICE_INHERITED) || pond_driver_has_exited(device) ||
      !pond_device_try_begin_wait(device, shared ? UINT64_MAX : 0)) {
    return false;
  }
  pond_lock(&capture_lock);
  bool allowed = !is_capturing(device, shared);
  returns[device->traits.platform] += allowed;
  pond_unlock(&capture_lock);
  if (!allowed) pond_device_end_wait(device);
  return allowed;
}

void pond_device_end_unmap(pond_device_t *device) {
  pond_device_end_wait(device);
  pond_lock(&capture_lock);
  size_t *count = &returns[device->traits.platform];
  if (*count > 0) --*count; /* a visitor may have forked */
  pond_cond_wake(&return_ended);
  pond_unlock(&capture_lock);
}

/* ---- A graph's life ---- */

pond_status_t pond_graph_create(pond_device_t *device, pond_graph_t **out_graph) {
  POND_REQUIRE_OUT(out_graph);
  POND_REQUIRE(device);
  POND_TRY(pond_device_check(device));
  pond_graph_t *graph = pond_heap_alloc(sizeof *graph);
  if (graph) graph->keeper = pond_timeline_create_for_graph(device, NULL);
  if (!graph || !graph->keeper) {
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

pond_timeline_t *pond_graph_held_timeline(const pond_graph_t *graph) { return graph->keeper; }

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

/* Takes the stream's lane of an earlier capture out of the graph, or makes one. */
static lane_t *take_lane(pond_graph_t *graph, const pond_stream_t *stream) {
  pond_lock(&capture_lock);
  lane_t **link = &graph->lanes;
  while (*link && ((*link)->stream || !is_lane_of(*link, stream) ||
                   (*link)->timeline->home != stream->timeline)) {
    link = &(*link)->next_of_graph;
  }
  lane_t *lane = *link;
  if (lane) *link = lane->next_of_graph;
  pond_unlock(&capture_lock);
  if (lane) return lane;

  lane = pond_heap_alloc(sizeof *lane);
  if (!lane) return NULL;
  *lane = (lane_t){.graph = graph, .native = stream->native, .thread = thread_of(stream)};
  lane->timeline = pond_timeline_create_for_graph(graph->device, stream->timeline);
  if (!lane->timeline) {
    pond_heap_free(lane);
    return NULL;
  }
  lane->timeline->returns_home =
      graph->is_found && stream->timeline && pond_timeline_is_fenced(stream->timeline);
  return lane;
}

/* The default stream is muted too: naming it ruins the capture of any blocking stream. */
static void mute(pond_stream_t *stream, pond_timeline_t *timeline) {
  pond_stream_retain(stream);
  if (timeline) pond_timeline_suspend_recording(pond_timeline_retain(timeline), stream->native);
  pond_timeline_suspend_recording(stream->device->default_stream.timeline, NULL);
}

static void unmute(pond_stream_t *stream, pond_timeline_t *timeline) {
  pond_timeline_resume_recording(stream->device->default_stream.timeline);
  if (timeline) {
    pond_timeline_resume_recording(timeline);
    pond_timeline_release(timeline);
  }
  pond_stream_release(stream);
}

pond_status_t pond_capture_begin(pond_graph_t *graph, pond_stream_t *stream,
                                 pond_timeline_t *timeline) {
  if (pond_stream_graph(stream) == graph) return POND_OK;
  lane_t *lane = take_lane(graph, stream);
  if (!lane) return POND_OUT_OF_MEMORY;
  mute(stream, timeline);

  pond_lock(&capture_lock);
  lane->next_of_graph = graph->lanes;
  graph->lanes = lane;
  const lane_t *rival = find_open(stream);
  bool ours = !rival || rival->graph == graph;
  if (!rival) {
    lane->stream = stream;
    lane->muted = timeline;
    lane->next_open = open_lanes;
    open_lanes = lane;
    atomic_store(&lane->timeline->capturing, true);
    atomic_fetch_or(&graph->device->state, POND_DEVICE_CAPTURING);
  }
  while (returns[graph->device->traits.platform]) pond_cond_wait(&return_ended, &capture_lock);
  pond_unlock(&capture_lock);
  if (rival) unmute(stream, timeline);
  return ours ? POND_OK : refuse_second_graph(stream);
}

/* Returns false if none of the graph's lanes is open. */
static bool close_a_lane(pond_graph_t *graph) {
  pond_lock(&capture_lock);
  lane_t **link = &open_lanes;
  while (*link && (*link)->graph != graph) link = &(*link)->next_open;
  lane_t *lane = *link, was = lane ? *lane : (lane_t){0};
  if (lane) {
    *link = lane->next_open;
    lane->stream = NULL;
    atomic_store(&lane->timeline->capturing, false);
    if (!is_capturing(graph->device, false)) {
      atomic_fetch_and(&graph->device->state, ~(unsigned)POND_DEVICE_CAPTURING);
    }
  }
  pond_unlock(&capture_lock);
  if (lane) unmute(was.stream, was.muted);
  return lane != NULL;
}

pond_status_t pond_graph_end_capture(pond_graph_t *graph) {
  POND_REQUIRE(graph);
  while (close_a_lane(graph)) continue;
  pond_device_clean_up(graph->device);
  return POND_OK;
}

/* Each timeline gets its event ready before any is let go, so that a failure changes nothing. */
static pond_status_t end_timelines(pond_graph_t *graph, pond_stream_t *stream) {
  pond_timeline_t *after;
  POND_TRY(pond_stream_enter(stream, &after));
  pond_status_t status = pond_timeline_prepare_end(graph->keeper, stream->native);
  for (lane_t *lane = graph->lanes; lane && status == POND_OK; lane = lane->next_of_graph) {
    status = pond_timeline_prepare_end(lane->timeline, stream->native);
  }
  bool gated = atomic_load(&after->gated_from) != UINT64_MAX;
  pond_stream_leave(stream, after);
  POND_TRY(status);

  pond_timeline_end(graph->keeper, gated);
  for (lane_t *lane = graph->lanes; lane; lane = lane->next_of_graph) {
    pond_timeline_end(lane->timeline, gated);
  }
  return POND_OK;
}

static pond_status_t check_ended(const pond_graph_t *graph) {
  for (const lane_t *lane = graph->lanes; lane; lane = lane->next_of_graph) {
    if (atomic_load(&lane->timeline->capturing)) {
      return POND_FAIL(POND_FAILED_PRECONDITION, "The graph's capture has not been ended.");
    }
  }
  return POND_OK;
}

static void destroy(pond_graph_t *graph) {
  pond_device_t *device = graph->device;
  for (lane_t *lane = graph->lanes, *next; lane; lane = next) {
    next = lane->next_of_graph;
    pond_timeline_release(lane->timeline);
    pond_heap_free(lane);
  }
  pond_timeline_release(graph->keeper);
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
  end(graph->keeper);
  for (lane_t *lane = graph->lanes; lane; lane = lane->next_of_graph) end(lane->timeline);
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
