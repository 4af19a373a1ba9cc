/* Throughput with small blocks on several threads, beside another malloc.
 *
 *   threads [LIBRARY]    the library to preload for that; by default tcmalloc
 *
 * Each figure comes from a fresh process, and the two allocators take turns. */
#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bench.h"

enum { OPERATIONS = 16000000, KEPT = 256, MOST_THREADS = 16, BATCH = 64, PAIRS = 11 };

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

/* Has a new process measure one row: through a preloaded `library`, or with NULL through a pool. */
static double measure_apart(const char *library, const char *blocks, const char *threads) {
  int ends[2], status;
  if (pipe(ends) != 0) exit(1);
  pid_t child = fork();
  if (child == 0) {
    dup2(ends[1], STDOUT_FILENO);
    if (library) setenv("LD_PRELOAD", library, 1);
    execl("/proc/self/exe", "threads", library ? "malloc" : "pool", blocks, threads, NULL);
    _exit(1);
  }
  close(ends[1]);
  char text[32] = "";
  if (read(ends[0], text, sizeof text - 1) <= 0 || waitpid(child, &status, 0) < 0 || status != 0)
    exit(1);
  close(ends[0]);
  return strtod(text, NULL);
}

/* The third and the ninth of eleven ratios enclose the true median with a confidence of 93%. */
static void compare(const char *library, const char *blocks, const char *threads) {
  double ours[PAIRS], theirs[PAIRS], ratios[PAIRS];
  for (size_t i = 0; i < PAIRS; i++) {
    if (i % 2) theirs[i] = measure_apart(library, blocks, threads);
    ours[i] = measure_apart(NULL, blocks, threads);
    if (i % 2 == 0) theirs[i] = measure_apart(library, blocks, threads);
    ratios[i] = ours[i] / theirs[i];
  }
  double ratio = median(ratios, PAIRS);
  printf("| %s | %s | %.0f | %.0f | %.2f (%.2f to %.2f) |\n", blocks, threads, median(ours, PAIRS),
         median(theirs, PAIRS), ratio, ratios[2], ratios[PAIRS - 3]);
}

int main(int argc, char **argv) {
  if (argc == 4) {
    uses_malloc = strcmp(argv[1], "malloc") == 0;
    /* A library that cannot be preloaded is only warned of, and glibc would stand in for it. */
    if (uses_malloc && !dlopen(getenv("LD_PRELOAD"), RTLD_LAZY | RTLD_NOLOAD)) return 1;
    must(pond_device_open("host", &host));
    printf("%f\n", measure(strcmp(argv[2], "Own") == 0 ? keep_own_blocks : swap_blocks,
                           strtoul(argv[3], NULL, 10)));
    pond_device_release(host);
    return 0;
  }
  const char *library = argc > 1 ? argv[1] : "libtcmalloc_minimal.so.4";
  printf("| Blocks | Threads | millpond | %s | Ratio |\n|---|--:|--:|--:|--:|\n", library);
  static const char *const blocks[] = {"Own", "Others'"}, *const threads[] = {"1", "2", "16"};
  for (size_t row = 0; row < 6; row++) compare(library, blocks[row / 3], threads[row % 3]);
  return 0;
}
