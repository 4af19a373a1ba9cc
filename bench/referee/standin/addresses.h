// The stand-in's unused addresses. No memory is behind any of them.
#ifndef MILLPOND_BENCH_REFEREE_STANDIN_ADDRESSES_H
#define MILLPOND_BENCH_REFEREE_STANDIN_ADDRESSES_H

#include <algorithm>
#include <cstdint>
#include <map>

inline uint64_t round_up(uint64_t n, uint64_t unit) { return (n + unit - 1) / unit * unit; }

// The entry that covers `address`, in a map from starts to values that have a size.
template <class Map>
auto containing(Map &map, uint64_t address) {
  auto entry = map.upper_bound(address);
  if (entry == map.begin()) return map.end();
  --entry;
  return address - entry->first < entry->second.size ? entry : map.end();
}

class Addresses {
 public:
  // 48 TiB that Linux leaves unused, so that touching the device's memory faults.
  static constexpr uint64_t FIRST = uint64_t{32} << 40, BYTES = uint64_t{48} << 40;

  // Takes the range at `wanted` if that is unused, or else the lowest that fits. Returns 0 if none
  // does.
  uint64_t take(uint64_t size, uint64_t alignment, uint64_t wanted) {
    auto fits = [&](const Holes::value_type &hole, uint64_t at) {
      return size <= hole.second.size && at - hole.first <= hole.second.size - size;
    };
    uint64_t at = wanted;
    auto hole = containing(holes_, at);
    if (hole == holes_.end() || at % alignment || !fits(*hole, at)) {
      hole = std::find_if(holes_.begin(), holes_.end(), [&](const auto &each) {
        return fits(each, round_up(each.first, alignment));
      });
      if (hole == holes_.end()) return 0;
      at = round_up(hole->first, alignment);
    }
    uint64_t end = hole->first + hole->second.size;
    hole->second.size = at - hole->first;
    if (hole->second.size == 0) holes_.erase(hole);
    if (at + size < end) holes_[at + size] = {end - at - size};
    return at;
  }

  void give_back(uint64_t address, uint64_t size) {
    auto hole = holes_.emplace(address, Hole{size}).first;
    join_next(hole);
    if (hole != holes_.begin()) join_next(std::prev(hole));
  }

 private:
  struct Hole {
    uint64_t size;
  };
  using Holes = std::map<uint64_t, Hole>;

  void join_next(Holes::iterator hole) {
    auto next = std::next(hole);
    if (next == holes_.end() || hole->first + hole->second.size != next->first) return;
    hole->second.size += next->second.size;
    holes_.erase(next);
  }

  Holes holes_{{FIRST, {BYTES}}};
};

#endif
