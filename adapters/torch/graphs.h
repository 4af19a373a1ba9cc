// PyTorch's graph pools. Each is a pond_graph_t, which all the graphs that share the pool use.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>
#include <c10/cuda/CUDAGuard.h>

#include <functional>
#include <map>

#include "gpu.h"

namespace millpond {

// The allocator's lock guards it.
class GraphPools {
 public:
  using Key = std::pair<c10::DeviceIndex, c10::MempoolId_t>;

  // PyTorch calls this just before the current stream begins to capture.
  void begin(Gpu &gpu, c10::MempoolId_t id, std::function<bool(cudaStream_t)> filter) {
    Pool &pool = pools_[{gpu.index, id}];
    TORCH_CHECK(!pool.filter, "beginAllocateToPool: already recording to mempool_id");
    if (!pool.graph) check(pond_graph_create(gpu.device, &pool.graph));
    check(pond_graph_begin_capture(
        pool.graph, gpu.import(TorchStream(c10::cuda::getCurrentCUDAStream(gpu.index))).get()));
    pool.filter = std::move(filter);
    pool.users++;
    captures_++;
  }

  void end(const Key &key) {
    auto found = pools_.find(key);
    TORCH_CHECK(found != pools_.end() && found->second.filter,
                "endAllocatePool: not currently recording to mempool_id");
    found->second.filter = nullptr;
    captures_--;
    check(pond_graph_end_capture(found->second.graph));
  }

  // Declares a stream that has joined a capture, and returns that capture's pool, or {0, 0}.
  c10::MempoolId_t notice(const TorchStream &stream) {
    if (captures_ == 0) return {0, 0};
    for (auto &[key, pool] : pools_) {
      if (key.first != stream.device || !pool.filter || !stream.native ||
          !pool.filter(stream.native))
        continue;
      check(pond_graph_begin_capture(pool.graph, Gpu::at(stream.device).import(stream).get()));
      return key.second;
    }
    return {0, 0};
  }

  void release(const Key &key) {
    auto found = pools_.find(key);
    if (found == pools_.end() || --found->second.users > 0) return;
    if (found->second.filter) end(key);  // its capture failed
    unused_.emplace_back(key.first, found->second.graph);
    pools_.erase(found);
  }

  // Nobody says on which streams a graph last ran, so only waiting for the whole device makes its
  // memory safe, as it does for PyTorch's own allocator. That is left until memory is wanted.
  bool reclaim() {
    if (captures_ > 0 || unused_.empty()) return false;
    for (; !unused_.empty(); unused_.pop_back()) {
      c10::cuda::CUDAGuard guard(unused_.back().first);
      C10_CUDA_CHECK(cudaDeviceSynchronize());
      check(pond_graph_release(unused_.back().second, nullptr));
    }
    return true;
  }

  bool capturing() const { return captures_ > 0; }

  int users(const Key &key) const {
    auto found = pools_.find(key);
    return found == pools_.end() ? 0 : found->second.users;
  }

 private:
  struct Pool {
    pond_graph_t *graph = nullptr;
    std::function<bool(cudaStream_t)> filter;  // while it captures
    int users = 0;
  };
  std::map<Key, Pool> pools_;
  std::vector<std::pair<c10::DeviceIndex, pond_graph_t *>> unused_;
  int captures_ = 0;
};

}  // namespace millpond
