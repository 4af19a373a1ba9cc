// The host's default pool as PyTorch's CPU allocator.
#include <c10/core/CPUAllocator.h>

#include "common.h"

namespace millpond {
namespace {

pond_pool_t *pool;
pond_alloc_options_t options;
c10::DeleterFnPtr earlier_deleter;

// oneDNN frees through whichever allocator is current, even what it got from the one before.
void free_block(void *ptr) {
  if (!ptr) return;
  c10::profiledCPUMemoryReporter().Delete(ptr);
  pond_status_t status = pond_pool_free(pool, ptr, nullptr);
  if (status == POND_INVALID_ARGUMENT && !pond_host_owns(ptr)) {
    earlier_deleter(ptr);
  } else if (status != POND_OK) {
    warn_on_failure([status] { check(status); });
  }
}

struct CpuAllocator final : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    void *ptr;
    pond_status_t status = pond_pool_alloc_with(pool, size, nullptr, &options, &ptr);
    if (status != POND_OK) {
      c10::profiledCPUMemoryReporter().OutOfMemory(size);
      // Batch-size finders know the error by PyTorch's own words.
      TORCH_CHECK_WITH(OutOfMemoryError, status != POND_OUT_OF_MEMORY,
                       "DefaultCPUAllocator: can't allocate memory: you tried to allocate ", size,
                       " bytes. Error code 12 (Cannot allocate memory). ", last_failure(status));
      check(status);
    }
    c10::profiledCPUMemoryReporter().New(ptr, size);
    return {ptr, ptr, free_block, c10::Device(c10::DeviceType::CPU)};
  }

  c10::DeleterFnPtr raw_deleter() const override { return free_block; }

  void copy_data(void *to, const void *from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

CpuAllocator *allocator;  // never deleted, as tensors may outlive static objects

}  // namespace

// Whether the current allocator is not the one that PyTorch started with, or that we then gave it.
SHIM_EXPORT int millpond_is_replaced() {
  return c10::GetCPUAllocator() != (allocator ? allocator : c10::GetDefaultCPUAllocator());
}

SHIM_EXPORT const char *millpond_install() {
  return failure_of([] {
    pond_device_t *host;
    check(pond_device_open("host", &host));
    check(pond_default_pool(host, &pool));
    options = torch_options();
    earlier_deleter = c10::GetDefaultCPUAllocator()->raw_deleter();
    if (!allocator) allocator = new CpuAllocator;
    c10::SetCPUAllocator(allocator);
    TORCH_CHECK(c10::GetCPUAllocator() == allocator, "another CPU allocator has a higher priority");
  });
}

}  // namespace millpond
