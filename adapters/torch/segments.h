// A pool's memory as PyTorch's snapshots show it.
#pragma once

#include "blocks.h"

namespace millpond {

namespace cca = c10::cuda::CUDACachingAllocator;

// It can wait for other threads' requests.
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

// Each run of mapped memory is one expandable segment, cut where the stream or graph of its blocks
// changes. Other libraries' blocks are there too, with no frames.
inline void describe_segments(const Gpu &gpu, std::vector<cca::SegmentInfo> &segments) {
  cca::SegmentInfo *segment = nullptr;
  for (const auto &range : ranges_of(gpu)) {
    auto block = range.use == POND_USE_LIVE ? find_block(gpu, range.address) : std::nullopt;
    auto address = reinterpret_cast<size_t>(range.address);
    if (!segment || segment->address + segment->total_size != address ||
        (block && segment->allocated_size &&
         (segment->stream != block->stream ||
          segment->owner_private_pool_id != block->note.graph_pool))) {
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
    if (info.size > (1 << 20)) segment->is_large = true;
    if (!block) continue;
    info.context_when_allocated = block->note.context;
    segment->stream = block->stream;
    segment->owner_private_pool_id = block->note.graph_pool;
  }
}

}  // namespace millpond
