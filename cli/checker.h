/* Writes and verifies the marks of blocks in stream order, as a model's kernels would use them.
 *
 * Both run on the stream of the block's allocation, even if it is freed on another. The pool
 * promises that a free takes effect after that stream's work too, and this holds it to its word.
 */
#ifndef MILLPOND_CLI_CHECKER_H
#define MILLPOND_CLI_CHECKER_H

#include <millpond/stream.h>
#include <stdbool.h>

typedef struct block_t {
  void *ptr;
  size_t size;
  pond_stream_t *stream; /* of its allocation; NULL is the calling thread */
  uint64_t id, line;     /* of its allocation in the trace */
} block_t;

/* What the verifications that have been waited for found. */
typedef struct findings_t {
  uint64_t intact_pages;
  bool damaged;
  block_t block; /* the first damaged one */
  size_t offset; /* of its first wrong mark */
} findings_t;

typedef struct checker_t checker_t;

/* Returns NULL if the heap is full. */
checker_t *checker_create(void);

/* Waits for the queued work, so its streams must not have been released. NULL does nothing. */
void checker_destroy(checker_t *checker);

/* Both queue their work, and wait for earlier work if much has piled up. */
pond_status_t checker_mark(checker_t *checker, const block_t *block);
pond_status_t checker_verify(checker_t *checker, const block_t *block);

/* Waits for the queued work, and adds its results to the findings. */
pond_status_t checker_drain(checker_t *checker);

const findings_t *checker_findings(const checker_t *checker);

#endif
