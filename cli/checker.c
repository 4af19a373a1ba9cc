/* Jobs are handed out from a fixed batch, and the batch is waited for when it is full. That bounds
 * the streams' queues, and since each job keeps its own result until then, nothing needs a lock. */
#include "checker.h"

#include <stdlib.h>

#include "marks.h"

enum { BATCH_JOBS = 256 };

/* The pool grows rather than wait for a stream that lags, so the lag is bounded in bytes too. */
#define BATCH_BYTES ((size_t)1 << 30)

typedef struct job_t {
  block_t block;
  size_t intact_pages;
  bool damaged;
  size_t offset;
} job_t;

struct checker_t {
  findings_t findings;
  size_t job_count, queued_bytes;
  job_t jobs[BATCH_JOBS];
};

static void run_mark(void *arg) {
  const job_t *job = arg;
  marks_write(job->block.ptr, job->block.size, job->block.id);
}

static void run_verify(void *arg) {
  job_t *job = arg;
  job->damaged = !marks_verify(job->block.ptr, job->block.size, job->block.id, &job->offset);
  if (!job->damaged) job->intact_pages = marks_count_pages(job->block.ptr, job->block.size);
}

static void collect(findings_t *findings, const job_t *job) {
  findings->intact_pages += job->intact_pages;
  if (job->damaged && !findings->damaged) {
    findings->damaged = true;
    findings->block = job->block;
    findings->offset = job->offset;
  }
}

static pond_status_t submit(checker_t *checker, const block_t *block, void (*run)(void *)) {
  if (!block->stream) {
    job_t job = {.block = *block};
    run(&job);
    collect(&checker->findings, &job);
    return POND_OK;
  }
  if (checker->job_count == BATCH_JOBS || checker->queued_bytes >= BATCH_BYTES) {
    pond_status_t status = checker_drain(checker);
    if (status != POND_OK) return status;
  }
  job_t *job = &checker->jobs[checker->job_count];
  *job = (job_t){.block = *block};
  pond_status_t status = pond_stream_launch(block->stream, run, job);
  if (status != POND_OK) return status;
  checker->job_count++;
  checker->queued_bytes += block->size;
  return POND_OK;
}

checker_t *checker_create(void) { return calloc(1, sizeof(checker_t)); }

void checker_destroy(checker_t *checker) {
  /* A stream that cannot be waited for may still write to its jobs, so then they have to stay. */
  if (checker && checker_drain(checker) == POND_OK) free(checker);
}

pond_status_t checker_mark(checker_t *checker, const block_t *block) {
  return submit(checker, block, run_mark);
}

pond_status_t checker_verify(checker_t *checker, const block_t *block) {
  return submit(checker, block, run_verify);
}

pond_status_t checker_drain(checker_t *checker) {
  for (size_t i = 0; i < checker->job_count; i++) {
    pond_status_t status = pond_stream_synchronize(checker->jobs[i].block.stream);
    if (status != POND_OK) return status;
  }
  for (size_t i = 0; i < checker->job_count; i++) collect(&checker->findings, &checker->jobs[i]);
  checker->job_count = 0;
  checker->queued_bytes = 0;
  return POND_OK;
}

const findings_t *checker_findings(const checker_t *checker) { return &checker->findings; }
