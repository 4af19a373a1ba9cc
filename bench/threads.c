/* Throughput with small blocks on several threads. With the argument `malloc` it measures whichever
 * malloc the process has instead, so that another can be preloaded. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "bench.h"

enum { OPERATIONS = 8000000, KEPT = 256, MOST_THREADS = 16, BATCH = 64, ROUNDS = 5 };

static bool uses_malloc;
static pond_device_t *host;
static pond_pool_t *pool;
static size_t thread_count;

static void *take(uint64_t *random, pond_stream_t *stream) {
  size_t size = 16 + random_below(random, 2032);
  void *block = uses_malloc ? malloc(size) : NULL;
  if (!uses_malloc) must(pond_pool_alloc(pool, size, stream, &block));
  return block;
}

static void give(void *block, pond_stream_t *stream) {
  if (uses_malloc) free(block);
  if (!uses_malloc) must(pond_pool_free(pool, block, stream));
}

static void *keep_own_blocks(void *seed) {
  uint64_t random = (uintptr_t)seed;
  pond_stream_t *stream;
  must(pond_stream_create(host, &stream));
  void *blocks[KEPT] = {0};
  for (size_t i = 0; i < OPERATIONS / 2 / thread_count; i++) {
    void **slot = &blocks[random_below(&random, KEPT)];
    give(*slot, stream);
    *slot = take(&random, stream);
  }
  for (size_t i = 0; i < KEPT; i++) give(blocks[i], stream);
  pond_stream_release(stream);
  return NULL;
}

/* Each thread fills a batch, swaps it for one that some thread filled earlier, and frees that. */
static _Atomic(void **) mailboxes[MOST_THREADS];

static void *swap_blocks(void *seed) {
  uint64_t random = (uintptr_t)seed;
  void **batch = must_calloc(BATCH, sizeof *batch);
  for (size_t i = 0; i < OPERATIONS / 2 / BATCH / thread_count; i++) {
    for (size_t j = 0; j < BATCH; j++) batch[j] = take(&random, NULL);
    batch = atomic_exchange(&mailboxes[random_below(&random, MOST_THREADS)], batch);
    for (size_t j = 0; j < BATCH; j++) give(batch[j], NULL);
  }
  free(batch);
  return NULL;
}

/* Millions of operations a second. */
static double measure(void *(*work)(void *), size_t count) {
  must(pond_pool_create(host, NULL, &pool));
  for (size_t i = 0; i < MOST_THREADS; i++) mailboxes[i] = must_calloc(BATCH, sizeof(void *));
  pthread_t threads[MOST_THREADS];
  thread_count = count;
  double start = wall_nanoseconds();
  for (size_t i = 0; i < count; i++) pthread_create(&threads[i], NULL, work, (void *)(i + 1));
  for (size_t i = 0; i < count; i++) pthread_join(threads[i], NULL);
  double rate = OPERATIONS / (wall_nanoseconds() - start) * 1e3;
  for (size_t i = 0; i < MOST_THREADS; i++) {
    for (size_t j = 0; j < BATCH; j++) give(mailboxes[i][j], NULL);
    free(mailboxes[i]);
  }
  pond_pool_release(pool);
  return rate;
}

int main(int argc, char **argv) {
  uses_malloc = argc > 1 && strcmp(argv[1], "malloc") == 0;
  must(pond_device_open("host", &host));
  static const size_t counts[] = {1, 2, MOST_THREADS};
  for (int crossing = 0; crossing < 2; crossing++) {
    double rates[3][ROUNDS];
    for (size_t round = 0; round < ROUNDS; round++) {
      for (size_t i = 0; i < 3; i++)
        rates[i][round] = measure(crossing ? swap_blocks : keep_own_blocks, counts[i]);
    }
    double one = median(rates[0], ROUNDS);
    printf("| %s | %s | %.0f |", argc > 2 ? argv[2] : "millpond", crossing ? "others'" : "own",
           one);
    for (size_t i = 1; i < 3; i++)
      printf(" %.0f (%.2f) |", median(rates[i], ROUNDS), median(rates[i], ROUNDS) / one);
    printf("\n");
  }
  pond_device_release(host);
  return 0;
}
