// What PyTorch's snapshots show: the history of each GPU's calls, and its memory as segments.
#pragma once

#include <c10/cuda/CUDACachingAllocator.h>

#include <algorithm>
#include <deque>

#include "gpu.h"

namespace millpond {

namespace cca = c10::cuda::CUDACachingAllocator;
using Annotation = decltype(cca::SnapshotInfo::external_annotations)::value_type;
using Context = std::shared_ptr<c10::GatheredContext>;

struct Block {
  size_t requested, size;
  TorchStream stream;
  std::vector<TorchStream> users;  // whose work up to the free it waits for
  c10::MempoolId_t graph_pool;
  Context context;
};
using Blocks = std::unordered_map<void *, Block>;

inline std::vector<pond_range_info_t> ranges_of(const Gpu &gpu) {
  std::vector<pond_range_info_t> ranges;
  check(pond_pool_list(
      gpu.pool,
      [](const pond_range_info_t *info, void *list) {
        static_cast<decltype(ranges) *>(list)->push_back(*info);
      },
      &ranges));
  return ranges;
}

// The allocator's lock guards it, except where noted.
class History {
 public:
  void configure(bool enabled, cca::CreateContextFn gather, size_t most, cca::RecordContext when,
                 bool clear, std::vector<cca::TraceEntry::Action> skipped) {
    skipped_ = std::move(skipped);
    enabled_ = enabled;
    gather_ = enabled ? gather : nullptr;
    when_ = when;
    most_ = std::max<size_t>(most, 1);
    if (!enabled || clear) traces_.clear();
    if (!enabled || clear) annotations_.clear();
  }

  bool enabled() const { return enabled_; }

  // Call it unlocked, since it may take the GIL.
  Context gather(cca::RecordContext level) const {
    cca::CreateContextFn function = gather_;
    return function && when_ >= level ? function() : nullptr;
  }

  void add(cca::TraceEntry::Action action, const void *ptr, const Block &block, Context context) {
    if (!enabled_ && trackers.empty()) return;
    cca::TraceEntry entry(action, block.stream.device, reinterpret_cast<size_t>(ptr),
                          block.requested, block.stream.native, block.graph_pool,
                          c10::getApproximateTime(),
                          when_ >= cca::RecordContext::ALLOC ? std::move(context) : nullptr);
    entry.user_metadata_ = user_metadata;
    for (const auto &tracker : trackers) tracker(entry);
    if (!enabled_ || std::count(skipped_.begin(), skipped_.end(), action)) return;
    auto &trace = traces_[block.stream.device];
    if (trace.size() >= most_) trace.pop_front();
    trace.push_back(std::move(entry));
  }

  void start_from_pages(const Gpu &gpu) {
    if (enabled_) pages_[gpu.index] = pages_of(gpu, stats_of(gpu.pool));
  }

  // Adds an event for each stretch of addresses that has gained or lost its pages.
  void follow_pages(const Gpu &gpu, const pond_pool_stats_t &stats) {
    if (!enabled_) return;
    Pages &known = pages_[gpu.index];
    if (known.committed == stats.committed_bytes && known.moved == stats.moved_bytes) return;
    Pages now = pages_of(gpu, stats);
    add_difference(cca::TraceEntry::SEGMENT_UNMAP, gpu, known.edges, now.edges);
    add_difference(cca::TraceEntry::SEGMENT_MAP, gpu, now.edges, known.edges);
    known = std::move(now);
  }

  void describe(cca::SnapshotInfo &snapshot, int device_count) {
    auto to_nanoseconds = clock_.makeConverter();
    snapshot.device_traces.resize(size_t(device_count));
    for (const auto &[device, trace] : traces_) {
      auto &copy = snapshot.device_traces[size_t(device)];
      copy.assign(trace.begin(), trace.end());
      for (auto &entry : copy) entry.time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
    }
    snapshot.external_annotations.assign(annotations_.begin(), annotations_.end());
    for (auto &entry : snapshot.external_annotations)
      entry.time_.t_ = to_nanoseconds(entry.time_.approx_t_) / 1000;
  }

  void annotate(Annotation entry) {
    if (annotations_.size() >= most_) annotations_.pop_front();
    annotations_.push_back(std::move(entry));
  }

  std::vector<cca::AllocatorTraceTracker> trackers;
  static inline thread_local std::string user_metadata;

 private:
  using Edges = std::vector<size_t>;  // where mapped memory starts and ends, in turn
  struct Pages {
    uint64_t committed = 0, moved = 0;
    Edges edges;
  };

  static Pages pages_of(const Gpu &gpu, const pond_pool_stats_t &stats) {
    Pages pages{stats.committed_bytes, stats.moved_bytes, {}};
    for (const auto &range : ranges_of(gpu)) {
      auto start = reinterpret_cast<size_t>(range.address);
      if (pages.edges.empty() || pages.edges.back() != start)
        pages.edges.insert(pages.edges.end(), 2, start);
      pages.edges.back() += range.size;
    }
    return pages;
  }

  void add_difference(cca::TraceEntry::Action action, const Gpu &gpu, const Edges &in,
                      const Edges &not_in) {
    auto covers = [](const Edges &edges, size_t address) {
      return (std::upper_bound(edges.begin(), edges.end(), address) - edges.begin()) % 2 == 1;
    };
    Edges all;
    std::set_union(in.begin(), in.end(), not_in.begin(), not_in.end(), std::back_inserter(all));
    for (size_t i = 0; i + 1 < all.size(); i++) {
      if (!covers(in, all[i]) || covers(not_in, all[i])) continue;
      size_t size = all[i + 1] - all[i];
      add(action, reinterpret_cast<void *>(all[i]), {size, size, {gpu.index, nullptr}, {}, {}, {}},
          nullptr);
    }
  }

  std::unordered_map<int, Pages> pages_;
  std::atomic<bool> enabled_{false};
  std::atomic<cca::CreateContextFn> gather_{nullptr};
  std::atomic<cca::RecordContext> when_{cca::RecordContext::NEVER};
  size_t most_ = 1;
  std::vector<cca::TraceEntry::Action> skipped_;
  std::unordered_map<int, std::deque<cca::TraceEntry>> traces_;
  std::deque<Annotation> annotations_;
  c10::ApproximateClockToUnixTimeConverter clock_;
};

// Each run of mapped memory is one expandable segment, cut where the stream or graph of its blocks
// changes. Other libraries' blocks are there too, with no frames.
inline void describe_segments(const Gpu &gpu, const Blocks &blocks,
                              std::vector<cca::SegmentInfo> &segments) {
  cca::SegmentInfo *segment = nullptr;
  for (const auto &range : ranges_of(gpu)) {
    auto found = blocks.find(range.address);
    const Block *block =
        range.use == POND_USE_LIVE && found != blocks.end() ? &found->second : nullptr;
    auto address = reinterpret_cast<size_t>(range.address);
    if (!segment || segment->address + segment->total_size != address ||
        (block && segment->allocated_size &&
         (segment->stream != block->stream.native ||
          segment->owner_private_pool_id != block->graph_pool))) {
      segment = &segments.emplace_back();
      segment->device = gpu.index;
      segment->address = address;
      segment->is_expandable = true;
    }
    cca::BlockInfo &info = segment->blocks.emplace_back();
    info.size = range.size;
    info.requested_size = block ? block->requested : range.requested_bytes;
    info.allocated = info.active = range.use == POND_USE_LIVE;
    segment->total_size += info.size;
    if (!info.allocated) continue;
    segment->requested_size += info.requested_size;
    segment->allocated_size += info.size;
    segment->active_size += info.size;
    segment->is_large |= info.size > (1 << 20);
    if (!block) continue;
    info.context_when_allocated = block->context;
    segment->stream = block->stream.native;
    segment->owner_private_pool_id = block->graph_pool;
  }
}

}  // namespace millpond
