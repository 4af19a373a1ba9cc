#include "device/watch.h"

#include "device/device.h"

static _Thread_local unsigned running_here;

/* Caller holds the timeline's lock. */
static pond_watch_t *take_due(pond_timeline_t *timeline) {
  pond_watch_t *watch = timeline->first_watch;
  if (!watch) return NULL;
  if (watch->position > pond_timeline_reached(timeline) &&
      !pond_poll_shows_failure(pond_timeline_poll_locked(timeline, watch->position)) &&
      watch->position > pond_timeline_reached(timeline)) {
    return NULL;
  }
  timeline->first_watch = watch->next;
  return watch;
}

/* The runner polls once more after each watch, in the same hold of the lock in which it gives up.
 * So a thread that finds it at work can leave, knowing that its news will not be missed. */
void pond_watches_run(pond_timeline_t *timeline) {
  pond_lock(&timeline->lock);
  for (pond_watch_t *watch; !timeline->running_watch && (watch = take_due(timeline));) {
    timeline->running_watch = watch->position;
    pond_unlock(&timeline->lock);
    running_here++;
    watch->run(watch);
    running_here--;
    atomic_fetch_sub(&timeline->device->watch_count, 1);
    pond_lock(&timeline->lock);
    timeline->running_watch = 0;
    pond_cond_wake(&timeline->watch_ended);
  }
  pond_unlock(&timeline->lock);
}

void pond_watches_settle(pond_timeline_t *timeline) {
  if (atomic_load(&timeline->device->watch_count) == 0) return;
  uint64_t reached = pond_timeline_reached(timeline);
  pond_watches_run(timeline);
  if (running_here) return; /* it might be waiting for itself */
  pond_lock(&timeline->lock);
  while (timeline->running_watch && timeline->running_watch <= reached) {
    pond_cond_wait(&timeline->watch_ended, &timeline->lock);
  }
  pond_unlock(&timeline->lock);
}

static bool keep_monitoring(pond_device_t *device) {
  pond_lock(&device->lock);
  bool needed = device->monitored = atomic_load(&device->watch_count) > 0;
  pond_unlock(&device->lock);
  return needed;
}

static void *monitor(void *arg) {
  pond_device_t *device = arg;
  for (uint64_t pause = POND_SHORTEST_PAUSE; keep_monitoring(device);) {
    pond_sleep(pause);
    size_t before = atomic_load(&device->watch_count);
    for (pond_timeline_t *timeline = NULL; (timeline = pond_timeline_next(device, timeline));) {
      pond_watches_run(timeline);
    }
    bool quiet = atomic_load(&device->watch_count) == before;
    pause = quiet ? pond_longer_pause(pause) : POND_SHORTEST_PAUSE;
  }
  pond_device_unref(device);
  return NULL;
}

/* If no thread can be started, watches wait for the next one added, or for a synchronize. */
static void start_monitor(pond_device_t *device) {
  pond_lock(&device->lock);
  bool failed = false;
  if (!device->monitored && atomic_load(&device->watch_count)) {
    failed = pond_thread_start(monitor, pond_device_ref(device)) != POND_OK;
    device->monitored = !failed;
  }
  pond_unlock(&device->lock);
  if (failed) pond_device_unref(device);
}

void pond_watch_add(pond_watch_t *watch, pond_point_t point) {
  /* Once the watch is listed, another thread may run it and let go of these. */
  pond_timeline_t *timeline = pond_timeline_hold(point.timeline);
  pond_device_t *device = timeline->device;
  atomic_fetch_add(&device->watch_count, 1);
  watch->position = point.position;

  pond_lock(&timeline->lock);
  pond_watch_t **link = &timeline->first_watch;
  if (*link && timeline->last_watch->position <= watch->position)
    link = &timeline->last_watch->next;
  while (*link && (*link)->position <= watch->position) link = &(*link)->next;
  watch->next = *link;
  *link = watch;
  if (!watch->next) timeline->last_watch = watch;
  pond_unlock(&timeline->lock);

  pond_watches_run(timeline);
  if (!device->traits.reports_progress) start_monitor(device);
  pond_timeline_let_go(timeline);
}
