// The controls of the stand-in driver. They are the referee's; a contestant must not call them.
#ifndef MILLPOND_BENCH_REFEREE_STANDIN_STANDIN_H
#define MILLPOND_BENCH_REFEREE_STANDIN_STANDIN_H

#include <cstdint>

struct standin_stats_t {
  uint64_t physical_bytes, peak_physical_bytes;
  uint64_t pages_mapped;   // by cuMemMap or cuMemAlloc, whatever their size
  uint64_t invalid_calls;  // memory calls that broke the driver's rules
};

// What is behind an address.
struct standin_place_t {
  uint64_t bytes;       // to the end of its mapping; 0 if the device could not write there
  uint64_t physical;    // equal for two addresses exactly when they are the same byte of memory
  uint64_t allocation;  // the start of its cuMemAlloc, or 0 for a cuMemMap
};

extern "C" {
void standin_set_capacity(uint64_t bytes);
standin_stats_t standin_stats();
standin_place_t standin_resolve(uint64_t address);

// `hook` hears of every range that stops being writable. It must not call the driver.
void standin_on_revoke(void (*hook)(uint64_t address, uint64_t bytes));
}

#endif
