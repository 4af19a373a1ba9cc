/* Traces on `sim` when its streams run behind the program, as a GPU's do: in the order of the
 * hooks, and in that of the C API. The referee cannot show this, since there all work finishes at
 * once.
 *
 * Each row queues a piece of work on its stream, natively, so that the pool does not see it, and
 * that work finishes a fixed number of rows later. The measures are the referee's. */
#include <math.h>
#include <string.h>

#include "bench.h"
#include "trace.h"

enum { LAG = 1000, FIRST_STEADY_STEP = 2, PAGE = 2 << 20 };
static const double AMPLE = 4, TIGHT = 1.05, CAPACITY_STEP = 1.0025;

typedef struct {
  trace_row_t *rows;
  size_t count, slots;
  uint64_t peak_live_bytes;
} job_t;

typedef struct {
  pond_device_t *device;
  pond_pool_t *pool;
  pond_hook_t *hook; /* NULL for the C API */
  pond_stream_t *streams[TRACE_MAX_STREAMS];
  struct {
    void *ptr;
    uint32_t stream;
  } * blocks;
  void *queued[LAG + 1]; /* the native streams of the last rows */
  size_t rows;
  uint64_t pages_mapped;
} player_t;

/* Of the steady steps of the last pass. */
typedef struct {
  bool fits;
  double pages, waits, footprint;
} result_t;

static job_t read_job(const char *path) {
  job_t job = {0};
  trace_t *trace = trace_open(path);
  if (!trace) {
    perror(path);
    exit(2);
  }
  for (size_t room = 0;; job.count++) {
    if (job.count == room) {
      trace_row_t *rows = must_calloc(room = 2 * room + 1024, sizeof *rows);
      if (job.rows) memcpy(rows, job.rows, job.count * sizeof *rows);
      free(job.rows);
      job.rows = rows;
    }
    trace_row_t *row = &job.rows[job.count];
    if (!trace_next(trace, row)) break;
    if (row->kind == TRACE_ALLOC && row->slot >= job.slots) job.slots = row->slot + 1;
  }
  if (trace_error(trace) || job.slots == 0) {
    fprintf(stderr, "%s\n", trace_error(trace) ? trace_error(trace) : "The trace has no blocks.");
    exit(2);
  }
  job.peak_live_bytes = trace_pool(trace, 0)->peak_live_bytes;
  trace_close(trace);
  return job;
}

/* ---- Playing ---- */

static void do_nothing(void *arg) { (void)arg; }

static void count_page(pond_device_t *device, void *address, size_t size, void *arg) {
  (void)device, (void)address, (void)size;
  ++*(uint64_t *)arg;
}

static void start(player_t *player, const job_t *job, double capacity, bool is_hooked) {
  uint64_t pages = (uint64_t)(capacity * (double)job->peak_live_bytes) / PAGE + 1;
  pond_sim_options_t device = {.struct_size = sizeof device, .capacity_bytes = pages * PAGE};
  pond_pool_options_t pool = {.struct_size = sizeof pool};
  *player = (player_t){.blocks = must_calloc(job->slots, sizeof *player->blocks)};
  must(pond_sim_create(&device, &player->device));
  must(pond_source_create(player->device, POND_MEMORY_DEVICE, &pool.source));
  must(pond_source_add_visitor(pool.source, count_page, NULL, &player->pages_mapped));
  must(pond_pool_create(player->device, &pool, &player->pool));
  pond_source_release(pool.source);
  if (is_hooked) must(pond_hook_create(player->pool, 0, &player->hook));
}

static void queue_work(player_t *player, uint32_t number) {
  pond_stream_t **stream = &player->streams[number];
  if (number && !*stream) must(pond_stream_create(player->device, stream));
  void *native = player->queued[player->rows++ % (LAG + 1)] = pond_stream_native(*stream);
  must(pond_sim_stream_launch(player->device, native, do_nothing, NULL));
  if (player->rows > LAG)
    must(pond_sim_advance(player->device, player->queued[player->rows % (LAG + 1)], 1));
}

static bool allocate(player_t *player, const trace_row_t *row) {
  queue_work(player, row->stream);
  pond_stream_t *stream = player->streams[row->stream];
  void **ptr = &player->blocks[row->slot].ptr;
  player->blocks[row->slot].stream = row->stream;
  pond_status_t status = player->hook
                             ? pond_hook_alloc(player->hook, row->bytes, pond_stream_native(stream),
                                               POND_HOOK_LONG_LIVED, ptr)
                             : pond_pool_alloc(player->pool, row->bytes, stream, ptr);
  if (status != POND_OUT_OF_MEMORY) must(status);
  return status == POND_OK;
}

static void release(player_t *player, size_t slot) {
  void *ptr = player->blocks[slot].ptr;
  uint32_t stream = player->blocks[slot].stream;
  if (!ptr) return;
  queue_work(player, stream);
  must(player->hook ? pond_hook_free(player->hook, ptr, 0, NULL)
                    : pond_pool_free(player->pool, ptr, player->streams[stream]));
  player->blocks[slot].ptr = NULL;
}

static result_t play_pass(player_t *player, const job_t *job) {
  uint64_t steps = 0, pages = 0, waits = 0;
  bool fits = true;
  for (const trace_row_t *row = job->rows; fits && row < job->rows + job->count; row++) {
    if (row->kind == TRACE_ALLOC) fits = allocate(player, row);
    if (row->kind == TRACE_FREE) release(player, row->slot);
    if (row->kind != TRACE_STEP || row->id < FIRST_STEADY_STEP || steps++ > 0) continue;
    pages = player->pages_mapped;
    waits = stats_of(player->pool).thread_waits;
  }
  pond_pool_stats_t stats = stats_of(player->pool);
  result_t result = {fits, fits ? (double)(player->pages_mapped - pages) / (double)steps : NAN,
                     (double)(stats.thread_waits - waits) / (double)steps,
                     (double)stats.peak_committed_bytes / (double)job->peak_live_bytes};
  for (size_t slot = job->slots; slot-- > 0;) release(player, slot);
  return result;
}

/* Fills in a result for each pass. `capacity` is over the peak of live bytes. */
static void play(const job_t *job, double capacity, bool is_hooked, result_t *results,
                 size_t passes) {
  static player_t player;
  start(&player, job, capacity, is_hooked);
  for (size_t i = 0; i < passes; i++) results[i] = play_pass(&player, job);
  for (size_t i = 0; i < TRACE_MAX_STREAMS; i++) {
    if (player.streams[i]) must(pond_stream_synchronize(player.streams[i]));
    pond_stream_release(player.streams[i]);
  }
  pond_hook_release(player.hook);
  pond_pool_release(player.pool);
  pond_device_release(player.device);
  free(player.blocks);
}

/* ---- The table ---- */

static double smallest_capacity(const job_t *job, bool is_hooked) {
  double capacity = 1;
  for (result_t result = {0}; !result.fits;)
    play(job, capacity *= CAPACITY_STEP, is_hooked, &result, 1);
  return capacity;
}

static void print_row(const char *path, bool is_hooked) {
  job_t job = read_job(path);
  result_t ample[2], tight[2];
  play(&job, AMPLE, is_hooked, ample, 2);
  play(&job, TIGHT, is_hooked, tight, 2);
  const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
  printf("| `%.*s` | %.3f | %.3f | %.1f | %.1f | %.1f | %.1f |\n", (int)strcspn(name, "."), name,
         smallest_capacity(&job, is_hooked), ample[1].footprint, ample[0].pages, ample[1].pages,
         tight[1].pages, tight[1].waits);
  free(job.rows);
}

int main(int argc, char **argv) {
  if (argc < 2) {
    fprintf(stderr, "usage: %s TRACE...\n", argv[0]);
    return 2;
  }
  for (int is_hooked = 1; is_hooked >= 0; is_hooked--) {
    printf(
        "| %s | Smallest capacity | Footprint | Pages, first pass | Settled | Settled, at 1.05 "
        "| Waits there |\n|---|--:|--:|--:|--:|--:|--:|\n",
        is_hooked ? "Through a hook" : "Through the C API");
    for (int i = 1; i < argc; i++) print_row(argv[i], is_hooked);
    printf("\n");
  }
  return 0;
}
