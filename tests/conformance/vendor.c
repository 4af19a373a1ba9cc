#include "vendor.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct vendor_t vendor;
static void *library;

void vendor_bind(void *out_function, const char *cuda_name, const char *hip_name) {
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
  vendor_bind(&vendor.stream_create, "cuStreamCreate", "hipStreamCreateWithFlags");
  vendor_bind(&vendor.stream_destroy, "cuStreamDestroy_v2", "hipStreamDestroy");
  vendor_bind(&vendor.stream_query, "cuStreamQuery", "hipStreamQuery");
  vendor_bind(&vendor.stream_synchronize, "cuStreamSynchronize", "hipStreamSynchronize");
  vendor_bind(&vendor.stream_wait, "cuStreamWaitEvent", "hipStreamWaitEvent");
  vendor_bind(&vendor.event_create, "cuEventCreate", "hipEventCreateWithFlags");
  vendor_bind(&vendor.event_record, "cuEventRecord", "hipEventRecord");
  vendor_bind(&vendor.event_query, "cuEventQuery", "hipEventQuery");
  vendor_bind(&vendor.event_destroy, "cuEventDestroy_v2", "hipEventDestroy");
  vendor_bind(&vendor.alloc, "cuMemAlloc_v2", "hipMalloc");
  vendor_bind(&vendor.free, "cuMemFree_v2", "hipFree");
  vendor_bind(&vendor.fill, "cuMemsetD8Async", "hipMemsetD8Async");
  vendor_bind(&vendor.begin_capture, "cuStreamBeginCapture_v2", "hipStreamBeginCapture");
  vendor_bind(&vendor.end_capture, "cuStreamEndCapture", "hipStreamEndCapture");
  vendor_bind(&vendor.instantiate, "cuGraphInstantiateWithFlags", "hipGraphInstantiateWithFlags");
  vendor_bind(&vendor.graph_launch, "cuGraphLaunch", "hipGraphLaunch");
  vendor_bind(&vendor.graph_destroy, "cuGraphDestroy", "hipGraphDestroy");
  vendor_bind(&vendor.executable_destroy, "cuGraphExecDestroy", "hipGraphExecDestroy");
  vendor_bind(&vendor.module_load, "cuModuleLoadData", "hipModuleLoadData");
  return true;
}

static void *context_of(int ordinal) {
  int (*retain)(void **, int), (*release)(int);
  vendor_bind(&retain, "cuDevicePrimaryCtxRetain", "");
  vendor_bind(&release, "cuDevicePrimaryCtxRelease_v2", "");
  void *context = NULL;
  if (ordinal >= 0 && retain(&context, ordinal) == 0) release(ordinal);
  return context;
}

void vendor_select(int ordinal) {
  if (vendor.is_cuda) {
    int (*set)(void *);
    vendor_bind(&set, "cuCtxSetCurrent", "");
    if (set(context_of(ordinal))) abort();
  } else {
    int (*set)(int);
    vendor_bind(&set, "", "hipSetDevice");
    if (set(ordinal < 0 ? 0 : ordinal)) abort();
  }
}

int vendor_selected(void) {
  int (*get)(void *), ordinal = 0;
  vendor_bind(&get, "cuCtxGetCurrent", "hipGetDevice");
  void *context = NULL;
  if (get(vendor.is_cuda ? (void *)&context : &ordinal)) abort();
  if (!vendor.is_cuda) return ordinal;
  while (context && context != context_of(ordinal)) ordinal++;
  return context ? ordinal : -1;
}
