/* What the layers above the pool cost, as multiples of a pool's allocation and free.
 *
 * Each operation picks at random among many live objects of its kind, on a stream of `sim`. Rounds
 * of all of them are interleaved, so that the machine's noise falls on each alike. */
#include "bench.h"

enum { ROUNDS = 9, OPERATIONS = 300000, BLOCK_BYTES = 1024 };

typedef struct {
  size_t count;
  pond_device_t *device;
  pond_pool_t *pool;
  pond_stream_t *stream;
  pond_shape_t *shape;
  pond_tracker_t *tracker;
  pond_resource_manager_t *manager;
  pond_cache_t *cache;
  void **blocks;
  pond_buffer_t **buffers;
  pond_handle_t *handles;
} world_t;

static void free_and_allocate(world_t *world, size_t i) {
  must(pond_pool_free(world->pool, world->blocks[i], world->stream));
  must(pond_pool_alloc(world->pool, BLOCK_BYTES, world->stream, &world->blocks[i]));
}

static void free_and_allocate_the_same(world_t *world, size_t i) {
  (void)i;
  free_and_allocate(world, 0);
}

static void resolve(world_t *world, size_t i) {
  pond_buffer_t *buffer;
  must(pond_tracker_resolve(world->tracker, world->handles[i], &buffer));
  pond_buffer_release(buffer);
}

static pond_status_t compile(void *arg, pond_creation_t *creation) {
  creation->value = arg;
  return POND_OK;
}

static void hit(world_t *world, size_t i) {
  const uint64_t key[4] = {i, 1, 2, 3};
  pond_cache_entry_t *entry;
  must(pond_cache_lookup_or_compile(world->cache, key, sizeof key, compile, world, &entry));
  pond_cache_entry_release(entry);
}

static void launch_on(world_t *world, pond_buffer_t *buffer, pond_access_t access) {
  pond_launch_t *launch;
  pond_argument_t argument = {.buffer = buffer, .access = access};
  must(pond_launch_begin(world->stream, 1, &argument, &launch));
  must(pond_launch_commit(launch, NULL, NULL, NULL));
}

/* Ends one life and begins another, so that each step of a life is done once. */
static void live(world_t *world, size_t i) {
  pond_buffer_release(world->buffers[i]);
  must(pond_buffer_create(world->pool, world->shape, world->stream, &world->buffers[i]));
  launch_on(world, world->buffers[i], POND_WRITE);
  launch_on(world, world->buffers[i], POND_READ);
}

static void populate(world_t *world) {
  must(pond_sim_create(NULL, &world->device));
  must(pond_pool_create(world->device, NULL, &world->pool));
  must(pond_stream_create(world->device, &world->stream));
  must(pond_shape_parse("f32[256]", &world->shape));
  must(pond_tracker_create(&world->tracker));
  must(pond_resource_manager_create(&world->manager));
  const pond_cache_options_t options = {.struct_size = sizeof options, .max_entries = world->count};
  must(pond_cache_open(world->manager, "bench", &options, &world->cache));
  world->blocks = must_calloc(world->count, sizeof(void *));
  world->buffers = must_calloc(world->count, sizeof(pond_buffer_t *));
  world->handles = must_calloc(world->count, sizeof(pond_handle_t));

  for (size_t i = 0; i < world->count; i++) free_and_allocate(world, i);
  for (size_t i = 0; i < world->count; i++) hit(world, i);
  for (size_t i = 0; i < world->count; i++) live(world, i);
  for (size_t i = 0; i < world->count; i++) {
    pond_buffer_t *buffer;
    must(pond_buffer_create(world->pool, world->shape, world->stream, &buffer));
    must(pond_tracker_register(world->tracker, buffer, "bench", &world->handles[i]));
    pond_buffer_release(buffer);
  }
}

static void depopulate(world_t *world) {
  for (size_t i = 0; i < world->count; i++) {
    must(pond_pool_free(world->pool, world->blocks[i], world->stream));
    pond_buffer_release(world->buffers[i]);
  }
  free(world->blocks);
  free(world->buffers);
  free(world->handles);
  pond_cache_release(world->cache);
  pond_resource_manager_release(world->manager);
  pond_tracker_release(world->tracker);
  pond_shape_release(world->shape);
  pond_stream_release(world->stream);
  pond_pool_release(world->pool);
  pond_device_release(world->device);
}

static const struct {
  const char *name;
  void (*run)(world_t *world, size_t i);
} operations[] = {
    {"Pool: free and allocate", free_and_allocate},
    {"Pool: the same block each time", free_and_allocate_the_same},
    {"Handle: resolve and release", resolve},
    {"Cache: hit and release", hit},
    {"Buffer: create, write, read, release", live},
};

enum { KINDS = sizeof operations / sizeof *operations };

static void measure(size_t count, double *out_nanoseconds) {
  world_t world = {.count = count};
  populate(&world);
  double times[KINDS][ROUNDS];
  uint64_t random = 1;
  for (size_t round = 0; round < ROUNDS; round++) {
    for (size_t kind = 0; kind < KINDS; kind++) {
      double start = cpu_nanoseconds();
      for (size_t n = 0; n < OPERATIONS; n++)
        operations[kind].run(&world, random_below(&random, count));
      times[kind][round] = (cpu_nanoseconds() - start) / OPERATIONS;
    }
  }
  for (size_t kind = 0; kind < KINDS; kind++) out_nanoseconds[kind] = median(times[kind], ROUNDS);
  depopulate(&world);
}

int main(void) {
  double few[KINDS], many[KINDS];
  measure(10000, few);
  measure(1000000, many);
  printf(
      "| Operation | ns among 10,000 | Ratio | ns among 1,000,000 | Ratio |\n"
      "|---|--:|--:|--:|--:|\n");
  for (size_t kind = 0; kind < KINDS; kind++) {
    printf("| %s | %.0f | %.2f | %.0f | %.2f |\n", operations[kind].name, few[kind],
           few[kind] / few[0], many[kind], many[kind] / many[0]);
  }
  return 0;
}
