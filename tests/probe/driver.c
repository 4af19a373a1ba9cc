#include "driver.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

bool is_cuda;
pond_gpu_api_t api;
more_api_t more;

#define SHARED(name, cuda, hip, parameters) {&api.name, #cuda, #hip},
#define OWN(name, parameters) {&api.name, #name, #name},
#define MORE_SHARED(name, cuda, hip, parameters) {&more.name, #cuda, #hip},
#define MORE_OWN(name, parameters) {&more.name, #name, #name},
/* clang-format off */
static const struct {
  void *member;
  const char *cuda, *hip;
} symbols[] = {
    POND_GPU_FUNCTIONS(SHARED)
    POND_GPU_OLDER_FUNCTIONS(SHARED)
    POND_GPU_OPTIONAL_FUNCTIONS(SHARED)
    POND_CU_FUNCTIONS(OWN)
    POND_CU_OPTIONAL_FUNCTIONS(OWN)
    POND_HIP_FUNCTIONS(OWN)
    MORE_FUNCTIONS(MORE_SHARED)
    MORE_CU_FUNCTIONS(MORE_OWN)
};
/* clang-format on */

const char *driver_name(const void *member) {
  size_t i = 0;
  while (symbols[i].member != member) i++;
  return is_cuda ? symbols[i].cuda : symbols[i].hip;
}

void driver_start(void) {
  void *library = dlopen(is_cuda ? "libcuda.so.1" : "libamdhip64.so.7", RTLD_NOW);
  if (!library && !is_cuda) library = dlopen("libamdhip64.so.6", RTLD_NOW);
  if (!library) conclude("unavailable", "%s", dlerror());
  for (size_t i = 0; i < sizeof symbols / sizeof *symbols; i++) {
    void *function = dlsym(library, driver_name(symbols[i].member));
    memcpy(symbols[i].member, &function, sizeof function);
  }
  driver_check(&api.init, CALL(api.init, (0)), "unavailable");
}

void driver_need(const void *member) {
  void *function;
  memcpy(&function, member, sizeof function);
  if (!function) conclude("unavailable", "the driver has no %s", driver_name(member));
}

void driver_check(const void *member, int result, const char *outcome) {
  if (result == POND_GPU_SUCCESS) return;
  const char *text = NULL;
  if (api.describe) api.describe(result, &text);
  conclude(outcome, "%s gave error %d: %s", driver_name(member), result, text ? text : "unknown");
}

void driver_must(const void *member, int result) {
  driver_check(member, result, result == POND_GPU_NOT_SUPPORTED ? "unavailable" : "failed");
}

/* ---- Devices ---- */

int device_count(void) {
  int count;
  MUST(api.device_count, (&count));
  return count;
}

int device_handle(int ordinal) {
  int handle;
  MUST(api.device_get, (&handle, ordinal));
  return handle;
}

void device_select(int ordinal) {
  if (is_cuda) {
    void *context;
    MUST(api.cuDevicePrimaryCtxRetain, (&context, device_handle(ordinal)));
    MUST(more.cuCtxSetCurrent, (context));
  } else {
    MUST(api.hipSetDevice, (ordinal));
  }
}

void device_need(int attribute, const char *what) {
  int has = 0;
  MUST(api.cuDeviceGetAttribute, (&has, attribute, device_handle(0)));
  if (!has) conclude("unavailable", "the GPU has no %s", what);
}

void device_need_second(bool as_peer) {
  if (device_count() < 2) conclude("unavailable", "it needs two GPUs");
  int can = 0;
  MUST(api.can_access_peer, (&can, device_handle(1), device_handle(0)));
  if (as_peer && !can) conclude("unavailable", "the second GPU cannot reach the first");
}

/* ---- Streams and memory ---- */

void *new_stream(void) {
  void *stream;
  MUST(api.stream_create, (&stream, POND_GPU_STREAM_NON_BLOCKING));
  return stream;
}

void *new_event(void) {
  void *event;
  MUST(api.event_create, (&event, POND_GPU_EVENT_DISABLE_TIMING));
  return event;
}

bool finishes_soon(void *event) {
  for (int polls = 0; polls < 100; polls++, usleep(1000)) {
    int result = CALL(api.event_query, (event));
    if (result == POND_GPU_SUCCESS) return true;
    if (result != POND_GPU_NOT_READY) driver_check(&api.event_query, result, "refuted");
  }
  return false;
}

uint64_t new_memory(size_t size) {
  uint64_t address;
  MUST(api.alloc, (&address, size));
  return address;
}

uint64_t new_pinned(size_t size) {
  uint64_t address;
  MUST(api.alloc_pinned, (&address, size, POND_GPU_HOST_PORTABLE | POND_GPU_HOST_MAPPED));
  return address;
}

void fill(void *stream, uint64_t address, uint8_t value, size_t size) {
  MUST(api.fill, ((void *)address, value, size, stream));
}

void copy(void *stream, uint64_t to, uint64_t from, size_t size) {
  if (is_cuda) {
    MUST(api.cuMemcpyAsync, ((void *)to, (void *)from, size, stream));
  } else {
    MUST(api.hipMemcpyAsync, ((void *)to, (void *)from, size, POND_HIP_COPY_DEFAULT, stream));
  }
}

bool holds(void *stream, uint64_t address, uint8_t value, size_t size) {
  uint8_t *bytes = malloc(size);
  if (!bytes) conclude("failed", "the host is out of memory");
  memset(bytes, ~value, size);
  copy(stream, (uintptr_t)bytes, address, size);
  MUST(api.stream_synchronize, (stream));
  bool all = bytes[0] == value && memcmp(bytes, bytes + 1, size - 1) == 0;
  free(bytes);
  return all;
}

/* ---- Pages ---- */

pond_cu_allocation_t page_properties(int ordinal) {
  return (pond_cu_allocation_t){.type = POND_CU_ALLOCATION_PINNED,
                                .location = {POND_CU_LOCATION_DEVICE, ordinal}};
}

pond_cu_access_t page_access(int ordinal) {
  return (pond_cu_access_t){{POND_CU_LOCATION_DEVICE, ordinal}, POND_CU_ACCESS_READ_WRITE};
}

size_t page_size(void) {
  static size_t size;
  if (size) return size;
  device_need(POND_CU_ATTRIBUTE_VIRTUAL_MEMORY, "virtual memory management");
  const pond_cu_allocation_t properties = page_properties(0);
  MUST(api.cuMemGetAllocationGranularity, (&size, &properties, POND_CU_GRANULARITY_MINIMUM));
  if (size < 2 * MIB) size = 2 * MIB;
  return size;
}

uint64_t new_addresses(size_t size) {
  uint64_t address;
  MUST(api.cuMemAddressReserve, (&address, size, 0, 0, 0));
  return address;
}

void map_page(int ordinal, uint64_t address, uint64_t page) {
  const pond_cu_access_t access = page_access(ordinal);
  MUST(api.cuMemMap, (address, page_size(), 0, page, 0));
  MUST(api.cuMemSetAccess, (address, page_size(), &access, 1));
}

uint64_t new_mapped_pages(int ordinal, size_t count) {
  const pond_cu_allocation_t properties = page_properties(ordinal);
  uint64_t address = new_addresses(count * page_size());
  for (size_t i = 0; i < count; i++) {
    uint64_t page;
    MUST(api.cuMemCreate, (&page, page_size(), &properties, 0));
    map_page(ordinal, address + i * page_size(), page);
  }
  return address;
}

double now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}
