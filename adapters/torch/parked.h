// Freed blocks of external streams. Such a stream may be gone by then, so it cannot be named.
#pragma once

#include <c10/cuda/CUDAGuard.h>

#include <map>

#include "gpu.h"

namespace millpond {

// The allocator's lock guards it. Free none during a capture.
class ParkedBlocks {
 public:
  // What tells a stream from a later one with its handle.
  static unsigned long long id_of(const TorchStream &stream) {
    unsigned long long id = 0;
    C10_CUDA_CHECK(cudaStreamGetId(stream.native, &id));
    return id;
  }

  void add(void *ptr, c10::DeviceIndex device, unsigned long long stream_id) {
    blocks_[{device, stream_id}].push_back(ptr);
  }

  // The program has just used this stream, so it is alive.
  void free_behind(const TorchStream &stream, unsigned long long id) {
    auto node = blocks_.extract({stream.device, id});
    if (!node) return;
    Gpu &gpu = Gpu::at(stream.device);
    Stream alive = gpu.import(stream);
    for (void *ptr : node.mapped()) check(pond_pool_free(gpu.pool, ptr, alive.get()));
  }

  // Waits for their devices. Returns whether there were any.
  bool free_all() {
    bool any = !blocks_.empty();
    while (!blocks_.empty()) {
      c10::DeviceIndex device = blocks_.begin()->first.first;
      c10::cuda::CUDAGuard guard(device);
      C10_CUDA_CHECK(cudaDeviceSynchronize());
      auto node = blocks_.extract(blocks_.begin());
      for (void *ptr : node.mapped()) check(pond_pool_free(Gpu::at(device).pool, ptr, nullptr));
    }
    return any;
  }

 private:
  std::map<std::pair<c10::DeviceIndex, unsigned long long>, std::vector<void *>> blocks_;
};

}  // namespace millpond
