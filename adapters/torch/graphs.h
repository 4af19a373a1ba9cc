// PyTorch's graph pools. Each is a pond_graph_t, which all the graphs that share the pool use.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <atomic>
#include <functional>
#include <map>

#include "gpu.h"

namespace millpond {

// The allocator's lock guards it, but for capturing().
class GraphPools {
 public:
  using Key = std::pair<c10::DeviceIndex, c10::MempoolId_t>;

  // PyTorch calls this just before the current stream begins to capture.
  void begin(Gpu &gpu, c10::MempoolId_t id, std::function<bool(cudaStream_t)> filter) {
    Pool &pool = pools_[{gpu.index, id}];
    TORCH_CHECK(!pool.filter, "beginAllocateToPool: already recording to mempool_id");
    if (!pool.graph) check(pond_graph_create(gpu.device, &pool.graph));
    declare(pool, TorchStream(c10::cuda::getCurrentCUDAStream(gpu.index)));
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
    for (auto &[key, pool] : pools_) {
      if (key.first != stream.device || !pool.filter || !stream.native ||
          !pool.filter(stream.native))
        continue;
      declare(pool, stream);
      return key.second;
    }
    return {0, 0};
  }

  void release(const Key &key) {
    auto found = pools_.find(key);
    if (found == pools_.end() || --found->second.users > 0) return;
    if (found->second.filter) end(key);  // its capture failed
    check(pond_graph_release_after_all(found->second.graph));
    pools_.erase(found);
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

  static void declare(const Pool &pool, const TorchStream &stream) {
    check(pond_hook_begin_capture(Gpu::at(stream.device).hook, pool.graph, stream.native,
                                  stream.flags()));
  }

  std::map<Key, Pool> pools_;
  std::atomic<int> captures_ = 0;
};

}  // namespace millpond
