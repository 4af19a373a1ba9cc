/* The back ends. */
#ifndef POND_DEVICE_BACKENDS_BACKENDS_H
#define POND_DEVICE_BACKENDS_BACKENDS_H

#include "device/core/device.h"

/* Each makes a device that has `ops`, `traits` and perhaps `backend_lock` set, and whose other
 * members are zero. */
pond_status_t pond_host_open(unsigned ordinal, pond_device_t **out_device);
pond_status_t pond_sim_open(unsigned ordinal, pond_device_t **out_device);
pond_status_t pond_cuda_open(unsigned ordinal, pond_device_t **out_device);
pond_status_t pond_hip_open(unsigned ordinal, pond_device_t **out_device);
pond_status_t pond_opencl_open(unsigned ordinal, pond_device_t **out_device);

#endif
