/* The platforms, each of which has a back end and any number of devices. */
#ifndef POND_DEVICE_CORE_PLATFORM_H
#define POND_DEVICE_CORE_PLATFORM_H

#include <millpond/device.h>
#include <stdbool.h>

typedef enum {
  POND_PLATFORM_HOST,
  POND_PLATFORM_SIM,
  POND_PLATFORM_CUDA,
  POND_PLATFORM_HIP,
  POND_PLATFORM_OPENCL,
  POND_PLATFORM_COUNT,
} pond_platform_t;

const char *pond_platform_name(pond_platform_t platform);

/* The platform whose name is the first `length` bytes of `name`, or POND_PLATFORM_COUNT. */
pond_platform_t pond_platform_find(const char *name, size_t length);

/* Has the back end make a device, which has yet to be started. */
pond_status_t pond_platform_open(pond_platform_t platform, unsigned ordinal,
                                 pond_device_t **out_device);

/* A vendor's driver may be called neither in a child that was forked after it started, nor once the
 * process has begun to exit. So its back end brackets all its calls with these. */
pond_status_t pond_driver_enter(pond_device_t *device);
void pond_driver_leave(void);

/* Whether the device's driver is out of bounds because the process is exiting. */
bool pond_driver_has_exited(const pond_device_t *device);

#endif
