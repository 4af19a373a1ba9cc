// Pinned tensors, from the pinned pool of the current GPU, where this PyTorch has a hook for them.
#include <ATen/core/CachingHostAllocator.h>
#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <optional>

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

  // The block then waits for all that stream's work up to its free, or for the stream's graph.
  bool record_event(void *ptr, void *context, c10::Stream stream) override {
    std::unique_lock lock(mutex_);
    auto found = blocks_.find(context);
    if (found == blocks_.end()) found = blocks_.find(ptr);
    if (found == blocks_.end()) return false;
    std::shared_ptr<Block> block = found->second;
    TorchStream user{c10::cuda::CUDAStream(stream)};
    cudaGraph_t graph = user.native ? capturing_graph(user.native) : nullptr;
    if (!graph && !std::count(block->users.begin(), block->users.end(), user))
      block->users.push_back(user);
    lock.unlock();
    Gpu::at(user.device);
    if (graph && user.device == block->gpu.index) {
      check(pond_hook_record_use(block->gpu.pinned_hook, block->ptr, user.native));
    } else if (graph) {
      hold_for_graph(std::move(block), graph);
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
    std::vector<TorchStream> users;

    Block(Gpu &its_gpu, void *address, size_t bytes) : gpu(its_gpu), ptr(address), size(bytes) {}
    ~Block() {
      std::vector<void *> streams;
      for (const auto &user : users) streams.push_back(user.native);
      warn_on_failure(
          [&] { check(pond_hook_free(gpu.pinned_hook, ptr, streams.size(), streams.data())); });
    }
  };

  // A pool cannot follow another GPU's work or a capturing stream's, so the adapter keeps a block
  // for it: until a graph is gone, or else until a stream has reached an event, which is recorded
  // as soon as it can be.
  struct Hold {
    std::shared_ptr<Block> block;
    std::optional<TorchStream> stream;
    Event end{nullptr, pond_event_release};
    std::atomic<bool> graph_is_gone = false;

    Hold(std::shared_ptr<Block> held, std::optional<TorchStream> user)
        : block(std::move(held)), stream(user) {}

    bool is_over() {
      if (stream && !end) end = end_of_work(*stream);
      bool done = graph_is_gone;
      if (end) pond_event_query(end.get(), &done);
      return done;
    }
  };

  static cudaGraph_t capturing_graph(cudaStream_t stream) {
    cudaStreamCaptureStatus status;
    cudaGraph_t graph = nullptr;
    C10_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &status, nullptr, &graph));
    return status == cudaStreamCaptureStatusActive ? graph : nullptr;
  }

  static bool is_capturing(const TorchStream &stream) {
    auto status = cudaStreamCaptureStatusNone;
    if (stream.native) C10_CUDA_CHECK_WARN(cudaStreamIsCapturing(stream.native, &status));
    return status != cudaStreamCaptureStatusNone;
  }

  void hold_for_graph(std::shared_ptr<Block> block, cudaGraph_t graph) {
    std::lock_guard lock(mutex_);
    Hold &hold = holds_.emplace_back(std::move(block), std::nullopt);
    cudaUserObject_t object;
    auto end = [](void *its) { static_cast<Hold *>(its)->graph_is_gone = true; };
    C10_CUDA_CHECK(cudaUserObjectCreate(&object, &hold, end, 1, cudaUserObjectNoDestructorSync));
    C10_CUDA_CHECK(cudaGraphRetainUserObject(graph, object, 1, cudaGraphUserObjectMove));
  }

  void drop_holds() {
    std::lock_guard lock(mutex_);
    holds_.remove_if([](Hold &hold) { return hold.is_over(); });
  }

  static void free_block(void *ptr) {
    PinnedAllocator &self = get();
    std::unique_lock lock(self.mutex_);
    auto node = self.blocks_.extract(ptr);
    if (!node) return;
    self.stats_.active_requests.decrease(1);
    const std::shared_ptr<Block> &block = node.mapped();
    self.stats_.active_bytes.decrease(block->size);
    std::erase_if(block->users, [&](const TorchStream &user) {
      if (user.device == block->gpu.index && !is_capturing(user)) return false;
      self.holds_.emplace_back(block, user).end = end_of_work(user);
      return true;
    });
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
