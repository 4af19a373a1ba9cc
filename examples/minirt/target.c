#include "target.h"

#include <dlfcn.h>
#include <string.h>

#include "must.h"

const target_t *target_of(pond_device_t *device) {
  pond_device_info_t info = {.struct_size = sizeof info};
  must(pond_device_get_info(device, &info));
  if (strcmp(info.platform, "host") == 0) return &host_target;
  if (strcmp(info.platform, "opencl") == 0) return &opencl_target;
  if (strcmp(info.platform, "cuda") == 0) return &cuda_target;
  return strcmp(info.platform, "hip") == 0 ? &hip_target : NULL;
}

void target_bind(void *library, const char *name, void *out_function) {
  void *symbol = library ? dlsym(library, name) : NULL;
  if (!symbol) die(dlerror());
  memcpy(out_function, &symbol, sizeof symbol); /* ISO C has no cast to a function pointer */
}
