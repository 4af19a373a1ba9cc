/* The public calls on a simulated device, each judged against what the headers promise of it.
 *
 * The judge knows the arguments, the results and the driver calls, and nothing of how a pool works.
 * It takes every piece of work to use every block that it is entitled to, as a pool must. A call
 * may fail if the device was made to fail during it, and must then have changed nothing. */
#ifndef TESTS_RANDOM_CHECKED_H
#define TESTS_RANDOM_CHECKED_H

#include <millpond/millpond.h>

#include "watch.h"

typedef struct {
  pond_stream_t *real; /* NULL for the default stream as pools know it */
  void *handle;
  bool long_lived;
} stream_t;

typedef struct block_t block_t;

typedef struct pool_t {
  pond_pool_t *real; /* NULL once it is released and has no live block */
  bool released;
  account_t account;
  ARRAY(block_t) blocks;
  pond_pool_stats_t expected;
  struct pool_t *next;
} pool_t;

/* What has happened, so that a test can tell that it reached the cases that it is meant to. */
typedef struct {
  uint64_t allocations, moves, stream_waits, thread_waits, large_pages;
  uint64_t refusals, never_wait_refusals, refused_limits, failed_calls;
  uint64_t reused_handles, busy_releases, late_frees;
} tally_t;

typedef struct {
  watch_t watch;
  pond_device_t *device;
  uint64_t capacity;
  pool_t *pools; /* all that there have been */
  tally_t *tally;
  uint64_t injected; /* the device's count of failures when the call began */
} checker_t;

checker_t *checker_create(uint64_t capacity, sabotage_t sabotage, tally_t *tally);

/* Call it once the pools and streams are released and the blocks freed. Expects no leak. */
void checker_destroy(checker_t *checker);

/* The lane that a stream stands for at the moment, on this thread. */
lane_t *checker_lane(checker_t *checker, const stream_t *stream);

/* These two leave `real` NULL if they fail. */
void checked_stream_create(checker_t *checker, stream_t *stream);
void checked_stream_import(checker_t *checker, stream_t *stream, void *handle, uint32_t flags);
void checked_stream_release(checker_t *checker, stream_t *stream);
void checked_launch(checker_t *checker, const stream_t *stream);
void checked_wait_stream(checker_t *checker, const stream_t *stream, const stream_t *other);
void checked_synchronize(checker_t *checker, const stream_t *stream);
void checked_finish_all_work(checker_t *checker);

/* The checker owns the result. Blocks are named by their index in `blocks`. */
pool_t *checked_pool_create(checker_t *checker, uint64_t limit);
void checked_pool_release(checker_t *checker, pool_t *pool);
void checked_alloc(checker_t *checker, pool_t *pool, uint64_t size, const stream_t *stream,
                   pond_alloc_options_t options);
void checked_free(checker_t *checker, pool_t *pool, size_t index, const stream_t *stream);
/* The stream that a block was allocated on, or NULL if that has been released. */
const stream_t *checked_block_stream(const pool_t *pool, size_t index);
/* `offset` is taken modulo the block's size. */
void checked_record_use(checker_t *checker, pool_t *pool, size_t index, uint64_t offset,
                        const stream_t *stream);
void checked_trim(checker_t *checker, pool_t *pool, uint64_t keep);
void checked_set_limit(checker_t *checker, pool_t *pool, uint64_t limit);

#endif
