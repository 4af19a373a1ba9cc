/* A trace as an array of calls, which costs almost nothing to walk. */
#ifndef MILLPOND_BENCH_REFEREE_CALLS_H
#define MILLPOND_BENCH_REFEREE_CALLS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
  uint64_t bytes;
  uint32_t slot;   /* where the block's pointer is kept */
  uint16_t stream; /* 0 is the default stream */
  bool is_free;
} call_t;

/* Three runs, one after another: the set-up and the first two steps; the steady steps; and frees of
 * what the trace leaves live, the newest first. */
typedef struct {
  const call_t *early, *steady, *leftovers, *end;
  size_t steady_steps, slot_count, stream_count;
  uint64_t peak_live_bytes;
} calls_t;

/* The array is never freed. A trace that cannot be read ends the process, with status 2. */
calls_t calls_read(const char *path);

#ifdef __cplusplus
}
#endif
#endif
