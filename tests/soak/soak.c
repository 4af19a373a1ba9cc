/* Mixed operations for a long time, with streams, threads and pools that come and go, and forks.
 * What the process holds must be no more in the second half than it was in the first.
 *
 * Usage: soak DEVICE OPERATIONS */
#include <dirent.h>
#include <inttypes.h>
#include <millpond/millpond.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "double/double.h"
#include "support/rng.h"

enum { PERIODS = 10, THREADS = 3, SHIFT = 40000, SLOTS = 256, MIB = 1 << 20 };

#define OK(call) ((call) == POND_OK ? (void)0 : die(#call))

static _Noreturn void die(const char *call) {
  fprintf(stderr, "%s: %s\n", call, pond_last_error());
  _exit(1);
}

static pond_device_t *device;
static pond_pool_t *pool, *host_pool;
static pond_tracker_t *tracker;
static pond_cache_t *cache;
static pond_shape_t *shape;
static _Atomic(void *) passed[SLOTS]; /* blocks that any thread may free */
static _Atomic uint64_t operations;

typedef struct {
  rng_t rng;
  pond_stream_t *stream;
  void *blocks[SLOTS];
  pond_handle_t handles[16];
} worker_t;

/* Each of these returns how many calls of the library it stands for. */

static unsigned replace_block(worker_t *worker) {
  void **slot = &worker->blocks[rng_below(&worker->rng, SLOTS)];
  size_t size = 1 + rng_below(&worker->rng, rng_below(&worker->rng, 200) ? 20000 : 12 * MIB);
  OK(pond_pool_free(pool, *slot, worker->stream));
  OK(pond_pool_alloc(pool, size, worker->stream, slot));
  if (size > MIB) OK(pond_stream_fill(worker->stream, *slot, 1, 4096));
  return 2;
}

static unsigned pass_block(worker_t *worker) {
  void *block;
  OK(pond_pool_alloc(pool, 1 + rng_below(&worker->rng, 3000), NULL, &block));
  OK(pond_pool_free(pool, atomic_exchange(&passed[rng_below(&worker->rng, SLOTS)], block), NULL));
  return 2;
}

static unsigned replace_buffer(worker_t *worker) {
  static const float numbers[16];
  pond_handle_t *handle = &worker->handles[rng_below(&worker->rng, COUNT_OF(worker->handles))];
  pond_argument_t argument = {.access = POND_DONATE};
  pond_launch_t *launch;
  pond_buffer_t *output;
  if (*handle) OK(pond_tracker_unregister(tracker, *handle));
  OK(pond_buffer_create(pool, shape, worker->stream, &argument.buffer));
  OK(pond_buffer_copy_from_host(argument.buffer, numbers, sizeof numbers, worker->stream, NULL));
  OK(pond_launch_begin(worker->stream, 1, &argument, &launch));
  OK(pond_launch_commit(launch, NULL, &output, NULL));
  OK(pond_tracker_register(tracker, output, "soak", handle));
  pond_buffer_release(argument.buffer);
  pond_buffer_release(output);
  return 8;
}

static pond_status_t compile(void *arg, pond_creation_t *creation) {
  (void)arg;
  creation->value = malloc(100);
  creation->destroy = free;
  return POND_OK;
}

static unsigned look_up_program(worker_t *worker) {
  uint64_t key = rng_below(&worker->rng, 2000);
  pond_cache_entry_t *entry;
  OK(pond_cache_lookup_or_compile(cache, &key, sizeof key, compile, NULL, &entry));
  pond_cache_entry_release(entry);
  return 2;
}

static unsigned use_brief_pool(worker_t *worker) {
  pond_pool_t *brief;
  pond_stream_t *stream;
  void *block;
  OK(pond_pool_create(device, NULL, &brief));
  OK(pond_stream_create(device, &stream));
  OK(pond_pool_alloc(brief, 100, stream, &block));
  OK(pond_stream_fill(stream, block, 2, 100));
  OK(pond_pool_free(brief, block, stream));
  pond_pool_release(brief);
  OK(pond_stream_wait_stream(worker->stream, stream));
  pond_stream_release(stream);
  OK(pond_stream_synchronize(worker->stream));
  return 9;
}

static void *work_a_shift(void *seed) {
  worker_t worker = {.rng = {(uintptr_t)seed}};
  OK(pond_stream_create(device, &worker.stream));
  unsigned done = 0;
  while (done < SHIFT) {
    uint64_t choice = rng_below(&worker.rng, 4000);
    done += (choice < 1      ? use_brief_pool
             : choice < 80   ? replace_buffer
             : choice < 400  ? look_up_program
             : choice < 1400 ? pass_block
                             : replace_block)(&worker);
  }
  for (size_t i = 0; i < SLOTS; i++) OK(pond_pool_free(pool, worker.blocks[i], worker.stream));
  for (size_t i = 0; i < COUNT_OF(worker.handles); i++) {
    if (worker.handles[i]) OK(pond_tracker_unregister(tracker, worker.handles[i]));
  }
  OK(pond_stream_synchronize(worker.stream));
  pond_stream_release(worker.stream);
  operations += done;
  return NULL;
}

static void fork_and_allocate(void) {
  pid_t child = fork();
  if (child == 0) {
    void *block;
    OK(pond_pool_alloc(host_pool, 3 * MIB, NULL, &block));
    _exit(pond_pool_free(host_pool, block, NULL) != POND_OK);
  }
  int status = 1;
  if (child < 0 || waitpid(child, &status, 0) != child || status != 0) die("the child");
}

/* ---- Measuring ---- */

enum { RESIDENT_MIB, ADDRESS_GIB, MAPPINGS, DESCRIPTORS, DRIVER_OBJECTS, MEASURES };

static uint64_t count_lines(const char *path) {
  FILE *file = fopen(path, "r");
  uint64_t lines = 0;
  for (int c; file && (c = getc(file)) != EOF;) lines += c == '\n';
  if (!file || fclose(file) != 0) die(path);
  return lines;
}

static void measure(uint64_t *most) {
  char text[128], *rest;
  FILE *file = fopen("/proc/self/statm", "r");
  DIR *folder = opendir("/proc/self/fd");
  if (!file || !folder || !fgets(text, sizeof text, file)) die("/proc");
  uint64_t now[MEASURES] = {
      [ADDRESS_GIB] = (uint64_t)strtoull(text, &rest, 10) * (uint64_t)getpagesize() >> 30,
      [MAPPINGS] = count_lines("/proc/self/maps"),
      [DRIVER_OBJECTS] = double_objects()};
  now[RESIDENT_MIB] = (uint64_t)strtoull(rest, NULL, 10) * (uint64_t)getpagesize() >> 20;
  while (readdir(folder)) now[DESCRIPTORS]++;
  fclose(file);
  closedir(folder);
  for (int i = 0; i < MEASURES; i++) most[i] = now[i] > most[i] ? now[i] : most[i];
}

static void run_period(uint64_t until, uint64_t *most) {
  static uintptr_t seed;
  while (operations < until) {
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
      pthread_create(&threads[i], NULL, work_a_shift, (void *)++seed);
    if (seed % (8 * THREADS) == THREADS) fork_and_allocate();
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    measure(most);
  }
}

static void open_all(const char *name) {
  pond_device_t *host;
  pond_resource_manager_t *manager;
  OK(pond_device_open(name, &device));
  OK(pond_device_open("host", &host));
  OK(pond_default_pool(device, &pool));
  OK(pond_default_pool(host, &host_pool));
  OK(pond_tracker_create(&tracker));
  OK(pond_resource_manager_open("host", &manager));
  OK(pond_cache_open(manager, "soak", NULL, &cache));
  OK(pond_shape_parse("f32[16]", &shape));
}

int main(int argc, char **argv) {
  if (argc != 3) die("usage: soak DEVICE OPERATIONS");
  open_all(argv[1]);
  uint64_t total = strtoull(argv[2], NULL, 10), halves[2][MEASURES] = {{0}};
  printf(
      "| Operations | Resident MiB | Addresses, GiB | Mappings | Descriptors | Driver objects "
      "|\n|--:|--:|--:|--:|--:|--:|\n");
  for (unsigned period = 0; period < PERIODS; period++) {
    uint64_t most[MEASURES] = {0}, *half = halves[period >= PERIODS / 2];
    run_period(total / PERIODS * (period + 1), most);
    printf("| %" PRIu64 " |", operations);
    for (int i = 0; i < MEASURES; i++) {
      printf(" %" PRIu64 " |", most[i]);
      if (most[i] > half[i]) half[i] = most[i];
    }
    printf("\n");
    fflush(stdout);
  }
  /* The slack is for the peak of live bytes, which a longer run pushes up by chance. */
  static const uint64_t slack[MEASURES] = {48, 8, 64, 0, 64};
  bool flat = true;
  for (int i = 0; i < MEASURES; i++)
    flat &= halves[1][i] <= halves[0][i] + (i == DESCRIPTORS ? 0 : halves[0][i] / 8) + slack[i];
  puts(flat ? "Flat." : "Something has grown.");
  return !flat;
}
