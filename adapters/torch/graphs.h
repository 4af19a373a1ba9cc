// PyTorch's graph pools. Each is a pond_graph_t, which all the graphs that share the pool use.
#pragma once

#include <c10/core/CachingDeviceAllocator.h>

#include <atomic>
#include <functional>
#include <map>
#include <mutex>

#include "gpu.h"

namespace millpond {

// The library's calls on a graph can wait, so they are made outside the lock. PyTorch does not
// release a pool while it begins or ends one of its captures, or allocates in one.
class GraphPools {
 public:
  using Key = std::pair<c10::DeviceIndex, c10::MempoolId_t>;
  using Filter = std::function<bool(cudaStream_t)>;

  // PyTorch calls this just before the current stream begins to capture.
  void begin(const Key &key, Filter filter) {
    const Gpu &gpu = Gpu::at(key.first);
    std::unique_lock lock(mutex_);
    Pool &pool = pools_[key];
    TORCH_CHECK(!pool.filter, "beginAllocateToPool: already recording to mempool_id");
    if (!pool.graph) check(pond_graph_create(gpu.device, &pool.graph));
    lock.unlock();
    declare(pool.graph, TorchStream::of(c10::cuda::getCurrentCUDAStream(gpu.index)));
    lock.lock();
    pool.filter = std::move(filter);
    pool.users++;
    captures_++;
  }

  void end(const Key &key) {
    std::unique_lock lock(mutex_);
    auto found = pools_.find(key);
    TORCH_CHECK(found != pools_.end() && found->second.filter,
                "endAllocatePool: not currently recording to mempool_id");
    found->second.filter = nullptr;
    captures_--;
    pond_graph_t *graph = found->second.graph;
    lock.unlock();
    check(pond_graph_end_capture(graph));
  }

  // Declares a stream that has joined a capture, and returns that capture's pool, or {0, 0}.
  c10::MempoolId_t notice(const TorchStream &stream) {
    if (captures_ == 0 || !stream.native) return {0, 0};
    std::unique_lock lock(mutex_);
    for (const auto &[key, pool] : pools_) {
      if (key.first != stream.device || !pool.filter || !pool.filter(stream.native)) continue;
      auto [id, graph] = std::pair(key.second, pool.graph);
      lock.unlock();
      declare(graph, stream);
      return id;
    }
    return {0, 0};
  }

  void release(const Key &key) {
    std::unique_lock lock(mutex_);
    auto found = pools_.find(key);
    if (found == pools_.end() || --found->second.users > 0) return;
    const Pool pool = std::move(pools_.extract(found).mapped());
    lock.unlock();
    if (pool.filter) {  // its capture failed
      captures_--;
      check(pond_graph_end_capture(pool.graph));
    }
    check(pond_graph_release_after_all(pool.graph));
  }

  int users(const Key &key) {
    const std::lock_guard lock(mutex_);
    auto found = pools_.find(key);
    return found == pools_.end() ? 0 : found->second.users;
  }

 private:
  struct Pool {
    pond_graph_t *graph = nullptr;
    Filter filter;  // while it captures
    int users = 0;
  };

  static void declare(pond_graph_t *graph, const TorchStream &stream) {
    check(pond_hook_begin_capture(Gpu::at(stream.device).hook, graph, stream.native,
                                  stream.hook_flags));
  }

  std::mutex mutex_;
  std::map<Key, Pool> pools_;
  std::atomic<int> captures_ = 0;
};

}  // namespace millpond
