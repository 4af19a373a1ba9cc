#include "device/core/platform.h"

#include <string.h>

static const char *const names[POND_PLATFORM_COUNT] = {
    [POND_PLATFORM_HOST] = "host", [POND_PLATFORM_SIM] = "sim",       [POND_PLATFORM_CUDA] = "cuda",
    [POND_PLATFORM_HIP] = "hip",   [POND_PLATFORM_OPENCL] = "opencl",
};

const char *pond_platform_name(pond_platform_t platform) { return names[platform]; }

pond_platform_t pond_platform_find(const char *name, size_t length) {
  pond_platform_t platform = 0;
  while (platform < POND_PLATFORM_COUNT &&
         (strlen(names[platform]) != length || memcmp(names[platform], name, length) != 0)) {
    platform++;
  }
  return platform;
}
