// The stand-in's memory calls, which keep books and hold the caller to the driver's rules.
// cuda.h renames some of the functions to their versioned names.
#include <cuda.h>

#include <mutex>
#include <unordered_map>

#include "addresses.h"
#include "standin.h"

namespace {

constexpr uint64_t GRANULE = uint64_t{2} << 20;

struct Page {
  uint64_t size, physical;
  bool has_handle;
  unsigned mapping_count;
};

// A reservation, or the addresses of a cuMemAlloc.
struct Range {
  uint64_t size;
  bool from_alloc;
};

struct Mapping {
  uint64_t size, handle;
  bool writable;
};

struct Device {
  std::mutex mutex;
  uint64_t capacity = 0, next_handle = 1, next_physical = 0;
  standin_stats_t stats{};
  Addresses addresses;
  std::map<uint64_t, Range> ranges;
  std::map<uint64_t, Mapping> mappings;
  std::unordered_map<uint64_t, Page> pages;  // by handle
  void (*on_revoke)(uint64_t, uint64_t) = nullptr;
};

Device device;  // NOLINT(cert-err58-cpp): without it there is nothing to run
using Lock = std::lock_guard<std::mutex>;

CUresult invalid() {
  device.stats.invalid_calls++;
  return CUDA_ERROR_INVALID_VALUE;
}

bool whole_granules(uint64_t n) { return n != 0 && n % GRANULE == 0; }
uint64_t room() { return device.capacity - device.stats.physical_bytes; }

bool on_device(const CUmemLocation &location) {
  return location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == 0;
}

uint64_t create_page(uint64_t size, bool has_handle) {
  device.pages[device.next_handle] = {size, device.next_physical, has_handle, 0};
  device.next_physical += size;
  standin_stats_t &stats = device.stats;
  stats.physical_bytes += size;
  stats.peak_physical_bytes = std::max(stats.peak_physical_bytes, stats.physical_bytes);
  return device.next_handle++;
}

// A page goes back only when both its handle and its last mapping are gone.
void collect(uint64_t handle) {
  const Page &page = device.pages.at(handle);
  if (page.has_handle || page.mapping_count) return;
  device.stats.physical_bytes -= page.size;
  device.pages.erase(handle);
}

void map(uint64_t address, uint64_t handle, bool writable) {
  Page &page = device.pages.at(handle);
  page.mapping_count++;
  device.mappings[address] = {page.size, handle, writable};
  device.stats.pages_mapped++;
}

void unmap(uint64_t address, uint64_t size) {
  if (device.on_revoke) device.on_revoke(address, size);
  auto mapping = device.mappings.find(address);
  while (mapping != device.mappings.end() && mapping->first < address + size) {
    device.pages.at(mapping->second.handle).mapping_count--;
    collect(mapping->second.handle);
    mapping = device.mappings.erase(mapping);
  }
}

void drop(std::map<uint64_t, Range>::iterator range) {
  device.addresses.give_back(range->first, range->second.size);
  device.ranges.erase(range);
}

// Whether the span lies in one reservation, or in several that adjoin.
bool is_reserved(uint64_t address, uint64_t size) {
  if (!whole_granules(address) || !whole_granules(size) || address + size < address) return false;
  for (uint64_t at = address; at < address + size;) {
    auto range = containing(device.ranges, at);
    if (range == device.ranges.end() || range->second.from_alloc) return false;
    at = range->first + range->second.size;
  }
  return true;
}

bool is_unmapped(uint64_t address, uint64_t size) {
  auto next = device.mappings.lower_bound(address);
  return containing(device.mappings, address) == device.mappings.end() &&
         (next == device.mappings.end() || next->first >= address + size);
}

// Whether the span is made of whole mappings of cuMemMap, with no gap.
bool is_whole_mappings(uint64_t address, uint64_t size) {
  if (!is_reserved(address, size)) return false;
  uint64_t at = address;
  auto mapping = device.mappings.find(at);
  for (; mapping != device.mappings.end() && mapping->first == at && at < address + size;
       ++mapping) {
    at += mapping->second.size;
  }
  return at == address + size;
}

}  // namespace

void standin_set_capacity(uint64_t bytes) {
  Lock lock(device.mutex);
  device.capacity = bytes;
}

standin_stats_t standin_stats() {
  Lock lock(device.mutex);
  return device.stats;
}

standin_place_t standin_resolve(uint64_t address) {
  Lock lock(device.mutex);
  auto found = containing(device.mappings, address);
  if (found == device.mappings.end() || !found->second.writable) return {};
  const auto &[start, mapping] = *found;
  return {start + mapping.size - address,
          device.pages.at(mapping.handle).physical + address - start,
          containing(device.ranges, address)->second.from_alloc ? start : 0};
}

void standin_on_revoke(void (*hook)(uint64_t, uint64_t)) {
  Lock lock(device.mutex);
  device.on_revoke = hook;
}

CUresult cuDeviceTotalMem(size_t *out_bytes, CUdevice) {
  Lock lock(device.mutex);
  *out_bytes = device.capacity;
  return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *out_free, size_t *out_total) {
  Lock lock(device.mutex);
  *out_free = room();
  *out_total = device.capacity;
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *out_address, size_t bytes) {
  Lock lock(device.mutex);
  if (bytes == 0) return invalid();
  if (bytes > room() / GRANULE * GRANULE) return CUDA_ERROR_OUT_OF_MEMORY;
  uint64_t size = round_up(bytes, GRANULE), address = device.addresses.take(size, GRANULE, 0);
  if (!address) return CUDA_ERROR_OUT_OF_MEMORY;
  device.ranges[address] = {size, true};
  map(address, create_page(size, false), true);
  *out_address = address;
  return CUDA_SUCCESS;
}

CUresult cuMemFree(CUdeviceptr address) {
  if (!address) return CUDA_SUCCESS;
  Lock lock(device.mutex);
  auto range = device.ranges.find(address);
  if (range == device.ranges.end() || !range->second.from_alloc) return invalid();
  unmap(address, range->second.size);
  drop(range);
  return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *out_bytes, const CUmemAllocationProp *,
                                       CUmemAllocationGranularity_flags) {
  *out_bytes = GRANULE;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressReserve(CUdeviceptr *out_address, size_t size, size_t alignment,
                             CUdeviceptr wanted, unsigned long long flags) {
  Lock lock(device.mutex);
  if (!whole_granules(size) || alignment & (alignment - 1) || wanted % GRANULE || flags) {
    return invalid();
  }
  uint64_t address = device.addresses.take(size, std::max(alignment, GRANULE), wanted);
  if (!address) return CUDA_ERROR_OUT_OF_MEMORY;
  device.ranges[address] = {size, false};
  *out_address = address;
  return CUDA_SUCCESS;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size) {
  Lock lock(device.mutex);
  auto range = device.ranges.find(address);
  if (range == device.ranges.end() || range->second.from_alloc) return invalid();
  if (range->second.size != size || !is_unmapped(address, size)) return invalid();
  drop(range);
  return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *out_handle, size_t size,
                     const CUmemAllocationProp *properties, unsigned long long flags) {
  Lock lock(device.mutex);
  if (!whole_granules(size) || flags) return invalid();
  if (properties->type != CU_MEM_ALLOCATION_TYPE_PINNED) return invalid();
  if (!on_device(properties->location)) return CUDA_ERROR_NOT_SUPPORTED;
  if (size > room()) return CUDA_ERROR_OUT_OF_MEMORY;
  *out_handle = create_page(size, true);
  return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle) {
  Lock lock(device.mutex);
  auto page = device.pages.find(handle);
  if (page == device.pages.end() || !page->second.has_handle) return invalid();
  page->second.has_handle = false;
  collect(handle);
  return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
                  CUmemGenericAllocationHandle handle, unsigned long long flags) {
  Lock lock(device.mutex);
  auto page = device.pages.find(handle);
  if (page == device.pages.end() || !page->second.has_handle) return invalid();
  if (offset || size != page->second.size || flags) return invalid();
  if (!is_reserved(address, size) || !is_unmapped(address, size)) return invalid();
  map(address, handle, false);
  return CUDA_SUCCESS;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size) {
  Lock lock(device.mutex);
  if (!is_whole_mappings(address, size)) return invalid();
  unmap(address, size);
  return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
                        size_t count) {
  Lock lock(device.mutex);
  if (count != 1 || !on_device(access->location)) return invalid();
  if (!is_whole_mappings(address, size)) return invalid();
  bool writable = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
  if (!writable && device.on_revoke) device.on_revoke(address, size);
  auto mapping = device.mappings.find(address);
  for (; mapping != device.mappings.end() && mapping->first < address + size; ++mapping) {
    mapping->second.writable = writable;
  }
  return CUDA_SUCCESS;
}
