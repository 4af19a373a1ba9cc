// A stand-in for libcudart.so.13: the calls that the peers make, over the stand-in driver. The
// error codes in use have the same values in both.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <dlfcn.h>

#include <utility>

namespace {

thread_local cudaError_t last_error;

cudaError_t done(CUresult result) {
  auto error = static_cast<cudaError_t>(result);
  if (error != cudaSuccess) last_error = error;
  return error;
}

template <class T, class Value>
cudaError_t put(T *out, Value value) {
  if (out) *out = value;
  return cudaSuccess;
}

}  // namespace

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
const char *cudaGetErrorName(cudaError_t error) { return cudaGetErrorString(error); }

const char *cudaGetErrorString(cudaError_t error) {
  const char *text;
  cuGetErrorString(static_cast<CUresult>(error), &text);
  return text;
}

cudaError_t cudaDriverGetVersion(int *out_version) { return put(out_version, CUDA_VERSION); }

cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **out_function, unsigned,
                                             unsigned long long,
                                             cudaDriverEntryPointQueryResult *out_status) {
  *out_function = dlsym(RTLD_DEFAULT, name);
  return put(out_status,
             *out_function ? cudaDriverEntryPointSuccess : cudaDriverEntryPointSymbolNotFound);
}

cudaError_t cudaGetDeviceCount(int *out_count) { return put(out_count, 1); }
cudaError_t cudaGetDevice(int *out_ordinal) { return put(out_ordinal, 0); }
cudaError_t cudaSetDevice(int) { return cudaSuccess; }
cudaError_t cudaDeviceSynchronize() { return cudaSuccess; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp *out, int ordinal) {
  *out = {};
  return done(cuDeviceTotalMem(&out->totalGlobalMem, ordinal));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int *out_least, int *out_greatest) {
  put(out_least, 0);
  return put(out_greatest, -5);
}

cudaError_t cudaMemGetInfo(size_t *out_free, size_t *out_total) {
  return done(cuMemGetInfo(out_free, out_total));
}

cudaError_t cudaMalloc(void **out_ptr, size_t bytes) {
  CUdeviceptr address = 0;
  CUresult result = cuMemAlloc(&address, bytes);
  *out_ptr = reinterpret_cast<void *>(address);
  return done(result);
}

cudaError_t cudaFree(void *ptr) { return done(cuMemFree(reinterpret_cast<CUdeviceptr>(ptr))); }

cudaError_t cudaStreamCreateWithPriority(cudaStream_t *out_stream, unsigned flags, int) {
  return done(cuStreamCreate(out_stream, flags));
}

cudaError_t cudaStreamQuery(cudaStream_t stream) { return done(cuStreamQuery(stream)); }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return done(cuStreamSynchronize(stream)); }

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  return done(cuStreamWaitEvent(stream, event, flags));
}

cudaError_t cudaStreamIsCapturing(cudaStream_t, cudaStreamCaptureStatus *out_status) {
  return put(out_status, cudaStreamCaptureStatusNone);
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus *out_status,
                                     unsigned long long *, cudaGraph_t *, const cudaGraphNode_t **,
                                     const cudaGraphEdgeData **, size_t *) {
  return cudaStreamIsCapturing(stream, out_status);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
  thread_local cudaStreamCaptureMode held = cudaStreamCaptureModeGlobal;
  std::swap(*mode, held);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *out_event, unsigned flags) {
  return done(cuEventCreate(out_event, flags));
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return done(cuEventRecord(event, stream));
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return done(cuEventDestroy(event)); }
cudaError_t cudaEventQuery(cudaEvent_t event) { return done(cuEventQuery(event)); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return done(cuEventSynchronize(event)); }
