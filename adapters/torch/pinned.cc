// Pinned tensors, from the pinned pool of the current GPU, where this PyTorch has a hook for them.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <atomic>
#include <list>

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
    if (size == 0) return {nullptr, nullptr, free_block, at::DeviceType::CPU};
    drop_holds();
    // A GPU that has a context already, since making one for nothing takes much of its memory.
    auto in_use = c10::cuda::getDeviceIndexWithPrimaryContext();
    Gpu &gpu = Gpu::at(in_use ? *in_use : c10::cuda::current_device());
    void *ptr;
    check(pond_hook_alloc(gpu.pinned_hook, size, nullptr, 0, &ptr));
    {
      std::lock_guard lock(mutex_);
      blocks_[ptr] = std::make_shared<Block>(gpu, ptr, size);
      stats_.active_requests.increase(1);
      stats_.active_bytes.increase(size);
      note_pools();
    }
    at::DataPtr data(ptr, ptr, free_block, at::DeviceType::CPU);
    // A kernel of the capture may read it, and that is recorded nowhere.
    cudaStream_t current = c10::cuda::getCurrentCUDAStream(gpu.index);
    if (current && capturing_graph(current))
      check(pond_hook_record_use(gpu.pinned_hook, ptr, current));
    return data;
  }

  // It protects a copy that has just been queued, so the stream's later work does not matter.
  bool record_event(void *ptr, void *context, c10::Stream stream) override {
    std::unique_lock lock(mutex_);
    auto found = blocks_.find(context);
    if (found == blocks_.end()) found = blocks_.find(ptr);
    if (found == blocks_.end()) return false;
    std::shared_ptr<Block> block = found->second;
    lock.unlock();
    TorchStream user{c10::cuda::CUDAStream(stream)};
    Gpu &gpu = block->gpu;
    if (user.device == gpu.index) {
      check(pond_hook_record_use(gpu.pinned_hook, block->ptr, user.native));
    } else if (cudaGraph_t graph = user.native ? capturing_graph(user.native) : nullptr) {
      hold(std::move(block), graph);
    } else if (!gpu.follow_other_gpu(gpu.pinned_hook, block->ptr, user)) {
      check(POND_DEVICE_ERROR);
    }
    return true;
  }

  void empty_cache() override {
    drop_holds();
    for (Gpu *gpu : Gpu::opened()) check(pond_hook_trim(gpu->pinned_hook));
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
    Gpu &gpu;
    void *ptr;
    size_t size;

    Block(Gpu &its_gpu, void *address, size_t bytes) : gpu(its_gpu), ptr(address), size(bytes) {}
    ~Block() {
      warn_on_failure([this] { check(pond_hook_free(gpu.pinned_hook, ptr, 0, nullptr)); });
    }
  };

  // A pool cannot follow the graphs of another GPU, so the adapter keeps the blocks that they use.
  struct Hold {
    std::shared_ptr<Block> block;
    std::atomic<bool> is_over = false;

    explicit Hold(std::shared_ptr<Block> held) : block(std::move(held)) {}
  };

  static cudaGraph_t capturing_graph(cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    cudaGraph_t graph = nullptr;
    C10_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
    return status == cudaStreamCaptureStatusActive ? graph : nullptr;
  }

  void hold(std::shared_ptr<Block> block, cudaGraph_t graph) {
    std::lock_guard lock(mutex_);
    Hold &hold = holds_.emplace_back(std::move(block));
    cudaUserObject_t object;
    auto end = [](void *its) { static_cast<Hold *>(its)->is_over = true; };
    C10_CUDA_CHECK(cudaUserObjectCreate(&object, &hold, end, 1, cudaUserObjectNoDestructorSync));
    C10_CUDA_CHECK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  }

  void drop_holds() {
    std::lock_guard lock(mutex_);
    holds_.remove_if([](const Hold &hold) { return hold.is_over.load(); });
  }

  static void free_block(void *ptr) {
    PinnedAllocator &self = get();
    std::unique_lock lock(self.mutex_);
    auto node = self.blocks_.extract(ptr);
    if (!node) return;
    self.stats_.active_requests.decrease(1);
    self.stats_.active_bytes.decrease(node.mapped()->size);
    lock.unlock();
  }

  void note_pools() {
    int64_t held = 0;
    for (Gpu *gpu : Gpu::opened()) held += int64_t(stats_of(gpu->pinned_pool).committed_bytes);
    follow(stats_.allocated_bytes, held, stats_.num_host_alloc, stats_.num_host_free);
  }

  void on_stats(void (c10::CachingAllocator::Stat::*reset)()) {
    std::lock_guard lock(mutex_);
    for (auto *stat : {&stats_.active_requests, &stats_.active_bytes, &stats_.allocated_bytes})
      (stat->*reset)();
  }

  std::mutex mutex_;
  std::unordered_map<void *, std::shared_ptr<Block>> blocks_;
  std::list<Hold> holds_;
  at::HostStats stats_;
};

}  // namespace

void install_pinned_allocator() { at::setHostAllocator(at::kCUDA, &PinnedAllocator::get(), 1); }

}  // namespace millpond
