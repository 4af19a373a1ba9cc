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

using Stream = std::shared_ptr<pond_stream_t>;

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
  bool operator==(const TorchStream &other) const {
    return device == other.device && native == other.native;
  }
};

class Gpu {
 public:
  // Opens it on first use. Call it with no lock held, since that runs Python code.
  static Gpu &at(c10::DeviceIndex index);
  static std::vector<Gpu *> opened();
  static inline void (*prepare)(int ordinal) = nullptr;

  Stream import(const TorchStream &stream);

  // Whether it is one of PyTorch's own, or this thread's current one.
  bool is_known_alive(const TorchStream &stream);

  // Keeps a block of one of this GPU's pools until the work now queued on a stream, of any GPU,
  // ends.
  void protect(pond_pool_t *its_pool, void *ptr, const TorchStream &stream);

  c10::DeviceIndex index = 0;
  pond_device_t *device = nullptr;
  pond_pool_t *pool = nullptr;
  uint64_t capacity = 0;

 private:
  std::mutex mutex_;
  std::unordered_map<cudaStream_t, Stream> long_lived_;
};

// Moves a statistic to a value that was read from a pool, and counts the change.
inline void follow(c10::CachingAllocator::Stat &stat, int64_t value, int64_t &rises,
                   int64_t &falls) {
  rises += value > stat.current;
  falls += value < stat.current;
  if (value > stat.current) stat.increase(size_t(value - stat.current));
  if (value < stat.current) stat.decrease(size_t(stat.current - value));
}

// For a deleter, which cannot throw. A block that cannot be freed safely stays allocated.
template <class Function>
void warn_on_failure(Function function) noexcept {
  const char *failure = failure_of(function);
  if (failure) TORCH_WARN_ONCE("A block could not be freed, and is leaked. ", failure);
}

void install_pinned_allocator();

}  // namespace millpond
