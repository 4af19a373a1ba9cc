#include "checker.h"

#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "standin/standin.h"

namespace {

struct Span {
  uint64_t start, bytes;
};

bool overlaps(const std::map<uint64_t, uint64_t> &spans, uint64_t start, uint64_t bytes) {
  auto next = spans.lower_bound(start + bytes);
  return next != spans.begin() && std::prev(next)->first + std::prev(next)->second > start;
}

std::vector<Span> memory_behind(uint64_t address, uint64_t bytes) {
  std::vector<Span> spans;
  uint64_t allocation = standin_resolve(address).allocation;
  for (uint64_t done = 0; done < bytes;) {
    standin_place_t place = standin_resolve(address + done);
    require(place.bytes > 0, "A block is not in mapped, writable memory.");
    require(place.allocation == allocation, "A block crosses the edge of a cuMemAlloc.");
    if (spans.empty() || spans.back().start + spans.back().bytes != place.physical) {
      spans.push_back({place.physical, 0});
    }
    uint64_t piece = std::min(bytes - done, place.bytes);
    spans.back().bytes += piece;
    done += piece;
  }
  return spans;
}

}  // namespace

void require(bool condition, const char *fault) {
  if (condition) return;
  fprintf(stderr, "%s\n", fault);
  _exit(1);
}

void Checker::allocated(uint64_t address, uint64_t bytes) {
  require(address % 256 == 0, "A block is not aligned to 256 bytes.");
  require(!overlaps(addresses_, address, bytes), "A block overlaps a live block.");
  addresses_[address] = bytes;
  for (Span span : memory_behind(address, bytes)) {
    require(!overlaps(physical_, span.start, span.bytes),
            "A block shares memory with a live block.");
    physical_[span.start] = span.bytes;
    physical_starts_[address].push_back(span.start);
  }
}

void Checker::freed(uint64_t address) {
  for (uint64_t start : physical_starts_[address]) physical_.erase(start);
  physical_starts_.erase(address);
  addresses_.erase(address);
}

void Checker::revoked(uint64_t address, uint64_t bytes) const {
  require(!overlaps(addresses_, address, bytes), "The memory of a live block was taken away.");
}
