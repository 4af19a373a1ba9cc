#include "device/stream/order.h"

#include "base/interrupt.h"
#include "base/status.h"
#include "device/core/device.h"
#include "device/stream/gate.h"

static pond_status_t order_after_leaf(pond_stream_t *stream, pond_timeline_t *timeline,
                                      pond_event_t *leaf) {
  pond_device_t *device = stream->device;
  if (pond_stream_is_caller(stream)) return pond_event_await(leaf, POND_NEVER);
  if (leaf->kind != POND_EVENT_POINT) return pond_gate_add(timeline, stream->native, leaf);

  pond_point_t point = leaf->point;
  if (point.timeline == timeline) return POND_OK;
  const pond_device_t *its = point.timeline->device;
  if (its != device && !(device->traits.shares_events && pond_device_same_platform(its, device))) {
    if (pond_leaf_poll(leaf) != POND_PENDING) return POND_OK;
    return pond_gate_add(timeline, stream->native, leaf);
  }
  pond_timeline_flush(timeline);
  POND_TRY(pond_gates_inherit(timeline, stream->native, point));
  return pond_point_order_before(point, device, stream->native);
}

pond_status_t pond_order_after(pond_stream_t *stream, pond_timeline_t *timeline,
                               pond_event_t *const *leaves, size_t count) {
  for (size_t i = 0; i < count; i++) {
    if (pond_leaf_peek(leaves[i]) != POND_PENDING) continue;
    POND_TRY(order_after_leaf(stream, timeline, leaves[i]));
  }
  return POND_OK;
}

pond_status_t pond_stream_follow(pond_stream_t *stream, pond_event_t *event) {
  pond_timeline_t *timeline;
  POND_TRY(pond_stream_enter(stream, &timeline));
  size_t count;
  pond_event_t *const *leaves = pond_event_leaves(&event, &count);
  pond_status_t status = pond_order_after(stream, timeline, leaves, count);
  pond_stream_leave(stream, timeline);
  return status;
}

/* ---- Poison. It has only manual leaves, so it never keeps a device open, and working on it under
 * the timeline's lock takes no other. ---- */

pond_event_t *pond_pending_error_get(pond_timeline_t *timeline) {
  if (!atomic_load(&timeline->poison)) return NULL;
  pond_lock(&timeline->lock);
  pond_event_t *poison = atomic_load(&timeline->poison);
  if (poison) pond_event_ref(poison);
  pond_unlock(&timeline->lock);
  return poison;
}

/* Adds to `set` the manual leaves of an event, or only those that are pending. */
static bool add_manual(pond_event_set_t *set, pond_event_t *event, bool only_pending) {
  size_t count = 0;
  pond_event_t *const *leaves = event ? pond_event_leaves(&event, &count) : NULL;
  for (size_t i = 0; i < count; i++) {
    if (leaves[i]->kind != POND_EVENT_MANUAL) continue;
    if (only_pending && pond_leaf_peek(leaves[i]) != POND_PENDING) continue;
    if (!pond_event_set_add(set, leaves[i])) return false;
  }
  return true;
}

/* Replaces the poison with the join of `set`, and clears that. Caller holds the timeline's lock. */
static bool set_poison(pond_timeline_t *timeline, pond_event_set_t *set, bool complete) {
  pond_event_t *poison = complete ? pond_event_set_join(set, NULL) : NULL;
  pond_event_set_clear(set);
  if (!poison) return false;
  pond_event_unref(atomic_exchange(&timeline->poison, poison->join.count ? poison : NULL));
  return true;
}

static void complete_proxy(pond_status_t status, void *proxy) {
  pond_event_complete(proxy, status, pond_last_error());
  pond_event_release(proxy);
}

/* For each point that may fail, adds a manual event that ends as it does. */
static bool add_proxies(pond_event_set_t *set, pond_event_t *event, const pond_device_t *device) {
  size_t count;
  pond_event_t *const *leaves = pond_event_leaves(&event, &count);
  for (size_t i = 0; i < count; i++) {
    if (leaves[i]->kind != POND_EVENT_POINT || !pond_leaf_is_fallible(leaves[i], device)) continue;
    pond_event_t *proxy;
    if (pond_event_create(&proxy) != POND_OK) return false;
    if (!pond_event_set_add(set, proxy) ||
        pond_event_on_done(leaves[i], complete_proxy, proxy) != POND_OK) {
      pond_event_release(proxy);
      return false;
    }
  }
  return true;
}

static pond_status_t add_poison(pond_stream_t *stream, pond_timeline_t *timeline,
                                pond_event_t *event) {
  pond_event_set_t set = {0};
  bool complete = add_manual(&set, event, false) && add_proxies(&set, event, stream->device);
  if (complete && set.count == 0) return POND_OK;
  pond_lock(&timeline->lock);
  complete = complete && add_manual(&set, atomic_load(&timeline->poison), false);
  complete = set_poison(timeline, &set, complete);
  pond_unlock(&timeline->lock);
  if (!stream->timeline) {
    pond_timeline_t *previous = atomic_exchange(&stream->poisoned, pond_timeline_retain(timeline));
    if (previous) pond_timeline_release(previous);
  }
  return complete ? POND_OK : POND_OUT_OF_MEMORY;
}

/* Returns the failure that the stream has met, and forgets it. */
static pond_status_t take_poison(pond_timeline_t *timeline) {
  if (!atomic_load(&timeline->poison)) return POND_OK;
  pond_event_set_t pending = {0};
  pond_lock(&timeline->lock);
  pond_event_t *poison = atomic_load(&timeline->poison);
  bool complete = add_manual(&pending, poison, true);
  pond_status_t status = poison ? pond_event_outcome(poison) : POND_OK;
  set_poison(timeline, &pending, complete);
  pond_unlock(&timeline->lock);
  return status;
}

/* ---- Recording ---- */

static pond_status_t record_point(pond_stream_t *stream, pond_timeline_t *timeline,
                                  pond_event_t **out_point) {
  pond_point_t point;
  POND_TRY(pond_timeline_mark(timeline, stream->native, &point));
  *out_point = pond_event_at(point);
  return *out_point ? POND_OK : POND_OUT_OF_MEMORY;
}

pond_event_t *pond_stream_end_of_work(pond_stream_t *stream, pond_timeline_t *timeline) {
  static pond_event_t lost = {
      .references = 1,
      .kind = POND_EVENT_MANUAL,
      .outcome = POND_DEVICE_ERROR,
      .message = "A stream failed, so it is not known whether its work has run.",
      .manual.handles = 1,
  };
  if (pond_stream_is_caller(stream)) return &pond_event_succeeded;
  pond_event_t *point = NULL;
  if (record_point(stream, timeline, &point) == POND_OK) return point;
  if (stream->timeline)
    point = pond_event_at((pond_point_t){timeline, pond_timeline_note(timeline), NULL});
  if (point) return point;
  bool finished = pond_timeline_synchronize(timeline, stream->native) == POND_OK;
  return pond_event_ref(finished ? &pond_event_succeeded : &lost);
}

pond_status_t pond_event_record(pond_stream_t *stream, pond_event_t **out_event) {
  POND_REQUIRE_OUT(out_event);
  POND_REQUIRE(stream);
  pond_timeline_t *timeline;
  POND_TRY(pond_stream_enter(stream, &timeline));
  pond_event_set_t set = {0};
  pond_event_t *point = NULL, *poison = pond_pending_error_get(timeline);
  pond_status_t status = record_point(stream, timeline, &point);
  if (status == POND_OK && (!poison || pond_event_set_add(&set, poison))) {
    *out_event = pond_event_set_join(&set, point);
  }
  pond_event_set_clear(&set);
  pond_event_unref(point);
  pond_event_unref(poison);
  pond_stream_leave(stream, timeline);
  return status == POND_OK && !*out_event ? POND_OUT_OF_MEMORY : status;
}

/* A stream of our own waits for the native event, so that we need not rely on that any longer. */
pond_status_t pond_event_import(pond_device_t *device, void *native, pond_event_t **out_event) {
  POND_REQUIRE_OUT(out_event);
  POND_REQUIRE(device);
  POND_REQUIRE(native);
  pond_stream_t *stream;
  POND_TRY(pond_stream_create(device, &stream));
  const pond_device_ops_t *ops = device->ops;
  pond_status_t status = ops->stream_wait_native
                             ? ops->stream_wait_native(device, stream->native, native)
                             : ops->stream_wait(device, stream->native, native);
  if (status == POND_OK) status = pond_event_record(stream, out_event);
  pond_stream_release(stream);
  return status;
}

/* ---- Waiting ---- */

pond_status_t pond_stream_wait_event(pond_stream_t *stream, pond_event_t *event) {
  POND_REQUIRE(stream);
  POND_REQUIRE(event);
  if (pond_stream_is_caller(stream)) return pond_event_wait(event, POND_NO_TIMEOUT);
  pond_timeline_t *timeline;
  POND_TRY(pond_stream_enter(stream, &timeline));
  size_t count;
  pond_event_t *const *leaves = pond_event_leaves(&event, &count);
  /* The poison first, so that its proxies have ended by the time that the stream goes on. */
  pond_status_t status = add_poison(stream, timeline, event);
  if (status == POND_OK) status = pond_order_after(stream, timeline, leaves, count);
  pond_stream_leave(stream, timeline);
  return status;
}

pond_status_t pond_stream_wait_stream(pond_stream_t *stream, pond_stream_t *other) {
  POND_REQUIRE(stream);
  POND_REQUIRE(other);
  if (stream->device != other->device) {
    return POND_FAIL(POND_INVALID_ARGUMENT,
                     "%s: the streams are of two devices, %s and %s; wait for an event instead.",
                     __func__, stream->device->traits.name, other->device->traits.name);
  }
  pond_event_t *event;
  POND_TRY(pond_event_record(other, &event));
  pond_status_t status = pond_stream_wait_event(stream, event);
  pond_event_unref(event);
  return status;
}

/* A back end's own synchronize cannot be interrupted, but a wait for an event can. */
static pond_status_t await_work(pond_stream_t *stream, pond_timeline_t *timeline) {
  if (!pond_is_interruptible() || pond_stream_is_caller(stream))
    return pond_timeline_synchronize(timeline, stream->native);
  pond_point_t point;
  POND_TRY(pond_timeline_mark(timeline, stream->native, &point));
  pond_status_t status = pond_point_wait(point, POND_NEVER);
  pond_point_unkeep(point);
  return status;
}

pond_status_t pond_stream_synchronize(pond_stream_t *stream) {
  POND_REQUIRE(stream);
  pond_timeline_t *timeline;
  POND_TRY(pond_stream_enter(stream, &timeline));
  pond_status_t status = await_work(stream, timeline);
  if (status == POND_OK) status = pond_watches_settle(timeline);
  if (status == POND_OK) {
    pond_device_clean_up(stream->device);
    status = take_poison(timeline);
  }
  pond_stream_leave(stream, timeline);
  return status;
}
