#include "vendor.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct vendor_t vendor;
static void *library;

static void bind_to(void *out_function, const char *cuda_name, const char *hip_name) {
  void *symbol = dlsym(library, vendor.is_cuda ? cuda_name : hip_name);
  if (!symbol) {
    fprintf(stderr, "%s\n", dlerror());
    abort();
  }
  memcpy(out_function, &symbol, sizeof symbol);
}

bool vendor_load(const char *platform) {
  vendor.is_cuda = strcmp(platform, "cuda") == 0;
  if (!vendor.is_cuda && strcmp(platform, "hip") != 0) return false;
  library = dlopen(vendor.is_cuda ? "libcuda.so.1" : "libamdhip64.so.7", RTLD_NOW);
  if (!library && !vendor.is_cuda) library = dlopen("libamdhip64.so.6", RTLD_NOW);
  if (!library) return false;
  bind_to(&vendor.stream_create, "cuStreamCreate", "hipStreamCreateWithFlags");
  bind_to(&vendor.stream_destroy, "cuStreamDestroy_v2", "hipStreamDestroy");
  bind_to(&vendor.stream_query, "cuStreamQuery", "hipStreamQuery");
  bind_to(&vendor.stream_synchronize, "cuStreamSynchronize", "hipStreamSynchronize");
  bind_to(&vendor.stream_wait, "cuStreamWaitEvent", "hipStreamWaitEvent");
  bind_to(&vendor.event_create, "cuEventCreate", "hipEventCreateWithFlags");
  bind_to(&vendor.event_record, "cuEventRecord", "hipEventRecord");
  bind_to(&vendor.event_query, "cuEventQuery", "hipEventQuery");
  bind_to(&vendor.event_destroy, "cuEventDestroy_v2", "hipEventDestroy");
  bind_to(&vendor.alloc, "cuMemAlloc_v2", "hipMalloc");
  bind_to(&vendor.free, "cuMemFree_v2", "hipFree");
  bind_to(&vendor.fill, "cuMemsetD8Async", "hipMemsetD8Async");
  bind_to(&vendor.begin_capture, "cuStreamBeginCapture_v2", "hipStreamBeginCapture");
  bind_to(&vendor.end_capture, "cuStreamEndCapture", "hipStreamEndCapture");
  bind_to(&vendor.instantiate, "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags");
  bind_to(&vendor.graph_launch, "cuGraphLaunch", "hipGraphLaunch");
  bind_to(&vendor.graph_destroy, "cuGraphDestroy", "hipGraphDestroy");
  bind_to(&vendor.executable_destroy, "cuGraphExecDestroy", "hipGraphExecDestroy");
  return true;
}

static void *context_of(int ordinal) {
  int (*retain)(void **, int), (*release)(int);
  bind_to(&retain, "cuDevicePrimaryCtxRetain", "");
  bind_to(&release, "cuDevicePrimaryCtxRelease_v2", "");
  void *context = NULL;
  if (ordinal >= 0 && retain(&context, ordinal) == 0) release(ordinal);
  return context;
}

void vendor_select(int ordinal) {
  if (vendor.is_cuda) {
    int (*set)(void *);
    bind_to(&set, "cuCtxSetCurrent", "");
    if (set(context_of(ordinal))) abort();
  } else {
    int (*set)(int);
    bind_to(&set, "", "hipSetDevice");
    if (set(ordinal < 0 ? 0 : ordinal)) abort();
  }
}

int vendor_selected(void) {
  int (*get)(void *), ordinal = 0;
  bind_to(&get, "cuCtxGetCurrent", "hipGetDevice");
  void *context = NULL;
  if (get(vendor.is_cuda ? (void *)&context : &ordinal)) abort();
  if (!vendor.is_cuda) return ordinal;
  while (context && context != context_of(ordinal)) ordinal++;
  return context ? ordinal : -1;
}
