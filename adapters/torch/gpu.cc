#include "gpu.h"

#include <array>
#include <atomic>
#include <optional>

namespace millpond {
namespace {

std::array<std::atomic<Gpu *>, C10_COMPILE_TIME_MAX_GPUS> gpus;
std::array<std::optional<double>, C10_COMPILE_TIME_MAX_GPUS> fractions;
std::mutex mutex;  // held to add a GPU, and for the fractions

size_t checked(c10::DeviceIndex index) {
  TORCH_CHECK(index >= 0 && size_t(index) < gpus.size(), "Invalid device argument ", int(index));
  return size_t(index);
}

uint64_t bytes_of(double fraction, const Gpu &gpu) {
  return std::max<uint64_t>(1, uint64_t(fraction * double(gpu.capacity)));
}

void apply_fraction(const Gpu &gpu) {
  double fraction = fractions[size_t(gpu.index)].value_or(1);
  check(pond_hook_set_limit(gpu.hook, fraction == 1 ? 0 : bytes_of(fraction, gpu)));
}

}  // namespace

Gpu &Gpu::at(c10::DeviceIndex index) {
  std::atomic<Gpu *> &slot = gpus[checked(index)];
  if (Gpu *known = slot.load()) return *known;
  const char *failure = prepare(index);
  TORCH_CHECK(!failure, "millpond: ", failure);
  std::lock_guard lock(mutex);
  if (Gpu *known = slot.load()) return *known;

  auto gpu = std::make_unique<Gpu>();
  gpu->index = index;
  check(pond_device_open(("cuda:" + std::to_string(index)).c_str(), &gpu->device));
  check(pond_default_pool(gpu->device, &gpu->pool));
  check(pond_default_pinned_pool(gpu->device, &gpu->pinned_pool));
  check(pond_hook_create(gpu->pool, torch_options().library, &gpu->hook));
  check(pond_hook_create(gpu->pinned_pool, torch_options().library, &gpu->pinned_hook));
  pond_device_info_t info{};
  info.struct_size = sizeof info;
  check(pond_device_get_info(gpu->device, &info));
  gpu->capacity = info.capacity_bytes;
  // Any library may turn peer access on, and that leaves out mapped pages. If a gate keeps this
  // from the pages that exist, they are not PyTorch's.
  pond_device_allow_peers(gpu->device);
  apply_fraction(*gpu);
  slot.store(gpu.get());
  return *gpu.release();
}

std::vector<Gpu *> Gpu::opened() {
  std::vector<Gpu *> all;
  for (auto &slot : gpus) {
    if (Gpu *gpu = slot.load()) all.push_back(gpu);
  }
  return all;
}

void Gpu::set_fraction(c10::DeviceIndex index, double fraction) {
  std::lock_guard lock(mutex);
  fractions[checked(index)] = fraction;
  if (Gpu *gpu = gpus[size_t(index)].load()) apply_fraction(*gpu);
}

double Gpu::fraction(c10::DeviceIndex index) {
  std::lock_guard lock(mutex);
  return fractions[checked(index)].value_or(1);
}

uint64_t Gpu::allowed_bytes() const {
  uint64_t own = bytes_of(fraction(index), *this), shared = stats_of(pool).limit_bytes;
  return shared ? std::min(own, shared) : own;
}

Event end_of_work(const TorchStream &stream) {
  pond_stream_t *imported;
  pond_event_t *event = nullptr;
  if (pond_stream_import(Gpu::at(stream.device).device, stream.native, 0, &imported) == POND_OK)
    pond_event_record(imported, &event);
  pond_stream_release(imported);
  return {event, pond_event_release};
}

// A pool knows only its own device's streams, so one of those stands in.
bool Gpu::follow_other_gpu(void *ptr, const TorchStream &stream) {
  pond_stream_t *local = nullptr;
  Event end = end_of_work(stream);
  bool failed = !end || pond_stream_create(device, &local) ||
                pond_stream_wait_event(local, end.get()) ||
                pond_hook_record_use(hook, ptr, pond_stream_native(local));
  pond_stream_release(local);
  return !failed;
}

}  // namespace millpond
