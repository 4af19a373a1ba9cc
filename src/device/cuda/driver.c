#include "device/cuda/driver.h"

#include <dlfcn.h>
#include <string.h>

#include "base/status.h"

static const struct {
  const char *symbol;
  size_t offset;
} functions[] = {
#define ENTRY(name, suffix, parameters) {#name suffix, offsetof(pond_cu_driver_t, name)},
    POND_CU_FUNCTIONS(ENTRY) POND_CU_OPTIONAL_FUNCTIONS(ENTRY)
#undef ENTRY
};

static const size_t FIRST_OPTIONAL = offsetof(pond_cu_driver_t, cuMemHostAlloc);

pond_status_t pond_cu_load(pond_cu_driver_t *out_driver) {
  /* Never closed: the driver starts threads, and cannot be unloaded safely. */
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) {
    return POND_FAIL(POND_UNAVAILABLE, "CUDA needs NVIDIA's driver, which did not load: %s.",
                     dlerror());
  }
  for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
    void *function = dlsym(library, functions[i].symbol);
    if (!function && functions[i].offset < FIRST_OPTIONAL) {
      return POND_FAIL(POND_UNAVAILABLE,
                       "The CUDA driver has no %s; millpond needs one for CUDA 12.0 or later.",
                       functions[i].symbol);
    }
    memcpy((char *)out_driver + functions[i].offset, &function, sizeof function);
  }
  int result = out_driver->cuInit(0);
  if (result == POND_CU_SUCCESS) return POND_OK;
  return POND_FAIL(POND_UNAVAILABLE, "The CUDA driver did not start: %s (error %d).",
                   pond_cu_describe(out_driver, result), result);
}

bool pond_cu_is_fatal(int result) {
  /* Shutting down; ECC, NVLink and contained errors; a bad address, a timeout, a destroyed context
   * or an assertion; the faults of a kernel, from a stack error to a failed launch. */
  static const int fatal[] = {4, 214, 220, 226, 700, 702, 709, 710, 714, 715, 716, 717, 718, 719};
  for (size_t i = 0; i < sizeof fatal / sizeof *fatal; i++) {
    if (result == fatal[i]) return true;
  }
  return false;
}

const char *pond_cu_describe(const pond_cu_driver_t *driver, int result) {
  const char *text = NULL;
  driver->cuGetErrorString(result, &text);
  return text ? text : "no description";
}
