// One replay of a trace through a contestant, over the stand-in driver.
#ifndef MILLPOND_BENCH_REFEREE_REPLAY_H
#define MILLPOND_BENCH_REFEREE_REPLAY_H

#include <optional>

#include "calls.h"
#include "contestant.h"

struct Contestant {
  decltype(&contestant_create) create;
  decltype(&contestant_alloc) alloc;
  decltype(&contestant_free) free;
  decltype(&contestant_destroy) destroy;
};

struct Request {
  uint64_t capacity;
  unsigned passes;  // between two, whatever is live is freed, as between two epochs
  bool checked;
};

struct Figures {
  uint64_t peak_physical_bytes;
  uint64_t pages_mapped, nanoseconds;  // in the steady steps of the last pass
};

// Returns nothing if the contestant ran out of memory. It needs a process of its own, which a
// fault ends.
std::optional<Figures> replay(const Contestant &contestant, const calls_t &calls,
                              const Request &request);

#endif
