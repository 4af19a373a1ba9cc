#include "device/stream/stream.h"

#include "base/heap.h"
#include "base/status.h"
#include "device/core/device.h"
#include "device/stream/capture.h"

pond_status_t pond_stream_init_default(pond_stream_t *stream, pond_device_t *device) {
  stream->device = device;
  POND_TRY(pond_timeline_acquire(device, NULL, &stream->timeline));
  pond_timeline_bind_stream(stream->timeline, NULL, false);
  return POND_OK;
}

typedef enum { TRANSIENT, LONG_LIVED, OWNED } tenure_t;

static pond_status_t wrap(pond_device_t *device, void *native, tenure_t tenure,
                          pond_stream_t **out_stream) {
  pond_timeline_t *timeline = NULL; /* even if it is not kept, asking for it checks the handle */
  pond_status_t status = pond_timeline_acquire(device, native, &timeline);
  bool capturing = status == POND_FAILED_PRECONDITION && pond_device_is_alive(device) &&
                   device->traits.platform != POND_PLATFORM_HOST;
  if (status != POND_OK && !(capturing && tenure == TRANSIENT)) return status;
  pond_stream_t *stream = pond_heap_alloc(sizeof *stream);
  if (timeline && (!stream || tenure == TRANSIENT)) {
    pond_timeline_release(timeline);
    timeline = NULL;
  }
  if (!stream) return POND_OUT_OF_MEMORY;
  if (timeline) pond_timeline_bind_stream(timeline, native, tenure == OWNED);
  *stream = (pond_stream_t){pond_device_retain(device), native, timeline, NULL, 1};
  *out_stream = stream;
  return POND_OK;
}

pond_status_t pond_stream_create(pond_device_t *device, pond_stream_t **out_stream) {
  POND_REQUIRE_OUT(out_stream);
  POND_REQUIRE(device);
  void *native;
  POND_TRY(device->ops->stream_create(device, &native));
  pond_status_t status = wrap(device, native, OWNED, out_stream);
  if (status != POND_OK) device->ops->stream_destroy(device, native);
  return status;
}

pond_status_t pond_stream_import(pond_device_t *device, void *native, uint32_t flags,
                                 pond_stream_t **out_stream) {
  POND_REQUIRE_OUT(out_stream);
  POND_REQUIRE(device);
  if (flags & ~POND_STREAM_LONG_LIVED) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "%s: unknown flags in %#x.", __func__, flags);
  }
  if (pond_device_is(device, POND_DEVICE_INHERITED)) return pond_device_check(device);
  if (!native || native == device->traits.default_alias) {
    return wrap(device, NULL, LONG_LIVED, out_stream);
  }
  bool long_lived = flags && native != device->traits.per_thread;
  return wrap(device, native, long_lived ? LONG_LIVED : TRANSIENT, out_stream);
}

pond_stream_t *pond_stream_retain(pond_stream_t *stream) {
  if (stream == &stream->device->default_stream) {
    pond_device_ref(stream->device);
  } else {
    pond_count_up(&stream->references);
  }
  return stream;
}

void pond_stream_release(pond_stream_t *stream) {
  if (stream && stream == &stream->device->default_stream) {
    pond_device_unref(stream->device);
    return;
  }
  if (!stream || !pond_count_down(&stream->references)) return;
  pond_timeline_t *poisoned = atomic_load(&stream->poisoned);
  if (poisoned) pond_timeline_release(poisoned);
  if (stream->timeline) {
    pond_timeline_unbind_stream(stream->timeline);
    pond_timeline_release(stream->timeline);
  }
  pond_device_release(stream->device);
  pond_heap_free(stream);
}

void *pond_stream_native(pond_stream_t *stream) { return stream ? stream->native : NULL; }

pond_status_t pond_stream_check(pond_device_t *device, pond_stream_t **stream) {
  if (!*stream) *stream = &device->default_stream;
  if ((*stream)->device == device) return POND_OK;
  const pond_device_t *its = (*stream)->device;
  return POND_FAIL(POND_INVALID_ARGUMENT,
                   "The stream is of %s (ordinal %u), another device than %s (ordinal %u).",
                   its->traits.name, its->ordinal, device->traits.name, device->ordinal);
}

pond_status_t pond_stream_enter(pond_stream_t *stream, pond_timeline_t **out_timeline) {
  if (pond_stream_graph(stream)) {
    return POND_FAIL(POND_FAILED_PRECONDITION, "Stream %p is capturing a graph.", stream->native);
  }
  *out_timeline = stream->timeline;
  if (stream->timeline) return pond_timeline_check(stream->timeline);
  return pond_timeline_acquire(stream->device, stream->native, out_timeline);
}

/* Memory that was freed before new work should not have to wait for that work. */
static const pond_device_ops_t *before_work(pond_stream_t *stream) {
  if (stream->timeline) pond_timeline_flush(stream->timeline);
  return stream->device->ops;
}

pond_status_t pond_stream_launch(pond_stream_t *stream, void (*function)(void *), void *arg) {
  POND_REQUIRE(stream);
  POND_REQUIRE(function);
  return before_work(stream)->launch(stream->device, stream->native, function, arg);
}

static pond_status_t check_range(const char *caller, const void *start, size_t size) {
  if (start && size <= UINTPTR_MAX - (uintptr_t)start) return POND_OK;
  return POND_FAIL(POND_INVALID_ARGUMENT, "%s: %zu bytes at %p are not a range of memory.", caller,
                   size, start);
}

pond_status_t pond_stream_copy(pond_stream_t *stream, void *to, const void *from, size_t size) {
  POND_REQUIRE(stream);
  if (size == 0) return POND_OK;
  POND_TRY(check_range(__func__, to, size));
  POND_TRY(check_range(__func__, from, size));
  if ((uintptr_t)to < (uintptr_t)from + size && (uintptr_t)from < (uintptr_t)to + size) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "%s: the two ranges overlap.", __func__);
  }
  return before_work(stream)->copy(stream->device, stream->native, to, from, size);
}

pond_status_t pond_stream_fill(pond_stream_t *stream, void *to, uint8_t value, size_t size) {
  POND_REQUIRE(stream);
  if (size == 0) return POND_OK;
  POND_TRY(check_range(__func__, to, size));
  return before_work(stream)->fill(stream->device, stream->native, to, value, size);
}
