// Follows the live blocks by address and by the physical bytes behind them, so that it also sees
// an overlap through two mappings of one page. A fault ends the process.
#ifndef MILLPOND_BENCH_REFEREE_CHECKER_H
#define MILLPOND_BENCH_REFEREE_CHECKER_H

#include <cstdint>
#include <map>
#include <vector>

// Prints what the contestant did wrong and exits, unless `condition` holds.
void require(bool condition, const char *fault);

class Checker {
 public:
  void allocated(uint64_t address, uint64_t bytes);
  void freed(uint64_t address);
  void revoked(uint64_t address, uint64_t bytes) const;

 private:
  std::map<uint64_t, uint64_t> addresses_, physical_;          // from start to bytes
  std::map<uint64_t, std::vector<uint64_t>> physical_starts_;  // of the block at each address
};

#endif
