#include "host_run.h"

#include <pthread.h>
#include <time.h>

#include "array.h"
#include "base/bytes.h"
#include "breach.h"
#include "device/device.h"
#include "pattern.h"
#include "structure.h"
#include "support/rng.h"

enum { THREADS = 4, STEPS = 1000, SHELVES = 24, PLACES = 5 };

#define PAGE (2 * POND_MIB)
#define LARGEST_BLOCK (5 * POND_MIB)
#define LEAST_LIMIT (20 * POND_MIB)

typedef struct run_t run_t;

/* A stream, released by whoever lets go of it last. It may well have work queued then. */
typedef struct {
  atomic_uint references;
  run_t *run;
  pond_stream_t *real;
  void *transient; /* its native stream, if it is imported without a promise to live long */
} stream_t;

typedef struct {
  pattern_t pattern; /* what it holds for work queued on `stream` from now on */
  stream_t *stream;  /* NULL if there is no block */
  bool known;        /* the pool knows that `stream` uses it up to the free */
  bool shared;       /* other streams may be reading it */
} block_t;

/* A block lies on a shelf between steps, for any thread to take up. */
typedef struct {
  pthread_mutex_t lock;
  block_t block;
} shelf_t;

typedef struct {
  pthread_mutex_t lock;
  stream_t *stream;
} place_t;

struct run_t {
  pond_device_t *device;
  pond_pool_t *pool;
  shelf_t shelves[SHELVES];
  place_t places[PLACES];

  /* A frugal program asks only for what is sure to fit under the least limit, wherever its blocks
   * lie. So by promise 1 a thread that can wait is never refused. */
  bool frugal;
  _Atomic uint64_t worst_pinned;

  pthread_cond_t stream_ended;
  pthread_mutex_t lock; /* guards the rest */
  size_t open_streams;
};

typedef struct {
  run_t *run;
  rng_t rng;
} actor_t;

static bool percent(actor_t *actor, unsigned chance) { return rng_percent(&actor->rng, chance); }
static uint64_t below(actor_t *actor, uint64_t bound) { return rng_below(&actor->rng, bound); }

/* ---- Streams ---- */

static void count_stream(run_t *run, bool opened) {
  pthread_mutex_lock(&run->lock);
  run->open_streams = opened ? run->open_streams + 1 : run->open_streams - 1;
  pthread_cond_broadcast(&run->stream_ended);
  pthread_mutex_unlock(&run->lock);
}

static void note_stream_ended(void *run) { count_stream(run, false); }

/* The host has no other runtime to borrow a native stream from, so its back end stands in. */
static stream_t *open_stream(actor_t *actor) {
  pond_device_t *device = actor->run->device;
  stream_t *stream = allocate_zeroed(sizeof *stream);
  stream->run = actor->run;
  atomic_init(&stream->references, 1);
  if (percent(actor, 55)) {
    EXPECT_OK(pond_stream_create(device, &stream->real));
  } else {
    if (percent(actor, 65)) EXPECT_OK(device->ops->stream_create(device, &stream->transient));
    EXPECT_OK(pond_stream_import(device, stream->transient, 0, &stream->real));
  }
  count_stream(actor->run, true);
  return stream;
}

static void drop_stream(stream_t *stream) {
  if (atomic_fetch_sub(&stream->references, 1) > 1) return;
  pond_device_t *device = stream->run->device;
  EXPECT_OK(pond_stream_launch(stream->real, note_stream_ended, stream->run));
  pond_stream_release(stream->real);
  if (stream->transient) device->ops->stream_destroy(device, stream->transient);
  free(stream);
}

static stream_t *take_stream(actor_t *actor) {
  place_t *place = &actor->run->places[below(actor, PLACES)];
  pthread_mutex_lock(&place->lock);
  stream_t *stream = place->stream;
  atomic_fetch_add(&stream->references, 1);
  pthread_mutex_unlock(&place->lock);
  return stream;
}

static void replace_stream(actor_t *actor) {
  place_t *place = &actor->run->places[below(actor, PLACES)];
  stream_t *fresh = open_stream(actor);
  pthread_mutex_lock(&place->lock);
  stream_t *old = place->stream;
  place->stream = fresh;
  pthread_mutex_unlock(&place->lock);
  drop_stream(old);
}

static void nap(void *arg) {
  (void)arg;
  nanosleep(&(struct timespec){.tv_nsec = 1000 * 1000}, NULL);
}

static void stall(actor_t *actor) {
  stream_t *stream = take_stream(actor);
  EXPECT_OK(pond_stream_launch(stream->real, nap, NULL));
  drop_stream(stream);
}

static void synchronize(actor_t *actor) {
  stream_t *stream = take_stream(actor);
  EXPECT_OK(pond_stream_synchronize(stream->real));
  drop_stream(stream);
}

/* ---- Allocating and freeing ---- */

static uint64_t most_pages(size_t size) { return pond_round_up(size, PAGE) + PAGE; }

/* Relaxed, so that this orders no threads and hides no race from a sanitizer. */
static bool book(run_t *run, size_t size) {
  uint64_t pages = most_pages(size);
  uint64_t before = atomic_fetch_add_explicit(&run->worst_pinned, pages, memory_order_relaxed);
  return !run->frugal || before + pages <= LEAST_LIMIT;
}

static void unbook(run_t *run, size_t size) {
  atomic_fetch_sub_explicit(&run->worst_pinned, most_pages(size), memory_order_relaxed);
}

static size_t any_size(actor_t *actor) {
  bool large = percent(actor, actor->run->frugal ? 60 : 30);
  return 1 + below(actor, large ? LARGEST_BLOCK : LARGEST_BLOCK >> (2 + below(actor, 16)));
}

/* Gives the block no bytes if there is no room. Only a zeroed one has a value yet. */
static pattern_t allocate(actor_t *actor, pond_stream_t *stream, uint64_t flags, bool can_wait) {
  run_t *run = actor->run;
  size_t size = any_size(actor);
  pond_alloc_options_t options = {.struct_size = sizeof options, .flags = flags};
  if (percent(actor, 10)) options.alignment = UINT64_C(1) << below(actor, 24);
  if (percent(actor, 10)) options.flags |= POND_ALLOC_NEVER_WAIT;
  bool may_fail = !run->frugal || !can_wait || options.flags & POND_ALLOC_NEVER_WAIT;

  void *ptr = NULL;
  if (book(run, size)) {
    pond_status_t status = options.alignment || options.flags
                               ? pond_pool_alloc_with(run->pool, size, stream, &options, &ptr)
                               : pond_pool_alloc(run->pool, size, stream, &ptr);
    EXPECT(RULE_ROOM, status == POND_OK || (status == POND_OUT_OF_MEMORY && may_fail),
           "a request that had room gave status %d: %s", status, pond_last_error());
    EXPECT(RULE_API, (uintptr_t)ptr % pond_max(options.alignment, 64) == 0,
           "%p is not aligned to %" PRIu64, ptr, options.alignment);
  }
  if (!ptr) unbook(run, size);
  return (pattern_t){ptr, size, 0};
}

static void give_back(run_t *run, pattern_t pattern, pond_stream_t *stream) {
  EXPECT_OK(pond_pool_free(run->pool, pattern.bytes, stream));
  unbook(run, pattern.size);
}

/* ---- Launched functions that call the pool ---- */

typedef struct {
  actor_t actor;
  pattern_t pattern;
} errand_t;

static void launch_errand(actor_t *actor, stream_t *stream, void (*function)(void *),
                          pattern_t pattern) {
  errand_t *errand = allocate_zeroed(sizeof *errand);
  *errand = (errand_t){{actor->run, {rng_next(&actor->rng)}}, pattern};
  EXPECT_OK(pond_stream_launch(stream->real, function, errand));
}

static void free_errand(void *arg) {
  errand_t *errand = arg;
  pattern_verify(errand->pattern);
  give_back(errand->actor.run, errand->pattern, NULL);
  free(errand);
}

/* What it needs may be freed behind this very function, and must then be refused. */
static void scratch_errand(void *arg) {
  errand_t *errand = arg;
  pattern_t scratch = allocate(&errand->actor, NULL, POND_ALLOC_ZEROED, false);
  if (scratch.bytes) {
    pattern_verify(scratch);
    scratch.value = errand->pattern.value;
    pattern_write(scratch);
    pattern_verify(scratch);
    give_back(errand->actor.run, scratch, NULL);
  }
  free(errand);
}

static uint8_t any_value(actor_t *actor) { return (uint8_t)rng_between(&actor->rng, 1, UINT8_MAX); }

static void use_scratch(actor_t *actor) {
  stream_t *stream = take_stream(actor);
  launch_errand(actor, stream, scratch_errand, (pattern_t){.value = any_value(actor)});
  drop_stream(stream);
}

/* ---- A block's life ---- */

static void write_block(actor_t *actor, block_t *block) {
  pattern_t *pattern = &block->pattern;
  pattern->value = any_value(actor);
  if (percent(actor, 50)) {
    pattern_launch_write(block->stream->real, *pattern);
  } else {
    EXPECT_OK(pond_stream_fill(block->stream->real, pattern->bytes, pattern->value, pattern->size));
  }
}

static void read_block(actor_t *actor, const block_t *block, const stream_t *stream) {
  if (percent(actor, 85)) {
    pattern_launch_verify(stream->real, block->pattern);
  } else {
    pattern_verify_copy(stream->real, block->pattern);
  }
}

static void record_use(actor_t *actor, const block_t *block, const stream_t *stream) {
  const uint8_t *inside = block->pattern.bytes + below(actor, block->pattern.size);
  EXPECT_OK(pond_pool_record_use(actor->run->pool, inside, stream->real));
}

static void begin_block(actor_t *actor, block_t *block) {
  stream_t *stream = take_stream(actor);
  uint64_t flags = percent(actor, 20) ? POND_ALLOC_ZEROED : 0;
  pattern_t pattern = allocate(actor, stream->real, flags, true);
  if (!pattern.bytes) {
    drop_stream(stream);
    return;
  }
  *block = (block_t){pattern, stream, .known = !stream->transient};
  if (flags) read_block(actor, block, stream);
  write_block(actor, block);
}

static void move_block(actor_t *actor, block_t *block) {
  stream_t *next = take_stream(actor);
  EXPECT_OK(pond_stream_wait_stream(next->real, block->stream->real));
  drop_stream(block->stream);
  block->stream = next;
  block->known = false;
}

/* Nothing but the recorded use keeps the block's next owner behind this reader. */
static void share_block(actor_t *actor, block_t *block) {
  stream_t *reader = take_stream(actor);
  EXPECT_OK(pond_stream_wait_stream(reader->real, block->stream->real));
  bool beforehand = !reader->transient && percent(actor, 50);
  if (beforehand) record_use(actor, block, reader);
  if (percent(actor, 30)) EXPECT_OK(pond_stream_launch(reader->real, nap, NULL));
  read_block(actor, block, reader);
  if (!beforehand) record_use(actor, block, reader);
  drop_stream(reader);
  block->shared = true;
}

static void end_block(actor_t *actor, block_t *block) {
  if (percent(actor, 20)) {
    launch_errand(actor, block->stream, free_errand, block->pattern);
  } else if (percent(actor, 60)) {
    read_block(actor, block, block->stream);
    give_back(actor->run, block->pattern, block->stream->real);
  } else {
    stream_t *other = take_stream(actor);
    read_block(actor, block, block->stream);
    if (!block->known) record_use(actor, block, block->stream);
    give_back(actor->run, block->pattern, other->real);
    drop_stream(other);
  }
  drop_stream(block->stream);
  *block = (block_t){0};
}

static void tend_block(actor_t *actor) {
  shelf_t *shelf = &actor->run->shelves[below(actor, actor->run->frugal ? SHELVES / 4 : SHELVES)];
  block_t *block = &shelf->block;
  pthread_mutex_lock(&shelf->lock);
  if (!block->stream) {
    begin_block(actor, block);
  } else if (percent(actor, 60)) {
    end_block(actor, block);
  } else if (percent(actor, 40)) {
    share_block(actor, block);
  } else if (block->shared || percent(actor, 60)) {
    move_block(actor, block);
  } else {
    read_block(actor, block, block->stream);
    write_block(actor, block);
  }
  pthread_mutex_unlock(&shelf->lock);
}

/* ---- The pool ---- */

static pond_pool_stats_t read_stats(run_t *run) {
  pond_pool_stats_t stats = {.struct_size = sizeof stats};
  EXPECT_OK(pond_pool_get_stats(run->pool, &stats));
  EXPECT(RULE_API,
         stats.live_bytes <= stats.committed_bytes && stats.committed_bytes <= stats.limit_bytes,
         "%" PRIu64 " bytes are live and %" PRIu64 " committed, under a limit of %" PRIu64,
         stats.live_bytes, stats.committed_bytes, stats.limit_bytes);
  return stats;
}

static void check_stats(actor_t *actor) { read_stats(actor->run); }

static void trim(actor_t *actor) {
  EXPECT_OK(pond_pool_trim(actor->run->pool, below(actor, 4) * PAGE));
}

static void set_limit(actor_t *actor) {
  run_t *run = actor->run;
  pond_status_t status = pond_pool_set_limit(run->pool, LEAST_LIMIT + below(actor, 4 * PAGE));
  EXPECT(RULE_ROOM, status == POND_OK || (status == POND_FAILED_PRECONDITION && !run->frugal),
         "a limit that left room gave status %d: %s", status, pond_last_error());
}

/* With no block live, every page must be usable, and then returnable. */
static void check_empty_pool(run_t *run) {
  structure_check(run->pool);
  void *all;
  EXPECT_OK(
      pond_pool_alloc(run->pool, pond_round_down(read_stats(run).limit_bytes, PAGE), NULL, &all));
  EXPECT_OK(pond_pool_free(run->pool, all, NULL));
  EXPECT_OK(pond_pool_trim(run->pool, 0));
  pond_pool_stats_t stats = read_stats(run);
  EXPECT(RULE_API, !stats.live_blocks && !stats.committed_bytes && !stats.reserved_bytes,
         "an empty pool keeps %" PRIu64 " bytes after a trim", stats.committed_bytes);
}

/* ---- The program ---- */

static void *act(void *arg) {
  static const struct {
    void (*take)(actor_t *actor);
    unsigned percent;
  } steps[] = {{tend_block, 81},    {use_scratch, 3}, {stall, 4},     {synchronize, 1},
               {replace_stream, 3}, {trim, 1},        {set_limit, 2}, {check_stats, 5}};
  actor_t *actor = arg;
  for (int i = 0; i < STEPS && !breach_rule(); i++) {
    uint64_t lot = below(actor, 100);
    size_t kind = 0;
    while (lot >= steps[kind].percent) lot -= steps[kind++].percent;
    steps[kind].take(actor);
  }
  return NULL;
}

static void set_up(actor_t *director) {
  run_t *run = director->run;
  pond_pool_options_t options = {.struct_size = sizeof options, .limit_bytes = LEAST_LIMIT};
  if (pond_device_open("host", &run->device) != POND_OK ||
      pond_pool_create(run->device, &options, &run->pool) != POND_OK) {
    abort();
  }
  pthread_mutex_init(&run->lock, NULL);
  pthread_cond_init(&run->stream_ended, NULL);
  for (size_t i = 0; i < SHELVES; i++) pthread_mutex_init(&run->shelves[i].lock, NULL);
  for (size_t i = 0; i < PLACES; i++) {
    pthread_mutex_init(&run->places[i].lock, NULL);
    run->places[i].stream = open_stream(director);
  }
}

static void finish_all_work(actor_t *director) {
  run_t *run = director->run;
  for (size_t i = 0; i < SHELVES; i++) {
    if (run->shelves[i].block.stream) end_block(director, &run->shelves[i].block);
  }
  for (size_t i = 0; i < PLACES; i++) drop_stream(run->places[i].stream);
  pthread_mutex_lock(&run->lock);
  while (run->open_streams) pthread_cond_wait(&run->stream_ended, &run->lock);
  pthread_mutex_unlock(&run->lock);
}

void host_run(uint64_t seed, pond_pool_stats_t *totals) {
  run_t run = {.frugal = seed % 2 == 0};
  actor_t director = {&run, {seed}}, actors[THREADS];
  set_up(&director);
  pthread_t threads[THREADS];
  for (size_t i = 0; i < THREADS; i++) {
    actors[i] = (actor_t){&run, {rng_next(&director.rng)}};
    if (pthread_create(&threads[i], NULL, act, &actors[i]) != 0) abort();
  }
  for (size_t i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
  finish_all_work(&director);

  pond_pool_stats_t stats = read_stats(&run);
  totals->allocations += stats.allocations;
  totals->failures += stats.failures;
  totals->moved_bytes += stats.moved_bytes;
  totals->stream_waits += stats.stream_waits;
  totals->thread_waits += stats.thread_waits;
  check_empty_pool(&run);
  pond_pool_release(run.pool);
  pond_device_release(run.device);
}
