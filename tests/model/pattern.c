#include "pattern.h"

#include <string.h>

#include "array.h"
#include "breach.h"

void pattern_write(pattern_t pattern) { memset(pattern.bytes, pattern.value, pattern.size); }

/* Sanitizers check one memcmp() far faster than a loop, so that is only to find the culprit. */
void pattern_verify(pattern_t pattern) {
  const uint8_t *bytes = pattern.bytes;
  if (bytes[0] == pattern.value && memcmp(bytes, bytes + 1, pattern.size - 1) == 0) return;
  size_t at = 0;
  while (at < pattern.size - 1 && bytes[at] == pattern.value) at++;
  breach_note(RULE_ORDER, "byte %zu of the %zu at %p is %#x, not %#x", at, pattern.size,
              (const void *)bytes, bytes[at], pattern.value);
}

typedef struct {
  void (*act)(pattern_t pattern);
  pattern_t pattern;
} job_t;

static void run_job(void *arg) {
  job_t *job = arg;
  job->act(job->pattern);
  free(job);
}

static void launch(pond_stream_t *stream, void (*act)(pattern_t), pattern_t pattern) {
  job_t *job = allocate_zeroed(sizeof *job);
  *job = (job_t){act, pattern};
  EXPECT_OK(pond_stream_launch(stream, run_job, job));
}

void pattern_launch_write(pond_stream_t *stream, pattern_t pattern) {
  launch(stream, pattern_write, pattern);
}

void pattern_launch_verify(pond_stream_t *stream, pattern_t pattern) {
  launch(stream, pattern_verify, pattern);
}

void pattern_verify_copy(pond_stream_t *stream, pattern_t pattern) {
  pattern_t copy = {allocate_zeroed(pattern.size), pattern.size, pattern.value};
  EXPECT_OK(pond_stream_copy(stream, copy.bytes, pattern.bytes, pattern.size));
  pattern_launch_verify(stream, copy);
  EXPECT_OK(pond_stream_launch(stream, free, copy.bytes));
}
