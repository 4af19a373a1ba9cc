/* Queued work that writes or verifies every byte of a block in host memory. */
#ifndef TESTS_RANDOM_PATTERN_H
#define TESTS_RANDOM_PATTERN_H

#include <millpond/stream.h>

/* Bytes that all have, or are to have, one value. */
typedef struct {
  uint8_t *bytes;
  size_t size;
  uint8_t value;
} pattern_t;

/* These two act at once. A wrong byte is a breach of RULE_ORDER. */
void pattern_write(pattern_t pattern);
void pattern_verify(pattern_t pattern);

/* The same in launched functions. */
void pattern_launch_write(pond_stream_t *stream, pattern_t pattern);
void pattern_launch_verify(pond_stream_t *stream, pattern_t pattern);

/* Queues a copy to the heap, and a function that verifies the copy. */
void pattern_verify_copy(pond_stream_t *stream, pattern_t pattern);

#endif
