/* What the two files of the `hip` back end share. */
#ifndef POND_DEVICE_BACKENDS_HIP_HIP_H
#define POND_DEVICE_BACKENDS_HIP_HIP_H

#include "device/backends/gpu/gpu.h"

typedef struct {
  pond_gpu_t gpu;
  struct pond_hip_stream_t *streams; /* under the lock, as is the next */
  uint64_t last_id;
} pond_hip_t;

pond_status_t pond_hip_stream_create(pond_device_t *device, void **out_stream);
void pond_hip_stream_destroy(pond_device_t *device, void *stream);
pond_status_t pond_hip_stream_identify(pond_device_t *device, void *stream, uint64_t *out_id);
void pond_hip_stream_forget(pond_device_t *device, uint64_t id);
pond_status_t pond_hip_event_record(pond_device_t *device, void *event, void *stream);
void pond_hip_streams_deinit(pond_hip_t *hip);

#endif
