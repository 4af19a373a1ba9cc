/* The footprint of a trace on `sim` when its streams run behind the program, as a GPU's do.
 *
 * Each row queues a piece of work on its stream, natively, so that the pool does not see it, and
 * that work finishes a fixed number of rows later. */
#include "bench.h"
#include "trace.h"

enum { MAX_LIVE_BLOCKS = 1 << 20 };

typedef struct {
  pond_device_t *device;
  pond_pool_t *pool;
  pond_stream_t *streams[TRACE_MAX_STREAMS];
  void **blocks;
} player_t;

static void do_nothing(void *arg) { (void)arg; }

/* Returns the native stream on which the row's work is queued. */
static void *play(player_t *player, const trace_row_t *row) {
  pond_stream_t **stream = &player->streams[row->stream];
  if (row->stream && !*stream) must(pond_stream_create(player->device, stream));
  void *native = pond_stream_native(*stream);
  must(pond_sim_stream_launch(player->device, native, do_nothing, NULL));
  void **block = &player->blocks[row->slot];
  if (row->kind == TRACE_ALLOC) {
    must(pond_pool_alloc(player->pool, row->bytes, *stream, block));
  } else {
    must(pond_pool_free(player->pool, *block, *stream));
    *block = NULL;
  }
  return native;
}

static void run(trace_t *trace, size_t lag) {
  player_t player = {.blocks = must_calloc(MAX_LIVE_BLOCKS, sizeof(void *))};
  must(pond_sim_create(NULL, &player.device));
  must(pond_pool_create(player.device, NULL, &player.pool));
  void **queued = must_calloc(lag + 1, sizeof *queued);

  size_t rows = 0;
  for (trace_row_t row; trace_next(trace, &row);) {
    if (row.kind != TRACE_ALLOC && row.kind != TRACE_FREE) continue;
    if (row.slot >= MAX_LIVE_BLOCKS) {
      fprintf(stderr, "%s: too many live blocks\n", trace_name(trace));
      exit(2);
    }
    queued[rows++ % (lag + 1)] = play(&player, &row);
    if (rows > lag) must(pond_sim_advance(player.device, queued[rows % (lag + 1)], 1));
  }
  if (trace_error(trace)) {
    fprintf(stderr, "%s\n", trace_error(trace));
    exit(2);
  }
  pond_pool_stats_t stats = stats_of(player.pool);
  printf("| %zu | %.3f | %.1f |\n", lag,
         (double)stats.peak_committed_bytes / (double)stats.peak_live_bytes,
         (double)stats.moved_bytes / (1 << 30));

  for (size_t i = 0; i < MAX_LIVE_BLOCKS; i++) {
    must(pond_pool_free(player.pool, player.blocks[i], NULL));
  }
  for (size_t i = 0; i < TRACE_MAX_STREAMS; i++) pond_stream_release(player.streams[i]);
  pond_pool_release(player.pool);
  pond_device_release(player.device);
  free(player.blocks);
  free(queued);
}

int main(int argc, char **argv) {
  if (argc != 2) {
    fprintf(stderr, "usage: %s TRACE\n", argv[0]);
    return 2;
  }
  static const size_t lags[] = {0, 10, 100, 1000, 10000, 1000000};
  printf("| Lag, in rows | Footprint | GiB moved |\n|--:|--:|--:|\n");
  for (size_t i = 0; i < sizeof lags / sizeof *lags; i++) {
    trace_t *trace = trace_open(argv[1]);
    if (!trace) {
      perror(argv[1]);
      return 2;
    }
    run(trace, lags[i]);
    trace_close(trace);
  }
  return 0;
}
