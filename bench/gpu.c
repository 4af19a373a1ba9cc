/* Replays a trace on a GPU through millpond and through the driver's two allocators: those behind
 * cudaMalloc and cudaMallocAsync, or HIP's. No kernels run, so this is the allocators' time alone.
 */
#include <dlfcn.h>
#include <string.h>

#include "bench.h"
#include "trace.h"

typedef enum { MILLPOND, PLAIN, ASYNC, ALLOCATORS } allocator_t;

static struct {
  int (*alloc)(void **, size_t), (*free)(void *);
  int (*alloc_async)(void **, size_t, void *), (*free_async)(void *, void *);
} driver;

static pond_device_t *device;
static pond_stream_t *streams[TRACE_MAX_STREAMS];
static trace_row_t *rows;
static size_t row_count, slot_count;

static void bind_to(void *library, const char *name, void *out_function) {
  void *symbol = library ? dlsym(library, name) : NULL;
  if (!symbol) {
    fprintf(stderr, "%s\n", dlerror());
    exit(1);
  }
  memcpy(out_function, &symbol, sizeof symbol);
}

/* Also makes the first GPU current. Millpond has loaded the library. */
static void bind_driver(bool cuda) {
  void *library = dlopen(cuda ? "libcuda.so.1" : "libamdhip64.so.7", RTLD_NOW | RTLD_NOLOAD);
  if (!library) library = dlopen("libamdhip64.so.6", RTLD_NOW);
  bind_to(library, cuda ? "cuMemAlloc_v2" : "hipMalloc", &driver.alloc);
  bind_to(library, cuda ? "cuMemFree_v2" : "hipFree", &driver.free);
  bind_to(library, cuda ? "cuMemAllocAsync" : "hipMallocAsync", &driver.alloc_async);
  bind_to(library, cuda ? "cuMemFreeAsync" : "hipFreeAsync", &driver.free_async);
  if (!cuda) return;
  int (*retain)(void **, int), (*make_current)(void *);
  void *context;
  bind_to(library, "cuDevicePrimaryCtxRetain", &retain);
  bind_to(library, "cuCtxSetCurrent", &make_current);
  if (retain(&context, 0) || make_current(context)) exit(1);
}

static void load(const char *path) {
  trace_t *trace = trace_open(path);
  size_t room = 0;
  for (trace_row_t row; trace && trace_next(trace, &row);) {
    if (row.kind != TRACE_ALLOC && row.kind != TRACE_FREE) continue;
    if (row_count == room) {
      trace_row_t *larger = must_calloc(room = 2 * room + 1024, sizeof row);
      if (rows) memcpy(larger, rows, row_count * sizeof row);
      free(rows);
      rows = larger;
    }
    rows[row_count++] = row;
    if (row.slot >= slot_count) slot_count = row.slot + 1;
    if (!streams[row.stream]) must(pond_stream_create(device, &streams[row.stream]));
  }
  if (!trace || trace_error(trace) || !row_count) {
    fprintf(stderr, "%s\n",
            trace && trace_error(trace) ? trace_error(trace) : "No trace is there.");
    exit(2);
  }
  trace_close(trace);
}

/* Returns false if it ran out of memory. */
static bool play(allocator_t allocator, pond_pool_t *pool, const trace_row_t *row, void **block) {
  pond_stream_t *stream = streams[row->stream];
  void *native = pond_stream_native(stream), *ptr = *block;
  *block = NULL;
  if (row->kind == TRACE_ALLOC) {
    if (allocator == MILLPOND) return pond_pool_alloc(pool, row->bytes, stream, block) == POND_OK;
    return !(allocator == PLAIN ? driver.alloc(block, row->bytes)
                                : driver.alloc_async(block, row->bytes, native));
  }
  if (allocator == MILLPOND) return pond_pool_free(pool, ptr, stream) == POND_OK;
  return !(allocator == PLAIN ? driver.free(ptr) : driver.free_async(ptr, native));
}

/* Nanoseconds for each row, or 0 if the trace did not fit. */
static double replay(allocator_t allocator, pond_pool_t *pool) {
  void **blocks = must_calloc(slot_count, sizeof *blocks);
  double start = wall_nanoseconds();
  size_t done = 0;
  while (done < row_count && play(allocator, pool, &rows[done], &blocks[rows[done].slot])) done++;
  double each = done == row_count ? (wall_nanoseconds() - start) / (double)done : 0;
  const trace_row_t last = {.kind = TRACE_FREE, .stream = rows[0].stream};
  for (size_t i = 0; i < slot_count; i++) {
    if (blocks[i]) play(allocator, pool, &last, &blocks[i]);
  }
  free(blocks);
  return each;
}

int main(int argc, char **argv) {
  if (argc != 3 || (strcmp(argv[1], "cuda") != 0 && strcmp(argv[1], "hip") != 0)) {
    fprintf(stderr, "usage: %s cuda|hip TRACE\n", argv[0]);
    return 2;
  }
  must(pond_device_open(argv[1], &device));
  bind_driver(strcmp(argv[1], "cuda") == 0);
  load(argv[2]);
  static const char *const names[] = {"millpond", "Malloc", "MallocAsync"};
  printf("%s, in ns for each of %zu calls\n| | First pass | Second pass |\n|---|--:|--:|\n",
         argv[2], row_count);
  for (allocator_t allocator = MILLPOND; allocator < ALLOCATORS; allocator++) {
    pond_pool_t *pool;
    must(pond_pool_create(device, NULL, &pool));
    printf("| %s%s |", allocator == MILLPOND ? "" : argv[1], names[allocator]);
    for (int pass = 0; pass < 2; pass++) {
      double each = replay(allocator, pool);
      if (each > 0) printf(" %.0f |", each);
      if (each == 0) printf(" out of memory |");
    }
    printf("\n");
    must(pond_pool_set_limit(pool, 1)); /* which waits, and gives everything back */
    pond_pool_release(pool);
  }
  for (size_t i = 0; i < TRACE_MAX_STREAMS; i++) pond_stream_release(streams[i]);
  pond_device_release(device);
  free(rows);
  return 0;
}
