// One GPU, as the allocators of its memory and of pinned memory both need it.
#pragma once

#include <c10/core/Allocator.h>
#include <c10/cuda/CUDAStream.h>

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "common.h"

namespace millpond {

// A stream as PyTorch knows it. Its own last as long as the process; an external one may not.
struct TorchStream {
  c10::DeviceIndex device;
  cudaStream_t native;
  bool external;

  TorchStream(c10::DeviceIndex its_device, cudaStream_t handle)
      : device(its_device), native(handle), external(handle != nullptr) {}
  // The id of an external stream is its handle.
  explicit TorchStream(c10::cuda::CUDAStream stream)
      : TorchStream(stream.device_index(), stream.stream()) {
    external = external && stream.id() == reinterpret_cast<c10::StreamId>(native);
  }
  uint32_t flags() const { return external ? 0 : POND_HOOK_LONG_LIVED; }
  bool operator==(const TorchStream &other) const {
    return device == other.device && native == other.native;
  }
};

using Event = std::unique_ptr<pond_event_t, void (*)(pond_event_t *)>;

// The end of the work now queued on a stream; null if the stream is capturing.
Event end_of_work(const TorchStream &stream);

class Gpu {
 public:
  // Opens it on first use. Call it with no lock held, since that runs Python code.
  static Gpu &at(c10::DeviceIndex index);
  static std::vector<Gpu *> opened();
  static inline const char *(*prepare)(int ordinal) = nullptr;

  // The part of a GPU that PyTorch's tensors may take. Setting it opens no GPU, as that would make
  // a context there.
  static void set_fraction(c10::DeviceIndex index, double fraction);
  static double fraction(c10::DeviceIndex index);
  uint64_t allowed_bytes() const;

  // Keeps one of this GPU's blocks until the work now queued on another GPU's stream ends. False if
  // that work cannot be followed, as in a capture.
  bool follow_other_gpu(void *ptr, const TorchStream &stream);

  c10::DeviceIndex index = 0;
  pond_device_t *device = nullptr;
  pond_pool_t *pool = nullptr, *pinned_pool = nullptr;
  pond_hook_t *hook = nullptr, *pinned_hook = nullptr;
  uint64_t capacity = 0;
};

// Moves a statistic to a value that was read from a pool, and counts the change.
inline void follow(c10::CachingAllocator::Stat &stat, int64_t value, int64_t &rises,
                   int64_t &falls) {
  rises += value > stat.current;
  falls += value < stat.current;
  if (value > stat.current) stat.increase(size_t(value - stat.current));
  if (value < stat.current) stat.decrease(size_t(stat.current - value));
}

void install_pinned_allocator();

}  // namespace millpond
