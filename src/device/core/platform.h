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

#endif
