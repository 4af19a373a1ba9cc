// Pinned tensors, from the pinned pool of the current GPU, where this PyTorch has a hook for them.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include "gpu.h"

namespace millpond {
namespace {

class PinnedAllocator final : public at::HostAllocator {
 public:
  static PinnedAllocator &get() {
    static auto *allocator = new PinnedAllocator;
    return *allocator;
  }

  at::DataPtr allocate(size_t size) override {
    void *ptr = nullptr;
    if (size) {
      // A GPU that has a context already, since making one for nothing takes much of its memory.
      auto in_use = c10::cuda::getDeviceIndexWithPrimaryContext();
      Gpu &gpu = Gpu::at(in_use ? *in_use : c10::cuda::current_device());
      pond_pool_t *pool = pool_of(gpu);
      check(pond_pool_alloc_with(pool, size, nullptr, &options_, &ptr));
      std::lock_guard lock(mutex_);
      blocks_[ptr] = {&gpu, pool, size};
      stats_.active_requests.increase(1);
      stats_.active_bytes.increase(size);
      note_pools();
    }
    return {ptr, ptr, free_block, at::DeviceType::CPU};
  }

  // It protects a copy that has just been queued, so the stream's later work does not matter.
  bool record_event(void *ptr, void *context, c10::Stream stream) override {
    std::unique_lock lock(mutex_);
    auto found = blocks_.find(context);
    if (found == blocks_.end()) found = blocks_.find(ptr);
    if (found == blocks_.end()) return false;
    auto [start, block] = *found;
    lock.unlock();
    TorchStream user{c10::cuda::CUDAStream(stream)};
    user.external = true;
    block.gpu->protect(block.pool, start, user);
    return true;
  }

  void empty_cache() override {
    for (Gpu *gpu : Gpu::opened()) check(pond_pool_trim(pool_of(*gpu), 0));
  }

  at::HostStats get_stats() override {
    std::lock_guard lock(mutex_);
    note_pools();
    return stats_;
  }

  void reset_accumulated_stats() override {
    on_stats(&c10::CachingAllocator::Stat::reset_accumulated);
  }
  void reset_peak_stats() override { on_stats(&c10::CachingAllocator::Stat::reset_peak); }

  // A graph keeps the pinned blocks that it copies from by their recorded uses, not by these.
  // They are virtual only in newer versions of PyTorch.
  void begin_allocate_to_pool(c10::MempoolId_t /*id*/,
                              std::function<bool(c10::Stream)> /*filter*/) {}
  void end_allocate_to_pool(c10::MempoolId_t /*id*/) {}
  void release_pool(c10::MempoolId_t /*id*/) {}

  c10::DeleterFnPtr raw_deleter() const override { return free_block; }
  void copy_data(void *to, const void *from, size_t size) const override {
    default_copy_data(to, from, size);
  }

 private:
  struct Block {
    Gpu *gpu;
    pond_pool_t *pool;
    size_t size;
  };

  static pond_pool_t *pool_of(const Gpu &gpu) {
    pond_pool_t *pool;
    check(pond_default_pinned_pool(gpu.device, &pool));
    return pool;
  }

  static void free_block(void *ptr) {
    PinnedAllocator &self = get();
    std::unique_lock lock(self.mutex_);
    auto node = self.blocks_.extract(ptr);
    if (!node) return;
    self.stats_.active_requests.decrease(1);
    self.stats_.active_bytes.decrease(node.mapped().size);
    lock.unlock();
    // In a forked child it fails, and there is nothing to give back.
    pond_pool_free(node.mapped().pool, ptr, nullptr);
  }

  void note_pools() {
    int64_t held = 0;
    for (Gpu *gpu : Gpu::opened()) held += int64_t(stats_of(pool_of(*gpu)).committed_bytes);
    follow(stats_.allocated_bytes, held, stats_.num_host_alloc, stats_.num_host_free);
  }

  void on_stats(void (c10::CachingAllocator::Stat::*reset)()) {
    std::lock_guard lock(mutex_);
    for (auto *stat : {&stats_.active_requests, &stats_.active_bytes, &stats_.allocated_bytes})
      (stat->*reset)();
  }

  pond_alloc_options_t options_ = torch_options();
  std::mutex mutex_;
  std::unordered_map<void *, Block> blocks_;
  at::HostStats stats_;
};

}  // namespace

void install_pinned_allocator() { at::setHostAllocator(at::kCUDA, &PinnedAllocator::get(), 1); }

}  // namespace millpond
