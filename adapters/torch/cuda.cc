// Each GPU's default pool as PyTorch's whole CUDA allocator.
//
// Functions that only some versions of PyTorch declare are not marked `override`.
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDAFunctions.h>
#include <c10/util/env.h>
#include <dlfcn.h>
#include <torch/headeronly/version.h>

#include <array>
#include <utility>

#include "graphs.h"
#include "history.h"

namespace millpond {
namespace {

using c10::DeviceIndex;
using c10::MempoolId_t;
using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatType;
using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;
using Action = cca::TraceEntry::Action;

constexpr size_t kRounding = 512, kLargestSmall = 1 << 20;  // as PyTorch's own counts

[[noreturn]] void refuse(const char *feature, const char *way_round) {
  TORCH_CHECK_NOT_IMPLEMENTED(
      false, "millpond's CUDA allocator does not support ", feature, ". ", way_round,
      ", or keep PyTorch's own allocator with millpond.install(\"torch.cpu\").");
}

[[noreturn]] void refuse_mem_pool() {
  refuse("torch.cuda.MemPool", "Share memory among graphs with torch.cuda.graph_pool_handle()");
}

[[noreturn]] void refuse_checkpoints() {
  refuse("pool checkpoints, which torch.compile's \"reduce-overhead\" mode needs",
         "Use the default mode or \"max-autotune-no-cudagraphs\", with torch.cuda.graph if you "
         "want a graph");
}

[[noreturn]] void refuse_ipc() {
  refuse("CUDA IPC", "Pass tensors between processes on the CPU, or by torch.distributed");
}

// NCCL's hook registers every segment for good, unless PyTorch's settings say that pages may move.
void declare_expandable() {
  if (Config::use_expandable_segments()) return;
  std::string settings = Config::last_allocator_settings();
  Config::instance().parseArgs(settings + (settings.empty() ? "" : ",") +
                               "expandable_segments:True");
}

// Setting the device would replace a context that the program has made current, such as a green
// one.
void ensure_context(DeviceIndex device) {
  static auto *get_context = reinterpret_cast<int (*)(void **)>(
      dlsym(dlopen("libcuda.so.1", RTLD_LAZY), "cuCtxGetCurrent"));
  void *context = nullptr;
  int current = -1;
  if (get_context(&context) == 0 && context) C10_CUDA_CHECK(cudaGetDevice(&current));
  if (current != device) C10_CUDA_CHECK(cudaSetDevice(device));
}

class CudaAllocator final : public cca::CUDAAllocator {
 public:
  static CudaAllocator &get() {
    static auto *allocator = new CudaAllocator;
    return *allocator;
  }

  // ---- Allocating and freeing ----

  c10::DataPtr allocate(size_t size) override {
    DeviceIndex device = c10::cuda::current_device();
    void *ptr = raw_alloc(size);
    return {ptr, ptr, free_block, c10::Device(c10::kCUDA, device)};
  }

  void *raw_alloc(size_t size) override {
    return size ? take(size, TorchStream(c10::cuda::getCurrentCUDAStream())) : nullptr;
  }

  void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override {
    return size ? take(size, TorchStream(c10::cuda::current_device(), stream)) : nullptr;
  }

  void raw_delete(void *ptr) override {
    if (!ptr) return;
    Context context = history_.gather(cca::RecordContext::ALL);
    std::unique_lock lock(mutex_);
    auto node = blocks_.extract(ptr);
    TORCH_CHECK(node, "invalid device pointer: ", ptr);
    const Block &block = node.mapped();
    count(block, &Stat::decrease);
    history_.add(Action::FREE_REQUESTED, ptr, block, context ? context : block.context);
    history_.add(Action::FREE_COMPLETED, ptr, block, context ? context : block.context);
    report(ptr, -int64_t(block.size), block.stream.device);
    // No event can be recorded on a stream that has joined a capture.
    if (graphs_.capturing() && !block.users.empty()) {
      after_capture_.insert(std::move(node));
      return;
    }
    lock.unlock();
    give_back(ptr, block);
  }

  c10::DeleterFnPtr raw_deleter() const override { return free_block; }

  void recordStream(const c10::DataPtr &data, c10::cuda::CUDAStream stream) override {
    if (!data.get() || data.get_deleter() != free_block) return;  // not ours to protect
    TorchStream user(stream);
    Gpu::at(user.device);
    std::lock_guard lock(mutex_);
    Block &block = blocks_.at(data.get_context());
    if (user == block.stream) return;
    if (!std::count(block.users.begin(), block.users.end(), user)) block.users.push_back(user);
  }

  void *getBaseAllocation(void *ptr, size_t *out_size) override {
    std::lock_guard lock(mutex_);
    auto found = blocks_.find(ptr);
    TORCH_CHECK(found != blocks_.end(), "invalid device pointer: ", ptr);
    if (out_size) *out_size = found->second.size;
    return ptr;
  }

  // ---- Limits ----

  void init(int device_count) override {
    declare_expandable();
    device_count_ = device_count;
  }
  bool initialized() override { return device_count_ > 0; }
  std::string name() override { return "millpond"; }

  void emptyCache(MempoolId_t /*id*/) override {
    for (Gpu *gpu : Gpu::opened()) {
      check(pond_hook_trim(gpu->hook));
      std::lock_guard lock(mutex_);
      note_pool(*gpu);
    }
  }

  // A lower limit that was set through millpond shows here too.
  double getMemoryFraction(DeviceIndex device) override {
    double fraction = Gpu::fraction(device);
    if (!c10::cuda::hasPrimaryContext(device)) return fraction;
    Gpu &gpu = Gpu::at(device);
    uint64_t limit = stats_of(gpu.pool).limit_bytes;
    return limit ? std::min(fraction, double(limit) / double(gpu.capacity)) : fraction;
  }

  void setMemoryFraction(double fraction, DeviceIndex device) override {
    TORCH_CHECK(0 <= fraction && fraction <= 1, "invalid fraction:", fraction,
                ". Please set within [0, 1].");
    check_device(device);
    Gpu::set_fraction(device, fraction);
  }

  // cuDNN's search wants the largest workspace that it could get. Idle pages all count.
  void cacheInfo(DeviceIndex device, size_t *largest) override {
    Gpu &gpu = Gpu::at(device);
    pond_pool_stats_t stats = stats_of(gpu.pool);
    uint64_t room = stats.committed_bytes + getMemoryInfo(device).first;
    room = std::min(room - std::min(room, stats.headroom_bytes), gpu.allowed_bytes());
    *largest = std::max<size_t>(*largest, room - std::min(room, stats.live_bytes));
  }

  void enable(bool enabled) override {
    if (!enabled) refuse("turning caching off", "Look for bugs with MILLPOND_DEBUG=1");
  }
  bool isEnabled() const override { return true; }

  // ---- Statistics and history ----

  cca::DeviceStats getDeviceStats(DeviceIndex device) override {
    std::lock_guard lock(mutex_);
    return state_of(device).stats;
  }

  void resetAccumulatedStats(DeviceIndex device) override {
    cca::DeviceStats &stats = reset(device, &Stat::reset_accumulated);
    stats.num_ooms = stats.num_alloc_retries = stats.num_device_alloc = stats.num_device_free = 0;
  }

  void resetPeakStats(DeviceIndex device) override { reset(device, &Stat::reset_peak); }

  cca::SnapshotInfo snapshot(MempoolId_t id, bool with_traces) {
    cca::SnapshotInfo snapshot{};
    snapshot.config_metadata.expandable_segments = true;
    Context context = history_.gather(cca::RecordContext::STATE);
    std::lock_guard lock(mutex_);
    for (Gpu *gpu : Gpu::opened()) {
      note_pool(*gpu);
      describe_segments(*gpu, blocks_, snapshot.segments);
      size_t live = size_t(states_[gpu->index].stats.allocated_bytes[0].current);
      history_.add(Action::SNAPSHOT, nullptr, {live, live, {gpu->index, nullptr}, {}, id, {}},
                   context);
    }
    if (id != MempoolId_t{0, 0}) {
      auto elsewhere = [&](const cca::SegmentInfo &segment) {
        return segment.owner_private_pool_id != id;
      };
      snapshot.segments.erase(
          std::remove_if(snapshot.segments.begin(), snapshot.segments.end(), elsewhere),
          snapshot.segments.end());
    }
    if (with_traces) history_.describe(snapshot, device_count_);
    return snapshot;
  }
  cca::SnapshotInfo snapshot(MempoolId_t id) { return snapshot(id, true); }

#if TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR > 10
  void recordHistory(bool enabled, cca::CreateContextFn gather, size_t most,
                     cca::RecordContext when, bool clear,
                     const std::vector<std::string> &names) override {
    std::vector<Action> skipped;
    for (const auto &name : names)
      skipped.push_back(c10::CachingDeviceAllocator::parseTraceEntryAction(name));
#else
  void recordHistory(bool enabled, cca::CreateContextFn gather, size_t most,
                     cca::RecordContext when, bool clear) override {
    std::vector<Action> skipped;
#endif
    std::lock_guard lock(mutex_);
    history_.configure(enabled, gather, most, when, clear, std::move(skipped));
    for (Gpu *gpu : Gpu::opened()) history_.start_from_pages(*gpu);
  }

  bool isHistoryEnabled() override { return history_.enabled(); }

  void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &metadata) override {
    if (!history_.enabled()) return;
    Annotation entry(c10::cuda::current_device(), c10::getApproximateTime());
    for (const auto &[key, value] : metadata) entry.recordUserMetadata(key, value);
    std::lock_guard lock(mutex_);
    history_.annotate(std::move(entry));
  }

  bool supportsUserMetadata() { return true; }
  void setUserMetadata(const std::string &metadata) { History::user_metadata = metadata; }
  std::string getUserMetadata() { return History::user_metadata; }

  Context getContextForPointer(const void *ptr) {
    std::lock_guard lock(mutex_);
    auto found = blocks_.find(const_cast<void *>(ptr));
    return found == blocks_.end() ? nullptr : found->second.context;
  }

  void attachOutOfMemoryObserver(cca::OutOfMemoryObserver observer) override {
    std::lock_guard lock(mutex_);
    observers_.push_back(std::move(observer));
  }

  void attachOomRejectionObserver(
      std::function<void(int64_t, size_t, size_t, size_t)> /*observer*/) {
    refuse("observers of rejected requests, since it rejects none early",
           "Attach an out-of-memory observer");
  }

  void attachAllocatorTraceTracker(cca::AllocatorTraceTracker tracker) override {
    TORCH_CHECK(
        Config::use_expandable_segments() ||
            !c10::utils::check_env("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK").value_or(false),
        "millpond moves pages, so NCCL cannot register every segment for good. Unset "
        "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK, or leave expandable_segments on.");
    std::lock_guard lock(mutex_);
    history_.trackers.push_back(std::move(tracker));
  }

  std::vector<cca::StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex /*device*/) override {
    return {};
  }

  // ---- Graphs ----

  void beginAllocateToPool(DeviceIndex device, MempoolId_t id,
                           std::function<bool(cudaStream_t)> filter) override {
    Gpu &gpu = Gpu::at(device);
    std::lock_guard lock(mutex_);
    graphs_.begin(gpu, id, std::move(filter));
  }

  void endAllocateToPool(DeviceIndex device, MempoolId_t id) override {
    std::unique_lock lock(mutex_);
    graphs_.end({device, id});
    give_back_after_capture(std::move(lock));
  }

  void releasePool(DeviceIndex device, MempoolId_t id) override {
    std::unique_lock lock(mutex_);
    graphs_.release({device, id});
    give_back_after_capture(std::move(lock));
  }

  int getPoolUseCount(DeviceIndex device, MempoolId_t id) override {
    std::lock_guard lock(mutex_);
    return graphs_.users({device, id});
  }

  // ---- Several GPUs ----

  void enablePeerAccess(DeviceIndex device, DeviceIndex to_access) override {
    check(pond_device_allow_peer(Gpu::at(to_access).device, Gpu::at(device).device));
  }

  cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                          cudaStream_t stream, bool is_peer) override {
    if (is_peer || to_device == from_device)
      return cudaMemcpyAsync(to, from, size, cudaMemcpyDeviceToDevice, stream);
    return cudaMemcpyPeerAsync(to, to_device, from, from_device, size, stream);
  }

  void copy_data(void *to, const void *from, size_t size) const override {
    C10_CUDA_CHECK(cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice));
  }

  // ---- What is not done ----

  void createOrIncrefPool(DeviceIndex, MempoolId_t, std::shared_ptr<cca::CUDAAllocator>) {
    refuse_mem_pool();
  }
  void createOrIncrefPool(DeviceIndex, MempoolId_t, cca::CUDAAllocator *) { refuse_mem_pool(); }
  bool checkPoolLiveAllocations(DeviceIndex, MempoolId_t,
                                const std::unordered_set<void *> &) override {
    refuse_checkpoints();
  }
  std::shared_ptr<cca::AllocatorState> getCheckpointState(DeviceIndex, MempoolId_t) override {
    refuse_checkpoints();
  }
  cca::CheckpointDelta setCheckpointPoolState(DeviceIndex,
                                              std::shared_ptr<cca::AllocatorState>) override {
    refuse_checkpoints();
  }
  cca::ShareableHandle shareIpcHandle(void *) override { refuse_ipc(); }
  std::shared_ptr<void> getIpcDevPtr(std::string) override { refuse_ipc(); }

 private:
  struct State {
    cca::DeviceStats stats;
    uint64_t thread_waits = 0;  // the pool's, as last seen
  };

  CudaAllocator() = default;

  static void free_block(void *ptr) {
    warn_on_failure([ptr] { get().raw_delete(ptr); });
  }

  static void give_back(void *ptr, const Block &block) {
    Gpu &gpu = Gpu::at(block.stream.device);
    std::vector<void *> streams;
    for (const auto &user : block.users) {
      if (user.device == gpu.index) {
        streams.push_back(user.native);
      } else if (!gpu.follow_other_gpu(ptr, user)) {
        streams.push_back(POND_HOOK_ANY_STREAM);
      }
    }
    check(pond_hook_free(gpu.hook, ptr, streams.size(), streams.data()));
  }

  void give_back_after_capture(std::unique_lock<std::mutex> lock) {
    Blocks freed = graphs_.capturing() ? Blocks() : std::exchange(after_capture_, {});
    lock.unlock();
    for (const auto &[ptr, block] : freed) give_back(ptr, block);
  }

  void check_device(DeviceIndex device) const {
    TORCH_CHECK(0 <= device && device < device_count_, "Invalid device argument ", int(device),
                ": did you call init?");
  }

  // Caller holds the lock.
  State &state_of(DeviceIndex device) {
    check_device(device);
    State &state = states_[device];
    for (Gpu *gpu : Gpu::opened()) {
      if (gpu->index == device) note_pool(*gpu);
    }
    return state;
  }

  // PyTorch's reserved memory is all of the pool but other libraries' blocks. Pages serve blocks of
  // any size, so it all counts as the large pool's. Caller holds the lock.
  void note_pool(const Gpu &gpu) {
    pond_pool_stats_t pool = stats_of(gpu.pool);
    history_.follow_pages(gpu, pool);
    State &state = states_[gpu.index];
    cca::DeviceStats &stats = state.stats;
    int64_t idle = int64_t(pool.committed_bytes) - int64_t(pool.live_bytes);
    follow(stats.reserved_bytes[size_t(StatType::AGGREGATE)],
           stats.allocated_bytes[size_t(StatType::AGGREGATE)].current + idle,
           stats.num_device_alloc, stats.num_device_free);
    stats.num_alloc_retries +=
        int64_t(pool.thread_waits - std::exchange(state.thread_waits, pool.thread_waits));
    stats.reserved_bytes[size_t(StatType::LARGE_POOL)] =
        stats.reserved_bytes[size_t(StatType::AGGREGATE)];
    stats.max_split_size = -1;
  }

  void count(const Block &block, void (Stat::*change)(size_t)) {
    cca::DeviceStats &stats = states_[block.stream.device].stats;
    for (StatType type :
         {StatType::AGGREGATE,
          block.size <= kLargestSmall ? StatType::SMALL_POOL : StatType::LARGE_POOL}) {
      auto at = size_t(type);
      (stats.allocation[at].*change)(1);
      (stats.active[at].*change)(1);
      (stats.allocated_bytes[at].*change)(block.size);
      (stats.active_bytes[at].*change)(block.size);
      (stats.requested_bytes[at].*change)(block.requested);
    }
  }

  void report(void *ptr, int64_t change, DeviceIndex device) {
    const cca::DeviceStats &stats = states_[device].stats;
    c10::reportMemoryUsageToProfiler(ptr, change, size_t(stats.allocated_bytes[0].current),
                                     size_t(stats.reserved_bytes[0].current),
                                     c10::Device(c10::kCUDA, device));
  }

  cca::DeviceStats &reset(DeviceIndex device, void (Stat::*how)()) {
    std::lock_guard lock(mutex_);
    cca::DeviceStats &stats = state_of(device).stats;
    for (auto *array : {&stats.allocation, &stats.active, &stats.allocated_bytes,
                        &stats.active_bytes, &stats.requested_bytes, &stats.reserved_bytes}) {
      for (Stat &stat : *array) (stat.*how)();
    }
    return stats;
  }

  void *take(size_t requested, const TorchStream &stream) {
    Gpu &gpu = Gpu::at(stream.device);
    size_t size = requested > SIZE_MAX - kRounding
                      ? requested
                      : (requested + kRounding - 1) / kRounding * kRounding;
    Block block{requested, size, stream, {}, {0, 0}, history_.gather(cca::RecordContext::STATE)};
    // Programs count on the context that PyTorch's own first request leaves current.
    static thread_local DeviceIndex has_context = -1;
    if (std::exchange(has_context, gpu.index) != gpu.index) ensure_context(gpu.index);
    if (graphs_.capturing()) {
      std::lock_guard lock(mutex_);
      block.graph_pool = graphs_.notice(stream);
    }
    void *ptr;
    pond_status_t status = pond_hook_alloc(gpu.hook, size, stream.native, stream.flags(), &ptr);
    if (status == POND_OUT_OF_MEMORY) fail(gpu, block, last_failure(status));
    check(status);

    std::lock_guard lock(mutex_);
    count(block, &Stat::increase);
    note_pool(gpu);
    history_.add(Action::ALLOC, ptr, block, block.context);
    report(ptr, int64_t(size), gpu.index);
    blocks_.emplace(ptr, std::move(block));
    return ptr;
  }

  // Programs that halve their batch look for the first four words.
  [[noreturn]] void fail(Gpu &gpu, const Block &block, const std::string &verdict) {
    auto [left, total] = getMemoryInfo(gpu.index);
    std::unique_lock lock(mutex_);
    State &state = state_of(gpu.index);
    state.stats.num_ooms++;
    state.stats.num_alloc_retries++;  // PyTorch's own tries again before it fails
    history_.add(Action::OOM, reinterpret_cast<void *>(left), block, block.context);
    c10::reportOutOfMemoryToProfiler(
        int64_t(block.size), size_t(state.stats.allocated_bytes[0].current),
        size_t(state.stats.reserved_bytes[0].current), c10::Device(c10::kCUDA, gpu.index));
    auto observers = observers_;
    lock.unlock();
    size_t allowed = std::min<uint64_t>(gpu.allowed_bytes(), total);
    for (const auto &observer : observers) observer(gpu.index, block.size, allowed, left);
    C10_THROW_ERROR(OutOfMemoryError, "CUDA out of memory. " + verdict);
  }

  std::atomic<int> device_count_{0};
  std::mutex mutex_;               // guards the rest
  Blocks blocks_, after_capture_;  // the live ones, and those whose free waits for a capture's end
  std::array<State, C10_COMPILE_TIME_MAX_GPUS> states_;
  GraphPools graphs_;
  History history_;
  std::vector<cca::OutOfMemoryObserver> observers_;
};

}  // namespace

// `prepare` gives a GPU's pool its limit and headroom, and returns NULL or why it could not.
SHIM_EXPORT const char *millpond_install(const char *(*prepare)(int ordinal)) {
  return failure_of([prepare] {
    TORCH_CHECK(!cca::get()->initialized(), "CUDA is already initialised");
    Gpu::prepare = prepare;
    declare_expandable();
    cca::allocator.store(&CudaAllocator::get());
    c10::SetAllocator(c10::kCUDA, &CudaAllocator::get(), UINT8_MAX);  // torch.accelerator asks this
    install_pinned_allocator();
  });
}

}  // namespace millpond
