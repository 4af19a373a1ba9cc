/* Time, in nanoseconds on a clock that never goes back. */
#ifndef POND_BASE_CLOCK_H
#define POND_BASE_CLOCK_H

#include <stdint.h>
#include <time.h>

#define POND_NEVER UINT64_MAX

uint64_t pond_time_now(void);
void pond_sleep(uint64_t nanoseconds);
struct timespec pond_as_timespec(uint64_t nanoseconds);

/* The pauses of a loop that polls a driver: short at first, and never more than a millisecond. */
enum { POND_SHORTEST_PAUSE = 16000, POND_LONGEST_PAUSE = 1000000 };
static inline uint64_t pond_longer_pause(uint64_t pause) {
  return pause < POND_LONGEST_PAUSE / 2 ? 2 * pause : POND_LONGEST_PAUSE;
}

#endif
