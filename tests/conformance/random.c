/* The random stream test. Kernels stamp each block and later check it, the last time just before
 * its free and so long after the pool has it back. A stamp that changes shows two users who share
 * a byte. Kernels dawdle at random, so that a real GPU's streams drift apart. */
#include <stdio.h>
#include <stdlib.h>

#include "rig.h"
#include "support/rng.h"
#include "target.h"
#include "vendor.h"

enum { STREAMS = 5, BLOCKS = 48, USUAL_STEPS = 1500 };

/* Words: address, size, the stamp to find or 0, the stamp to leave, where to report, and a delay.
 * It marks the first word and those at multiples of 4096, which any two overlapping blocks share.
 */
static const char kernel[] =
    "KERNEL void entry(arguments_t a) {\n"
    "  volatile GLOBAL word_t *report = (GLOBAL word_t *)a.words[4];\n"
    "  for (word_t i = 0; i < a.words[5]; i++) (void)report[1];\n"
    "  word_t first = a.words[0], end = first + a.words[1] - 7;\n"
    "  for (word_t at = first / 4096 * 4096 + 4096 * THREAD; at < end; at += 4096 * THREADS) {\n"
    "    GLOBAL word_t *word = (GLOBAL word_t *)(at < first ? first : at);\n"
    "    if (a.words[2] && *word != a.words[2]) report[0] = a.words[2];\n"
    "    *word = a.words[3];\n"
    "  }\n"
    "}\n";

typedef struct {
  pond_stream_t *stream;
  void *foreign; /* the native stream, if the test made it and may destroy it without notice */
} lane_t;

typedef struct {
  void *ptr;
  size_t size, lane; /* that used it last */
  uint64_t stamp;
} block_t;

typedef struct {
  rig_t *rig;
  rng_t rng;
  const target_t *target;
  void *program, *report;
  pond_pool_t *pool;
  lane_t lanes[STREAMS];
  pond_stream_t *collector; /* waits for each stream that ends, so that the test can see it out */
  block_t blocks[BLOCKS];
  uint64_t stamps;
} run_t;

static void restamp(run_t *run, block_t *block) {
  uint64_t delay = rng_percent(&run->rng, 10) ? rng_below(&run->rng, 2000) : 0;
  const call_t call = {{(uintptr_t)block->ptr, block->size, block->stamp, ++run->stamps,
                        (uintptr_t)run->report, delay},
                       {block->ptr, run->report},
                       2};
  run->target->launch(run->program, run->lanes[block->lane].stream, &call);
  block->stamp = run->stamps;
}

/* Hands a block to another stream, as a program must: ordered, and with the last use recorded. */
static void hand_over(run_t *run, block_t *block, size_t to) {
  pond_stream_t *from = run->lanes[block->lane].stream;
  OK(pond_pool_record_use(run->pool, (char *)block->ptr + rng_below(&run->rng, block->size), from));
  OK(pond_stream_wait_stream(run->lanes[to].stream, from));
  block->lane = to;
}

static void open_lane(run_t *run, lane_t *lane) {
  lane->foreign = NULL;
  if (!run->rig->is_gpu || rng_percent(&run->rng, 40)) {
    lane->stream = rig_stream(run->rig);
    return;
  }
  CHECK(!vendor.stream_create(&lane->foreign, (unsigned)rng_below(&run->rng, 2)));
  OK(pond_stream_import(run->rig->device, lane->foreign, (uint32_t)rng_below(&run->rng, 2),
                        &lane->stream));
}

static void close_lane(run_t *run, const lane_t *lane) {
  OK(pond_stream_wait_stream(run->collector, lane->stream));
  pond_stream_release(lane->stream);
  CHECK(!lane->foreign || !vendor.stream_destroy(lane->foreign));
}

static void replace_lane(run_t *run, size_t lane) {
  for (block_t *block = run->blocks; block < run->blocks + BLOCKS; block++) {
    if (block->ptr && block->lane == lane) hand_over(run, block, (lane + 1) % STREAMS);
  }
  close_lane(run, &run->lanes[lane]);
  open_lane(run, &run->lanes[lane]);
}

static void allocate(run_t *run, block_t *block, size_t lane) {
  size_t most = rng_percent(&run->rng, 50) ? 64 << 10 : 5 * MIB;
  *block = (block_t){.size = rng_between(&run->rng, 8, most), .lane = lane};
  pond_status_t status =
      pond_pool_alloc(run->pool, block->size, run->lanes[lane].stream, &block->ptr);
  if (status == POND_OUT_OF_MEMORY) return;
  OK(status);
  CHECK(rig_is_usable(run->rig, block->ptr, block->size));
  restamp(run, block);
}

static void release(run_t *run, block_t *block, size_t lane) {
  restamp(run, block);
  if (lane != block->lane)
    OK(pond_pool_record_use(run->pool, block->ptr, run->lanes[block->lane].stream));
  OK(pond_pool_free(run->pool, block->ptr, run->lanes[lane].stream));
  block->ptr = NULL;
}

static void step(run_t *run) {
  block_t *block = &run->blocks[rng_below(&run->rng, BLOCKS)];
  size_t lane = rng_below(&run->rng, STREAMS);
  uint64_t choice = rng_below(&run->rng, 100);
  if (choice < 6) {
    OK(pond_stream_synchronize(run->lanes[lane].stream));
  } else if (choice < 8) {
    replace_lane(run, lane);
  } else if (choice < 9) {
    OK(pond_pool_trim(run->pool, 0));
  } else if (!block->ptr) {
    allocate(run, block, lane);
  } else if (choice < 20) {
    hand_over(run, block, lane);
    restamp(run, block);
  } else {
    release(run, block, choice < 35 ? lane : block->lane);
  }
}

static uint64_t setting(const char *name, uint64_t usual) {
  const char *text = getenv(name);
  return text ? strtoull(text, NULL, 10) : usual;
}

static void run_program(run_t *run) {
  for (size_t i = 0; i < STREAMS; i++) open_lane(run, &run->lanes[i]);
  for (uint64_t left = setting("MILLPOND_STEPS", USUAL_STEPS); left > 0; left--) step(run);
  for (block_t *block = run->blocks; block < run->blocks + BLOCKS; block++) {
    if (block->ptr) release(run, block, block->lane);
  }
  for (size_t i = 0; i < STREAMS; i++) close_lane(run, &run->lanes[i]);
}

static const char *random_programs_keep_their_data(rig_t *rig) {
  run_t run = {rig, {setting("MILLPOND_SEED", 1)}, .target = target_of(rig->device)};
  if (!run.target) return "it runs no kernels";
  run.collector = rig_stream(rig);
  char source[2048];
  snprintf(source, sizeof source, "%s%s", run.target->prelude, kernel);
  pond_creation_t creation = {.struct_size = sizeof creation};
  if (run.target->compile(&(build_t){source, rig->device, run.collector}, &creation)) {
    fail(creation.message, __FILE__, __LINE__);
  }
  run.program = creation.value;
  OK(pond_source_alloc(rig->source, 16, 0, &run.report, NULL));
  OK(pond_stream_fill(run.collector, run.report, 0, 16));
  OK(pond_stream_synchronize(run.collector));

  /* Tight, and locked memory may have to be tighter. */
  bool locked = rig->way.kind == POND_MEMORY_PINNED && run.target == &host_target;
  run.pool = rig_pool(rig, (locked ? 6 : 40) * MIB);
  run_program(&run);
  CHECK(rig_holds(rig, run.collector, run.report, 16, 0));
  pond_pool_stats_t stats = stats_of(run.pool);
  CHECK(stats.allocations > stats.failures && stats.live_bytes == 0);
  pond_pool_release(run.pool);
  OK(pond_source_free(rig->source, run.report));
  pond_stream_release(run.collector);
  creation.destroy(run.program);
  return NULL;
}

const case_t random_cases[] = {CASE(random_programs_keep_their_data), {0}};
