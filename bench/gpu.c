/* Replays a trace on a GPU through millpond, or through the driver's pool, which is behind
 * cudaMallocAsync and hipMallocAsync. No kernels run, so this is the allocator's time alone.
 *
 * Standard input has a line "SLOT BYTES" for each call, where 0 bytes frees what is in the slot.
 * So it needs no reader of gzip. It prints a line of JSON. */
#include <dlfcn.h>
#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

#include "bench.h"

enum { PASSES = 3, POOL_RELEASE_THRESHOLD = 4, POOL_RESERVED_HIGH = 6 };

typedef struct {
  size_t slot, bytes;
} call_t;

static call_t *calls;
static size_t call_count, slot_count;

static pond_stream_t *stream;
static pond_pool_t *pool; /* NULL when the driver's is measured */

static struct {
  int (*alloc)(void **, size_t, void *), (*free)(void *, void *);
  int (*default_pool)(void **, int), (*set)(void *, int, void *), (*get)(void *, int, void *);
  void *pool; /* NULL over the double, which has none */
} driver;

static void must_driver(int result) {
  if (result == 0) return;
  fprintf(stderr, "The driver gave error %d.\n", result);
  exit(1);
}

static bool bind_to(void *library, const char *name, void *out_function) {
  void *symbol = library ? dlsym(library, name) : NULL;
  memcpy(out_function, &symbol, sizeof symbol);
  return symbol;
}

static void must_bind(void *library, const char *name, void *out_function) {
  if (bind_to(library, name, out_function)) return;
  fprintf(stderr, "The driver has no %s.\n", name);
  exit(1);
}

static void make_current(void *cuda) {
  int (*retain)(void **, int), (*set)(void *);
  void *context;
  must_bind(cuda, "cuDevicePrimaryCtxRetain", &retain);
  must_bind(cuda, "cuCtxSetCurrent", &set);
  must_driver(retain(&context, 0));
  must_driver(set(context));
}

/* The pool keeps its memory when a stream is synchronized, as PyTorch has it do. */
static void open_drivers_pool(bool cuda) {
  void *library = dlopen(cuda ? "libcuda.so.1" : "libamdhip64.so.7", RTLD_NOW | RTLD_NOLOAD);
  if (!library) library = dlopen("libamdhip64.so.6", RTLD_NOW);
  if (cuda) make_current(library);
  must_bind(library, cuda ? "cuMemAllocAsync" : "hipMallocAsync", &driver.alloc);
  must_bind(library, cuda ? "cuMemFreeAsync" : "hipFreeAsync", &driver.free);
  const char *getter = cuda ? "cuDeviceGetDefaultMemPool" : "hipDeviceGetDefaultMemPool";
  if (!bind_to(library, getter, &driver.default_pool)) return;
  must_bind(library, cuda ? "cuMemPoolSetAttribute" : "hipMemPoolSetAttribute", &driver.set);
  must_bind(library, cuda ? "cuMemPoolGetAttribute" : "hipMemPoolGetAttribute", &driver.get);
  must_driver(driver.default_pool(&driver.pool, 0));
  must_driver(driver.set(driver.pool, POOL_RELEASE_THRESHOLD, &(uint64_t){UINT64_MAX}));
}

static void read_calls(void) {
  size_t room = 0;
  for (char line[64], *rest; fgets(line, sizeof line, stdin); call_count++) {
    if (call_count == room) {
      call_t *larger = must_calloc(room = 2 * room + 1024, sizeof *calls);
      if (calls) memcpy(larger, calls, call_count * sizeof *calls);
      free(calls);
      calls = larger;
    }
    call_t *call = &calls[call_count];
    call->slot = strtoul(line, &rest, 10);
    call->bytes = strtoul(rest, &rest, 10);
    if (*rest != '\n' || call->slot > call_count) {
      fprintf(stderr, "Line %zu is not SLOT BYTES, with slots counted from 0.\n", call_count + 1);
      exit(2);
    }
    if (call->slot >= slot_count) slot_count = call->slot + 1;
  }
}

static void play(size_t bytes, void **block, void *native) {
  if (pool) {
    must(bytes ? pond_pool_alloc(pool, bytes, stream, block)
               : pond_pool_free(pool, *block, stream));
  } else {
    must_driver(bytes ? driver.alloc(block, bytes, native) : driver.free(*block, native));
  }
  if (!bytes) *block = NULL;
}

/* Returns nanoseconds for each call. */
static double replay(void) {
  void **blocks = must_calloc(slot_count, sizeof *blocks), *native = pond_stream_native(stream);
  double start = wall_nanoseconds();
  for (size_t i = 0; i < call_count; i++) play(calls[i].bytes, &blocks[calls[i].slot], native);
  must(pond_stream_synchronize(stream));
  double each = (wall_nanoseconds() - start) / (double)call_count;
  for (size_t i = 0; i < slot_count; i++) {
    if (blocks[i]) play(0, &blocks[i], native);
  }
  must(pond_stream_synchronize(stream));
  free(blocks);
  return each;
}

static bool is_either(const char *word, const char *a, const char *b) {
  return strcmp(word, a) == 0 || strcmp(word, b) == 0;
}

int main(int argc, char **argv) {
  bool usable =
      argc == 3 && is_either(argv[1], "cuda", "hip") && is_either(argv[2], "millpond", "driver");
  if (usable) read_calls();
  if (!call_count) {
    fprintf(stderr, "usage: %s cuda|hip millpond|driver < CALLS\n", argv[0]);
    return 2;
  }
  pond_device_t *device;
  must(pond_device_open(argv[1], &device));
  must(pond_stream_create(device, &stream));
  if (strcmp(argv[2], "millpond") == 0) {
    must(pond_pool_create(device, NULL, &pool));
  } else {
    open_drivers_pool(strcmp(argv[1], "cuda") == 0);
  }
  double passes[PASSES];
  for (int i = 0; i < PASSES; i++) passes[i] = replay();
  uint64_t peak = pool ? stats_of(pool).peak_committed_bytes : 0;
  if (driver.pool) must_driver(driver.get(driver.pool, POOL_RESERVED_HIGH, &peak));
  printf("{\"first_pass_ns\": %.0f, \"last_pass_ns\": %.0f", passes[0], passes[PASSES - 1]);
  if (peak) printf(", \"peak_reserved_bytes\": %" PRIu64, peak);
  printf("}\n");
  pond_pool_release(pool);
  pond_stream_release(stream);
  pond_device_release(device);
  free(calls);
  return 0;
}
