#include "replay.h"

#include <cuda.h>
#include <unistd.h>

#include <ctime>
#include <thread>

#include "checker.h"
#include "standin/standin.h"

namespace {

Checker checker;

uint64_t cpu_nanoseconds() {
  timespec now;
  clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &now);
  return static_cast<uint64_t>(now.tv_sec * 1'000'000'000 + now.tv_nsec);
}

// Returns false at the first request that fails. Without the checker, this is the timed loop.
template <bool CHECKED>
__attribute__((noinline)) bool play_calls(Contestant contestant, const call_t *first,
                                          const call_t *end, void **blocks,
                                          const CUstream *streams) {
  for (const call_t *call = first; call != end; call++) {
    void *&block = blocks[call->slot];
    if (call->is_free) {
      if (CHECKED) checker.freed(reinterpret_cast<uint64_t>(block));
      contestant.free(block, call->bytes, streams[call->stream]);
    } else {
      block = contestant.alloc(call->bytes, streams[call->stream]);
      if (!block) return false;
      if (CHECKED) checker.allocated(reinterpret_cast<uint64_t>(block), call->bytes);
    }
  }
  return true;
}

void start_device(const Request &request) {
  standin_set_capacity(request.capacity);
  if (request.checked) {
    standin_on_revoke([](uint64_t address, uint64_t bytes) { checker.revoked(address, bytes); });
  }
  CUcontext context;
  cuDevicePrimaryCtxRetain(&context, 0);
  cuCtxPushCurrent(context);
}

}  // namespace

std::optional<Figures> replay(const Contestant &contestant, const calls_t &calls,
                              const Request &request) {
  // glibc's mutexes and malloc skip their atomics in a process with one thread, which no runtime
  // is.
  std::thread(pause).detach();
  start_device(request);
  std::vector<CUstream> streams(calls.stream_count);
  for (size_t i = 1; i < streams.size(); i++) cuStreamCreate(&streams[i], CU_STREAM_NON_BLOCKING);
  std::vector<void *> blocks(calls.slot_count);
  auto play = [&](const call_t *first, const call_t *end) {
    auto loop = request.checked ? play_calls<true> : play_calls<false>;
    return loop(contestant, first, end, blocks.data(), streams.data());
  };

  require(contestant.create(request.capacity) == 0, "The contestant did not start.");
  Figures figures{};
  for (unsigned pass = 0; pass < request.passes; pass++) {
    if (!play(calls.early, calls.steady)) return {};
    uint64_t pages_before = standin_stats().pages_mapped, start = cpu_nanoseconds();
    if (!play(calls.steady, calls.leftovers)) return {};
    figures.nanoseconds = cpu_nanoseconds() - start;
    figures.pages_mapped = standin_stats().pages_mapped - pages_before;
    figures.peak_physical_bytes = standin_stats().peak_physical_bytes;
    play(calls.leftovers, calls.end);
  }
  contestant.destroy();
  require(standin_stats().invalid_calls == 0, "A memory call broke the driver's rules.");
  require(standin_stats().physical_bytes == 0, "Memory was never given back.");
  return figures;
}
