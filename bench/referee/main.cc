// Usage: referee CONTESTANT.so TRACE
//
// Prints a line of JSON about the trace. Then, for each line "CAPACITY PASSES CHECKED" of standard
// input, it replays the trace in a fresh process and prints the figures, or null if the contestant
// ran out of memory. A crash or a fault ends it, with status 1.
#include <dlfcn.h>
#include <err.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cinttypes>
#include <cstdio>
#include <iostream>

#include "checker.h"
#include "replay.h"

namespace {

template <class Function>
void look_up(void *library, const char *name, Function *out_function) {
  *out_function = reinterpret_cast<Function>(dlsym(library, name));
  if (!*out_function) errx(2, "%s", dlerror());
}

Contestant load(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  if (!library) errx(2, "%s", dlerror());
  Contestant contestant;
  look_up(library, "contestant_create", &contestant.create);
  look_up(library, "contestant_alloc", &contestant.alloc);
  look_up(library, "contestant_free", &contestant.free);
  look_up(library, "contestant_destroy", &contestant.destroy);
  return contestant;
}

void print(const std::optional<Figures> &figures) {
  if (!figures) {
    puts("null");
    return;
  }
  printf("{\"peak_physical_bytes\": %" PRIu64 ", \"pages_mapped\": %" PRIu64
         ", \"nanoseconds\": %" PRIu64 "}\n",
         figures->peak_physical_bytes, figures->pages_mapped, figures->nanoseconds);
}

void answer(const Contestant &contestant, const calls_t &calls, const Request &request) {
  pid_t child = fork();
  if (child < 0) err(2, "fork");
  if (child == 0) {
    print(replay(contestant, calls, request));
    _exit(0);
  }
  int status;
  waitpid(child, &status, 0);
  require(!WIFSIGNALED(status), "The contestant crashed.");
  if (status != 0) _exit(1);
}

}  // namespace

int main(int argc, char **argv) {
  if (argc != 3) errx(2, "usage: referee CONTESTANT.so TRACE");
  setlinebuf(stdout);
  const calls_t calls = calls_read(argv[2]);
  const Contestant contestant = load(argv[1]);
  printf("{\"peak_live_bytes\": %" PRIu64 ", \"steady_steps\": %zu, \"steady_calls\": %td}\n",
         calls.peak_live_bytes, calls.steady_steps, calls.leftovers - calls.steady);
  for (Request request; std::cin >> request.capacity >> request.passes >> request.checked;) {
    answer(contestant, calls, request);
  }
  _exit(0);  // the contestant's static destructors never saw it start
}
