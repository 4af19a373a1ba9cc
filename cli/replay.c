#include "replay.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "checker.h"

_Static_assert(SIZE_MAX >= UINT64_MAX, "a trace's sizes are passed to the pool as they are");

typedef struct replay_t {
  replay_result_t *result;
  pond_device_t *device;
  pond_pool_t *pool;
  checker_t *checker; /* NULL if the CPU cannot reach the device's memory */
  block_t *blocks;    /* by slot; `ptr` is NULL in a spare one */
  size_t block_capacity;
  pond_stream_t *streams[TRACE_MAX_STREAMS]; /* created at first use; the first stays NULL */
} replay_t;

/* Keeps the first of the worst outcomes. Returns false. */
static bool stop(replay_t *replay, replay_outcome_t outcome, uint64_t line, const char *message) {
  replay_result_t *result = replay->result;
  if (outcome > result->outcome) {
    result->outcome = outcome;
    result->line = line;
    snprintf(result->message, sizeof result->message, "%s", message);
  }
  return false;
}

static bool require(replay_t *replay, uint64_t line, pond_status_t status) {
  return status == POND_OK || stop(replay, REPLAY_FAILED, line, pond_last_error());
}

static bool start(replay_t *replay, uint64_t limit_bytes) {
  pond_device_info_t info = {.struct_size = sizeof info};
  if (!require(replay, 0, pond_device_get_info(replay->device, &info))) return false;
  if (info.flags & POND_DEVICE_HOST_ACCESSIBLE) {
    replay->checker = checker_create();
    if (!replay->checker) return stop(replay, REPLAY_FAILED, 0, "the heap is full");
  }
  pond_pool_options_t options = {.struct_size = sizeof options, .limit_bytes = limit_bytes};
  return require(replay, 0, pond_pool_create(replay->device, &options, &replay->pool));
}

/* Makes sure that the row's stream and slot exist. */
static bool prepare(replay_t *replay, const trace_row_t *row) {
  pond_stream_t **stream = &replay->streams[row->stream];
  if (row->stream != 0 && !*stream &&
      !require(replay, row->line, pond_stream_create(replay->device, stream))) {
    return false;
  }
  if (row->slot < replay->block_capacity) return true;
  size_t capacity = 2 * (size_t)row->slot + 64;
  block_t *blocks = realloc(replay->blocks, capacity * sizeof *blocks);
  if (!blocks) return stop(replay, REPLAY_FAILED, row->line, "the heap is full");
  memset(blocks + replay->block_capacity, 0, (capacity - replay->block_capacity) * sizeof *blocks);
  replay->blocks = blocks;
  replay->block_capacity = capacity;
  return true;
}

static void alloc_block(replay_t *replay, const trace_row_t *row) {
  block_t *block = &replay->blocks[row->slot];
  *block = (block_t){
      .size = row->bytes, .stream = replay->streams[row->stream], .id = row->id, .line = row->line};
  pond_status_t status = pond_pool_alloc(replay->pool, block->size, block->stream, &block->ptr);
  if (status == POND_OUT_OF_MEMORY) {
    replay->result->request_bytes = row->bytes;
    stop(replay, REPLAY_OUT_OF_MEMORY, row->line, pond_last_error());
  } else if (require(replay, row->line, status) && replay->checker) {
    require(replay, row->line, checker_mark(replay->checker, block));
  }
}

static void report_damage(replay_t *replay) {
  const findings_t *findings = checker_findings(replay->checker);
  if (!findings->damaged) return;
  char message[128];
  snprintf(message, sizeof message, "block %" PRIu64 " was overwritten at offset %zu while live",
           findings->block.id, findings->offset);
  stop(replay, REPLAY_FAILED, findings->block.line, message);
}

static void free_block(replay_t *replay, block_t *block, pond_stream_t *stream, uint64_t line) {
  if (replay->checker) {
    require(replay, line, checker_verify(replay->checker, block));
    report_damage(replay);
  }
  if (require(replay, line, pond_pool_free(replay->pool, block->ptr, stream))) block->ptr = NULL;
}

static void play(replay_t *replay, const trace_row_t *row) {
  switch (row->kind) {
    case TRACE_ALLOC:
      if (prepare(replay, row)) alloc_block(replay, row);
      break;
    case TRACE_FREE:
      if (prepare(replay, row)) {
        free_block(replay, &replay->blocks[row->slot], replay->streams[row->stream], row->line);
      }
      break;
    case TRACE_STEP:
      replay->result->in_step = true;
      replay->result->step = row->id;
      break;
  }
}

/* Frees the blocks that are still live, and gathers the figures. */
static void finish(replay_t *replay) {
  replay_result_t *result = replay->result;
  for (size_t slot = 0; slot < replay->block_capacity; slot++) {
    block_t *block = &replay->blocks[slot];
    if (block->ptr) free_block(replay, block, block->stream, block->line);
  }
  if (replay->checker) {
    require(replay, 0, checker_drain(replay->checker));
    report_damage(replay);
    result->marked = true;
    result->verified_pages = checker_findings(replay->checker)->intact_pages;
  }
  result->stats.struct_size = sizeof result->stats;
  require(replay, 0, pond_pool_get_stats(replay->pool, &result->stats));
}

void replay_run(trace_t *trace, pond_device_t *device, uint64_t limit_bytes,
                replay_result_t *out_result) {
  *out_result = (replay_result_t){.outcome = REPLAY_FITTED};
  replay_t replay = {.result = out_result, .device = device};
  if (start(&replay, limit_bytes)) {
    trace_row_t row;
    while (out_result->outcome != REPLAY_FAILED && trace_next(trace, &row)) {
      if (out_result->outcome == REPLAY_FITTED) play(&replay, &row);
    }
    if (trace_error(trace)) stop(&replay, REPLAY_BAD_TRACE, 0, "");
    finish(&replay);
  }
  checker_destroy(replay.checker);
  for (size_t i = 0; i < TRACE_MAX_STREAMS; i++) pond_stream_release(replay.streams[i]);
  pond_pool_release(replay.pool);
  free(replay.blocks);
}
