#include "base/clock.h"

#include <errno.h>

#include "base/thread_state.h"

enum { SECOND = 1000000000 };

struct timespec pond_as_timespec(uint64_t nanoseconds) {
  return (struct timespec){(time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
}

uint64_t pond_time_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

void pond_sleep(uint64_t nanoseconds) {
  struct timespec duration = pond_as_timespec(nanoseconds);
  if (nanosleep(&duration, NULL) != 0 && errno == EINTR) pond_thread()->signalled = true;
}
