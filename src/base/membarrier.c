#include "base/membarrier.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static _Atomic enum { UNKNOWN, GRANTED, REFUSED } state;

static bool ask_kernel(int command) {
  int error = errno;
  bool is_done = syscall(SYS_membarrier, command, 0, 0) == 0;
  errno = error;
  return is_done;
}

void pond_membarrier_prepare(void) {
  if (state == UNKNOWN)
    state = ask_kernel(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED) ? GRANTED : REFUSED;
}

bool pond_membarrier_works(void) { return state == GRANTED; }

/* A program may enter a sandbox at any time. A processor holds a store back for microseconds at
 * most, so a long sleep does instead, for the last callers that counted on the kernel. */
void pond_membarrier(void) {
  if (ask_kernel(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) return;
  state = REFUSED;
  struct timespec left = {.tv_nsec = 20000000};
  while (clock_nanosleep(CLOCK_MONOTONIC, 0, &left, &left) == EINTR) {
  }
}
