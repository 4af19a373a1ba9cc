/* Measures each call of a series: what it costs on an idle device, and whether it waits for a busy
 * one. The series is run many times, and must make the same calls each time. */
#ifndef POND_TESTS_PROBE_METER_H
#define POND_TESTS_PROBE_METER_H

#include "driver.h"

void meter_run(void (*series)(void));
/* Prints `, "calls": [...]` if any were measured. */
void meter_print(void);

/* The stream that is busy during each measured call. Its work is finished after each. */
extern void *busy_stream;
/* Says what is special about the calls that follow, such as their size. */
extern const char *meter_note;

/* Returns how many times to make the call. */
int meter_begin(const void *member, int repeats);
void meter_end(int result);

#define METER_TIMES(times, function, arguments)                                              \
  do {                                                                                       \
    int left_ = meter_begin(&(function), times), result_;                                    \
    do {                                                                                     \
      result_ = INVOKE(function, arguments);                                                 \
    } while (--left_ > 0 && (result_ == POND_GPU_SUCCESS || result_ == POND_GPU_NOT_READY)); \
    meter_end(result_);                                                                      \
  } while (0)
#define METER(function, arguments) METER_TIMES(1, function, arguments)
/* For a call that changes nothing, and may take less time than reading the clock. */
#define METER_QUERY(function, arguments) METER_TIMES(200, function, arguments)

#endif
