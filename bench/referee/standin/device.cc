// The rest of the stand-in driver: one device, one context, and streams on which all work finishes
// at once.
#include <cuda.h>

#include <atomic>
#include <cstdio>
#include <utility>

namespace {

template <class T, class Value>
CUresult put(T *out, Value value) {
  if (out) *out = value;
  return CUDA_SUCCESS;
}

// Handles are serial numbers, so that runs repeat exactly.
template <class Handle>
CUresult new_handle(Handle *out) {
  static std::atomic<uint64_t> serial{16};
  return put(out, reinterpret_cast<Handle>(serial++ * 16));
}

CUcontext primary_context() { return reinterpret_cast<CUcontext>(0xc0de0); }
thread_local unsigned context_depth;

}  // namespace

CUresult cuInit(unsigned) { return CUDA_SUCCESS; }

CUresult cuGetErrorString(CUresult error, const char **out_text) {
  return put(out_text, error == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory" : "refused");
}

CUresult cuDeviceGetCount(int *out_count) { return put(out_count, 1); }

CUresult cuDeviceGet(CUdevice *out_device, int ordinal) {
  return ordinal == 0 ? put(out_device, 0) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char *name, int length, CUdevice) {
  snprintf(name, static_cast<size_t>(length), "Stand-in");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out_value, CUdevice_attribute attribute, CUdevice) {
  return put(out_value, attribute == CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *out, CUdevice) { return put(out, primary_context()); }
CUresult cuDevicePrimaryCtxRelease(CUdevice) { return CUDA_SUCCESS; }

CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned *out_flags, int *out_active) {
  put(out_flags, 0U);
  return put(out_active, 1);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  if (context != primary_context()) return CUDA_ERROR_INVALID_CONTEXT;
  context_depth++;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *out) {
  if (context_depth == 0) return CUDA_ERROR_INVALID_CONTEXT;
  context_depth--;
  return put(out, primary_context());
}

CUresult cuCtxGetCurrent(CUcontext *out) {
  return put(out, context_depth ? primary_context() : nullptr);
}

CUresult cuCtxGetDevice(CUdevice *out_device) { return put(out_device, 0); }
CUresult cuCtxSynchronize() { return CUDA_SUCCESS; }

CUresult cuStreamCreate(CUstream *out_stream, unsigned) { return new_handle(out_stream); }
CUresult cuStreamDestroy(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamGetCtx(CUstream, CUcontext *out) { return put(out, primary_context()); }
CUresult cuStreamQuery(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamSynchronize(CUstream) { return CUDA_SUCCESS; }
CUresult cuStreamWaitEvent(CUstream, CUevent, unsigned) { return CUDA_SUCCESS; }

CUresult cuStreamGetId(CUstream stream, unsigned long long *out_id) {
  return put(out_id, reinterpret_cast<uint64_t>(stream ? stream : CU_STREAM_LEGACY));
}

CUresult cuLaunchHostFunc(CUstream, CUhostFn function, void *argument) {
  function(argument);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream, CUstreamCaptureStatus *out_status) {
  return put(out_status, CU_STREAM_CAPTURE_STATUS_NONE);
}

// CUDA 13's driver still has this form. Its header does not.
extern "C" CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus *out_status,
                                              cuuint64_t *, CUgraph *, const CUgraphNode **,
                                              size_t *) {
  return cuStreamIsCapturing(stream, out_status);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
  thread_local CUstreamCaptureMode held = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::swap(*mode, held);
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *out_event, unsigned) { return new_handle(out_event); }
CUresult cuEventDestroy(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventRecord(CUevent, CUstream) { return CUDA_SUCCESS; }
CUresult cuEventQuery(CUevent) { return CUDA_SUCCESS; }
CUresult cuEventSynchronize(CUevent) { return CUDA_SUCCESS; }
