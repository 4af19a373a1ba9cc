// Replays sizes through whichever allocator PyTorch has, as its tensors do.
#ifdef ON_CPU
#include <c10/core/CPUAllocator.h>
static c10::Allocator *current_allocator() { return c10::GetCPUAllocator(); }
#else
#include <c10/cuda/CUDACachingAllocator.h>
static c10::Allocator *current_allocator() { return c10::cuda::CUDACachingAllocator::get(); }
#endif

#include <chrono>
#include <vector>

// Each row is a slot and a size; a size of 0 frees. Returns the nanoseconds for each row.
extern "C" double replay(const int64_t *rows, size_t count, size_t slots) {
  std::vector<c10::DataPtr> blocks(slots);
  c10::Allocator *allocator = current_allocator();
  auto began = std::chrono::steady_clock::now();
  for (const int64_t *row = rows; row < rows + 2 * count; row += 2) {
    blocks[size_t(row[0])] = row[1] ? allocator->allocate(size_t(row[1])) : c10::DataPtr();
  }
  std::chrono::duration<double, std::nano> took = std::chrono::steady_clock::now() - began;
  return took.count() / double(count);
}
