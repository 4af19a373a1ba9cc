/* Learning of the graph captures that others make, and of the end of their graphs. */
#include "base/heap.h"
#include "device/backends/gpu/gpu.h"

typedef struct {
  int status;
  uint64_t id;
  void *graph;
} capture_t;

static int ask(pond_gpu_t *gpu, void *stream, capture_t *out) {
  *out = (capture_t){0};
  if (!stream || stream == POND_GPU_STREAM_LEGACY) return POND_GPU_SUCCESS; /* it never captures */
  return gpu->api.capture_info(stream, &out->status, &out->id, &out->graph, NULL, NULL);
}

static pond_status_t ask_in_visit(pond_gpu_t *gpu, void *stream, capture_t *out) {
  return pond_gpu_check(gpu, offsetof(pond_gpu_api_t, capture_info), ask(gpu, stream, out));
}

/* A created stream knows its device, and no capture bans the question, so it is first put without
 * a visit. */
pond_status_t pond_gpu_capture_of(pond_device_t *device, void *stream, uint64_t *out_id) {
  pond_gpu_t *gpu = pond_gpu_of(device);
  capture_t capture = {0};
  *out_id = 0;
  POND_TRY(pond_driver_enter(device));
  bool answered = stream != POND_GPU_STREAM_PER_THREAD && !ask(gpu, stream, &capture);
  pond_driver_leave();
  if (!answered) POND_TRY(POND_GPU_VISIT(gpu, ask_in_visit(gpu, stream, &capture)));
  if (capture.status == POND_GPU_CAPTURE_ACTIVE) *out_id = capture.id;
  return POND_OK;
}

typedef struct {
  void (*destroyed)(void *); /* NULL if no graph took the object */
  void *arg;
} notice_t;

static void deliver(void *arg) {
  notice_t notice = *(notice_t *)arg;
  pond_heap_free(arg);
  if (notice.destroyed) notice.destroyed(notice.arg);
}

static pond_status_t attach(pond_gpu_t *gpu, void *stream, notice_t wanted) {
  capture_t capture;
  POND_TRY(ask_in_visit(gpu, stream, &capture));
  if (capture.status != POND_GPU_CAPTURE_ACTIVE) {
    return POND_FAIL(POND_FAILED_PRECONDITION, "Stream %p is not capturing a graph.", stream);
  }
  notice_t *notice = pond_heap_alloc(sizeof *notice);
  if (!notice) return POND_OUT_OF_MEMORY;
  *notice = wanted;
  void *object;
  pond_status_t status = POND_GPU_CALL(gpu, object_create, &object, notice, deliver, 1,
                                       POND_GPU_OBJECT_NO_DESTRUCTOR_SYNC);
  if (status != POND_OK) {
    pond_heap_free(notice);
    return status;
  }
  status = POND_GPU_CALL(gpu, graph_retain, capture.graph, object, 1, POND_GPU_OBJECT_MOVE);
  if (status != POND_OK) {
    notice->destroyed = NULL;
    gpu->api.object_release(object, 1);
  }
  return status;
}

pond_status_t pond_gpu_capture_attach(pond_device_t *device, void *stream,
                                      void (*destroyed)(void *), void *arg) {
  pond_gpu_t *gpu = pond_gpu_of(device);
  if (!gpu->api.object_create || !gpu->api.object_release || !gpu->api.graph_retain) {
    return POND_FAIL(POND_UNAVAILABLE, "%s cannot tell when a graph is destroyed.",
                     gpu->vendor->library.title);
  }
  return POND_GPU_VISIT(gpu, attach(gpu, stream, (notice_t){destroyed, arg}));
}
