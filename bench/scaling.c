/* How the cost of a step grows with the number of streams, events, graphs and so on, on `sim`.
 *
 *   scaling [WORDS]     runs only the jobs whose names contain WORDS
 *
 * Each job runs at its size and at ten times that, and has as many steps as it is large. */
#include <stdbool.h>
#include <string.h>

#include "bench.h"

enum { RUNS = 3, KIB = 1 << 10, MIB = 1 << 20 };

static pond_device_t *device;
static pond_pool_t *pool;
static pond_stream_t *first, *second;
static pond_shape_t *shape;

/* Reading the clock costs more than most steps. So the longest one is found in runs of its own. */
static bool times_each_step;
static double elapsed, longest;

static void time_steps(size_t count, void (*step)(size_t i)) {
  double start = cpu_nanoseconds(), before = start;
  for (size_t i = 0; i < count; i++) {
    step(i);
    if (!times_each_step) continue;
    double now = cpu_nanoseconds();
    if (now - before > longest) longest = now - before;
    before = now;
  }
  elapsed += cpu_nanoseconds() - start;
}

/* A job keeps what it has made here, one of each kind for each step. */
static struct {
  void *block;
  pond_stream_t *stream;
  pond_event_t *event;
  pond_graph_t *graph;
  pond_handle_t handle;
} * made;

static void nothing(void *arg) { (void)arg; }

static void *new_block(size_t size, pond_stream_t *stream) {
  void *block;
  must(pond_pool_alloc(pool, size, stream, &block));
  return block;
}

static void free_behind_work(void *block, pond_stream_t *stream) {
  must(pond_stream_launch(stream, nothing, NULL));
  must(pond_pool_free(pool, block, stream));
}

/* ---- Streams ---- */

static void grow_pool(size_t i) { made[i].block = new_block(2 * MIB, first); }

static void add_busy_stream(size_t i) {
  must(pond_stream_create(device, &made[i].stream));
  free_behind_work(new_block(2 * MIB, made[i].stream), made[i].stream);
}

static void busy_streams(size_t count) { time_steps(count, add_busy_stream); }

static void idle_streams(size_t count) {
  for (size_t i = 0; i < count; i++) {
    add_busy_stream(i);
    must(pond_stream_synchronize(made[i].stream));
  }
  time_steps(count, grow_pool);
}

static pond_hook_t *hook;

static void add_hooked_stream(size_t i) {
  must(pond_stream_create(device, &made[i].stream));
  void *native = pond_stream_native(made[i].stream), *block;
  must(pond_hook_alloc(hook, 2 * MIB, native, 0, &block));
  must(pond_hook_free(hook, block, 1, &native));
}

static void hooked_streams(size_t count) {
  must(pond_hook_create(pool, 0, &hook));
  time_steps(count, add_hooked_stream);
  pond_hook_release(hook);
}

static void use_on_new_stream(size_t i) {
  must(pond_stream_create(device, &made[i].stream));
  must(pond_stream_launch(made[i].stream, nothing, NULL));
  must(pond_pool_record_use(pool, made[0].block, made[i].stream));
}

static void streams_of_a_block(size_t count) {
  made[0].block = new_block(2 * MIB, first);
  time_steps(count, use_on_new_stream);
}

/* ---- Pending frees ---- */

static void finish_one_and_grow(size_t i) {
  must(pond_sim_advance(device, pond_stream_native(second), 1));
  pond_stream_t *stream = i % 2 ? first : NULL;
  made[2 * i].block = new_block(6 * MIB, stream);
}

static void pending_frees(size_t count) {
  for (size_t i = 0; i < 2 * count; i++) made[i].block = new_block(4 * MIB, second);
  for (size_t i = 0; i < count; i++) free_behind_work(made[2 * i].block, second);
  time_steps(count, finish_one_and_grow);
}

static void release_busy_pool(size_t i) {
  (void)i;
  const pond_pool_options_t options = {.struct_size = sizeof options,
                                       .limit_bytes = (size_t)8 * MIB};
  pond_pool_t *other;
  void *block;
  must(pond_pool_create(device, &options, &other));
  must(pond_pool_alloc(other, 2 * MIB, first, &block));
  must(pond_stream_launch(first, nothing, NULL));
  must(pond_pool_free(other, block, first));
  pond_pool_release(other);
}

static void released_pools(size_t count) { time_steps(count, release_busy_pool); }

/* ---- Events ---- */

static void wait_and_follow(size_t i) {
  must(pond_event_create(&made[i].event));
  must(pond_stream_wait_event(first, made[i].event));
  must(pond_stream_wait_stream(second, first));
}

static void complete(size_t i) { must(pond_event_complete(made[i].event, POND_OK, NULL)); }

static void awaited_events(size_t count) {
  time_steps(count, wait_and_follow);
  time_steps(count, complete);
}

static pond_buffer_t *sum;

static pond_buffer_t *new_buffer(void) {
  pond_buffer_t *buffer;
  must(pond_buffer_create(pool, shape, first, &buffer));
  return buffer;
}

static void add_pending_input(size_t i) {
  pond_argument_t arguments[] = {{.buffer = new_buffer(), .access = POND_READ},
                                 {.buffer = sum, .access = POND_READ},
                                 {.buffer = new_buffer(), .access = POND_WRITE}};
  must(pond_event_create(&made[i].event));
  must(pond_buffer_define(arguments[0].buffer, 1, &made[i].event));
  pond_launch_t *launch;
  must(pond_launch_begin(i % 2 ? first : second, 3, arguments, &launch));
  must(pond_launch_commit(launch, NULL, NULL, NULL));
  pond_buffer_release(arguments[0].buffer);
  pond_buffer_release(sum);
  sum = arguments[2].buffer;
}

static void pending_inputs(size_t count) {
  sum = new_buffer();
  must(pond_buffer_define(sum, 0, NULL));
  time_steps(count, add_pending_input);
  time_steps(count, complete);
  pond_buffer_release(sum);
}

static void read_on_new_stream(size_t i) {
  pond_launch_t *launch;
  must(pond_stream_create(device, &made[i].stream));
  must(pond_launch_begin(made[i].stream, 1, &(pond_argument_t){.buffer = sum, .access = POND_READ},
                         &launch));
  must(pond_stream_launch(made[i].stream, nothing, NULL));
  must(pond_launch_commit(launch, NULL, NULL, NULL));
}

static void streams_of_a_buffer(size_t count) {
  sum = new_buffer();
  must(pond_buffer_define(sum, 0, NULL));
  time_steps(count, read_on_new_stream);
  pond_buffer_release(sum);
}

/* ---- Graphs ---- */

static void capture(size_t i) {
  must(pond_graph_create(device, &made[i].graph));
  must(pond_graph_begin_capture(made[i].graph, first));
  must(pond_pool_free(pool, new_block(2 * MIB, first), first));
  must(pond_graph_end_capture(made[i].graph));
}

static void capture_and_release(size_t i) {
  capture(i);
  must(pond_graph_release(made[i].graph, first));
  made[i].graph = NULL;
}

static void add_block(size_t i) { made[i].block = new_block(256 * KIB, first); }

static void live_graphs(size_t count) {
  for (size_t i = 0; i < count; i++) add_block(i);
  time_steps(count, capture);
}

static void released_graphs(size_t count) {
  for (size_t i = 0; i < count; i++) add_block(i);
  time_steps(count, capture_and_release);
}

/* ---- Tables ---- */

static void blocks(size_t count) { time_steps(count, add_block); }

static pond_tracker_t *tracker;

static void add_handle(size_t i) {
  pond_buffer_t *buffer = new_buffer();
  must(pond_tracker_register(tracker, buffer, NULL, &made[i].handle));
  pond_buffer_release(buffer);
}

static void handles(size_t count) {
  must(pond_tracker_create(&tracker));
  time_steps(count, add_handle);
  pond_tracker_release(tracker);
}

static pond_resource_manager_t *manager;

typedef struct {
  char text[24];
} name_t;

static name_t name_of(size_t i) {
  name_t name;
  snprintf(name.text, sizeof name.text, "%zu", i);
  return name;
}

static void add_container(size_t i) {
  must(pond_resource_create(manager, name_of(i).text, "type", "name", NULL, NULL, NULL));
}

static void clear_container(size_t i) {
  must(pond_resource_manager_clear(manager, name_of(i).text));
}

static void containers(size_t count) {
  must(pond_resource_manager_create(&manager));
  time_steps(count, add_container);
  time_steps(count, clear_container);
  pond_resource_manager_release(manager);
}

static pond_cache_t *cache;

static pond_status_t compile(void *arg, pond_creation_t *creation) {
  creation->value = arg;
  return POND_OK;
}

static void add_program(size_t i) {
  pond_cache_entry_t *entry;
  must(pond_cache_lookup_or_compile(cache, &i, sizeof i, compile, NULL, &entry));
  pond_cache_entry_release(entry);
}

static void programs(size_t count) {
  const pond_cache_options_t options = {.struct_size = sizeof options, .max_entries = count};
  must(pond_resource_manager_create(&manager));
  must(pond_cache_open(manager, "programs", &options, &cache));
  time_steps(count, add_program);
  pond_cache_release(cache);
  pond_resource_manager_release(manager);
}

/* ---- Running the jobs ---- */

typedef struct {
  const char *name;
  void (*run)(size_t count);
  size_t size;
} job_t;

static void run(const job_t *job, size_t count) {
  must(pond_sim_create(NULL, &device));
  must(pond_pool_create(device, NULL, &pool));
  must(pond_stream_create(device, &first));
  must(pond_stream_create(device, &second));
  made = must_calloc(2 * count, sizeof *made);
  elapsed = longest = 0;
  job->run(count);
  for (size_t i = 0; i < 2 * count; i++) {
    must(pond_graph_release(made[i].graph, first));
    pond_event_release(made[i].event);
    pond_stream_release(made[i].stream);
  }
  for (size_t i = 0; i < 2 * count; i++) must(pond_pool_free(pool, made[i].block, first));
  free(made);
  pond_stream_release(first);
  pond_stream_release(second);
  pond_pool_release(pool);
  pond_device_release(device);
}

static void measure(const job_t *job) {
  double few[RUNS], many[RUNS], pauses[RUNS];
  for (size_t r = 0; r < RUNS; r++) {
    times_each_step = false;
    run(job, job->size);
    few[r] = elapsed / (double)job->size;
    run(job, 10 * job->size);
    many[r] = elapsed / (double)(10 * job->size);
    times_each_step = true;
    run(job, 10 * job->size);
    pauses[r] = longest;
  }
  double low = median(few, RUNS), high = median(many, RUNS);
  printf("| %s | %zu | %.2f | %.2f | %.1f | %.2f |\n", job->name, job->size, low / 1e3, high / 1e3,
         high / low, median(pauses, RUNS) / 1e6);
  fflush(stdout);
}

int main(int argc, char **argv) {
  static const job_t jobs[] = {
      {"Busy streams, each with a freed block", busy_streams, 1000},
      {"Idle streams, beside one that grows the pool", idle_streams, 1000},
      {"Streams through a hook", hooked_streams, 1000},
      {"Streams that use one block", streams_of_a_block, 1000},
      {"Streams that read one buffer", streams_of_a_buffer, 1000},
      {"Pending frees, which finish one by one", pending_frees, 1000},
      {"Released pools with pending work", released_pools, 200},
      {"Pending events that two streams wait for", awaited_events, 1000},
      {"Pending inputs of a chain of launches", pending_inputs, 1000},
      {"Live graphs, and as many blocks", live_graphs, 1000},
      {"Released graphs, and as many blocks", released_graphs, 1000},
      {"Blocks of 256 KiB", blocks, 70000},
      {"Buffers with handles", handles, 70000},
      {"Containers of resources, made and cleared", containers, 70000},
      {"Programs in a compile cache", programs, 70000},
  };
  must(pond_shape_parse("f32[16]", &shape));
  printf(
      "| Number of | N | µs a step at N | At 10 N | Ratio | Longest step at 10 N, ms |\n"
      "|---|--:|--:|--:|--:|--:|\n");
  for (size_t i = 0; i < sizeof jobs / sizeof *jobs; i++) {
    if (argc < 2 || strstr(jobs[i].name, argv[1])) measure(&jobs[i]);
  }
  pond_shape_release(shape);
  return 0;
}
