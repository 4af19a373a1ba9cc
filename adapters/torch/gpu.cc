#include "gpu.h"

#include <array>
#include <atomic>

namespace millpond {
namespace {

std::array<std::atomic<Gpu *>, C10_COMPILE_TIME_MAX_GPUS> gpus;

Stream own(pond_stream_t *stream) { return {stream, pond_stream_release}; }

}  // namespace

Gpu &Gpu::at(c10::DeviceIndex index) {
  TORCH_CHECK(index >= 0 && size_t(index) < gpus.size(), "Invalid device argument ", int(index));
  std::atomic<Gpu *> &slot = gpus[size_t(index)];
  if (Gpu *known = slot.load()) return *known;

  auto gpu = std::make_unique<Gpu>();
  gpu->index = index;
  check(pond_device_open(("cuda:" + std::to_string(index)).c_str(), &gpu->device));
  check(pond_default_pool(gpu->device, &gpu->pool));
  pond_device_info_t info{};
  info.struct_size = sizeof info;
  check(pond_device_get_info(gpu->device, &info));
  gpu->capacity = info.capacity_bytes;
  prepare(index);
  Gpu *first = nullptr;
  return slot.compare_exchange_strong(first, gpu.get()) ? *gpu.release() : *first;
}

std::vector<Gpu *> Gpu::opened() {
  std::vector<Gpu *> all;
  for (auto &slot : gpus) {
    if (Gpu *gpu = slot.load()) all.push_back(gpu);
  }
  return all;
}

Stream Gpu::import(const TorchStream &stream) {
  std::lock_guard lock(mutex_);
  auto known = long_lived_.find(stream.native);
  if (known != long_lived_.end() && !stream.external) return known->second;
  // A stream that is first met while it captures cannot be identified until that ends.
  pond_stream_t *imported;
  if (!stream.external &&
      pond_stream_import(device, stream.native, POND_STREAM_LONG_LIVED, &imported) == POND_OK) {
    return long_lived_[stream.native] = own(imported);
  }
  check(pond_stream_import(device, stream.native, 0, &imported));
  return own(imported);
}

bool Gpu::is_known_alive(const TorchStream &stream) {
  if (!stream.external || c10::cuda::getCurrentCUDAStream(index).stream() == stream.native)
    return true;
  std::lock_guard lock(mutex_);
  return long_lived_.count(stream.native) > 0;
}

void Gpu::protect(pond_pool_t *its_pool, void *ptr, const TorchStream &stream) {
  Stream user = at(stream.device).import(stream);
  if (stream.device != index) {  // a pool knows only its own device's streams, so one stands in
    pond_stream_t *local;
    pond_event_t *event;
    check(pond_event_record(user.get(), &event));
    std::unique_ptr<pond_event_t, void (*)(pond_event_t *)> held(event, pond_event_release);
    check(pond_stream_create(device, &local));
    user = own(local);
    check(pond_stream_wait_event(local, event));
  }
  check(pond_pool_record_use(its_pool, ptr, user.get()));
}

}  // namespace millpond
