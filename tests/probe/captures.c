/* What millpond assumes about captures and graphs. */
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#include "busy.h"
#include "driver.h"

static void *capturing, *event;
static uint64_t target, idle_pages;

/* In the global mode, which is PyTorch's default and the strictest. */
static void begin_capture(void) {
  capturing = new_stream();
  target = new_memory(MIB);
  MUST(more.begin_capture, (capturing, CAPTURE_GLOBAL));
  fill(capturing, target, 5, MIB);
}

static void *instantiate(void *graph) {
  void *executable;
  MUST(more.instantiate, (&executable, graph, 0));
  return executable;
}

static void on_another_thread(void *(*function)(void *), void *arg) {
  pthread_t thread;
  if (pthread_create(&thread, NULL, function, arg)) conclude("failed", "no thread was started");
  pthread_join(thread, NULL);
}

/* ---- Calls beside a capture ---- */

typedef int (*calls_t)(void); /* gives the first error */
static int calls_result;

static void *make_calls_relaxed(void *calls) {
  int mode = POND_GPU_CAPTURE_RELAXED;
  device_select(0);
  MUST(api.swap_capture_mode, (&mode));
  if (!calls_result) calls_result = (*(calls_t *)calls)();
  MUST(api.swap_capture_mode, (&mode));
  return NULL;
}

/* Makes the calls on the thread that captures and on another, and concludes if they do harm. */
static void call_beside_a_capture(calls_t calls, const char *outcome_of_harm) {
  void *graph;
  begin_capture();
  make_calls_relaxed(&calls);
  on_another_thread(make_calls_relaxed, &calls);
  int ending = CALL(more.end_capture, (capturing, &graph));
  if (calls_result || ending) {
    conclude(outcome_of_harm, "the calls gave error %d, and the capture %s", calls_result,
             ending ? "was ruined" : "survived");
  }
  MUST(more.graph_launch, (instantiate(graph), capturing));
  if (!holds(capturing, target, 5, MIB)) conclude(outcome_of_harm, "the graph lost its work");
}

static int grow(void) {
  const pond_cu_allocation_t properties = page_properties(0);
  const pond_cu_access_t access = page_access(0);
  uint64_t address, page;
  size_t size = page_size(), left, total;
  int result = CALL(api.memory_info, (&left, &total));
  if (!result) result = CALL(api.cuMemAddressReserve, (&address, size, 0, 0, 0));
  if (!result) result = CALL(api.cuMemCreate, (&page, size, &properties, 0));
  if (!result) result = CALL(api.cuMemMap, (address, size, 0, page, 0));
  return result ? result : CALL(api.cuMemSetAccess, (address, size, &access, 1));
}

static int query(void) { return CALL(api.event_query, (event)); }
static int wait_for_event(void) { return CALL(api.event_synchronize, (event)); }

static int unmap(void) {
  idle_pages += page_size();
  return CALL(api.cuMemUnmap, (idle_pages - page_size(), page_size()));
}

static void record_ordinary_event(void) {
  event = new_event();
  MUST(api.event_record, (event, new_stream()));
  MUST(api.event_synchronize, (event));
}

static void mapping_new_pages_spares_a_capture(void) {
  page_size();
  call_beside_a_capture(grow, "refuted");
}

static void querying_an_ordinary_event_spares_a_capture(void) {
  record_ordinary_event();
  call_beside_a_capture(query, "refuted");
}

static void does_waiting_for_an_ordinary_event_ruin_a_capture(void) {
  record_ordinary_event();
  call_beside_a_capture(wait_for_event, "measured");
  conclude("measured", "no");
}

static void does_unmapping_ruin_a_capture(void) {
  idle_pages = new_mapped_pages(0, 2);
  call_beside_a_capture(unmap, "measured");
  conclude("measured", "no");
}

/* ---- Asking about a capture ---- */

static void *ask_whether_capturing(void *idle) {
  int status = -1;
  CLAIM_WORKS(api.is_capturing, (idle, &status));
  CLAIM(status == POND_GPU_CAPTURE_NONE, "an idle stream is said to capture");
  CLAIM_WORKS(api.is_capturing, (capturing, &status));
  CLAIM(status == POND_GPU_CAPTURE_ACTIVE, "the capture is not seen");
  return NULL;
}

static void *ask_which_capture(void *idle) {
  int status = -1;
  uint64_t id;
  void *graph = NULL;
  CLAIM_WORKS(api.capture_info, (idle, &status, &id, NULL, NULL, NULL));
  CLAIM(status == POND_GPU_CAPTURE_NONE, "an idle stream is said to capture");
  CLAIM_WORKS(api.capture_info, (capturing, &status, &id, &graph, NULL, NULL));
  CLAIM(status == POND_GPU_CAPTURE_ACTIVE && graph, "the capture is not seen");
  return NULL;
}

/* A new thread has no current context. */
static void ask_without_a_context(void *(*ask)(void *)) {
  void *idle = new_stream(), *graph;
  begin_capture();
  on_another_thread(ask, idle);
  CLAIM_WORKS(more.end_capture, (capturing, &graph));
}

static void asking_whether_a_stream_captures_needs_no_context(void) {
  ask_without_a_context(ask_whether_capturing);
}

static void asking_which_capture_a_stream_is_in_needs_no_context(void) {
  ask_without_a_context(ask_which_capture);
}

/* ---- User objects ---- */

static atomic_int deaths;
static void count_death(void *unused) { (void)unused, deaths++; }

/* The destructor runs on a thread of the driver's. */
static bool dies_within(int milliseconds) {
  while (!deaths && milliseconds-- > 0) usleep(1000);
  return deaths;
}

static void *new_graph_with_user_object(void) {
  void *graph, *object;
  uint64_t id;
  int status;
  begin_capture();
  MUST(api.capture_info, (capturing, &status, &id, &graph, NULL, NULL));
  CLAIM_WORKS(api.object_create,
              (&object, (void *)&deaths, count_death, 1, POND_GPU_OBJECT_NO_DESTRUCTOR_SYNC));
  CLAIM_WORKS(api.graph_retain, (graph, object, 1, POND_GPU_OBJECT_MOVE));
  CLAIM_WORKS(more.end_capture, (capturing, &graph));
  return graph;
}

static void a_user_object_dies_after_its_graph_and_executables(void) {
  void *graph = new_graph_with_user_object();
  void *executables[] = {instantiate(graph), instantiate(graph)};
  CLAIM(!dies_within(50), "it died while the graph lived");
  MUST(more.graph_destroy, (graph));
  for (int i = 0; i < 2; i++) {
    CLAIM(!dies_within(100), "it died while an executable lived");
    MUST(more.graph_launch, (executables[i], capturing));
    MUST(api.stream_synchronize, (capturing));
    MUST(more.executable_destroy, (executables[i]));
  }
  CLAIM(dies_within(AMPLE_MS), "it outlived the graph and its executables");
}

static void a_user_object_dies_after_its_graphs_last_launch(void) {
  void *graph = new_graph_with_user_object(), *executable = instantiate(graph);
  MUST(more.graph_destroy, (graph));
  MUST(more.graph_launch, (executable, capturing)); /* a first launch may wait */
  MUST(api.stream_synchronize, (capturing));
  busy_begin(capturing, BY_GATE, AMPLE_MS);
  MUST(more.graph_launch, (executable, capturing));
  MUST(more.executable_destroy, (executable));
  bool died = dies_within(200), destruction_waited = busy_end();
  CLAIM(!died || destruction_waited, "it died while a launch was queued");
  MUST(api.synchronize, ());
  CLAIM(dies_within(AMPLE_MS), "it outlived the last launch");
}

const probe_t capture_probes[] = {
    PROBE(mapping_new_pages_spares_a_capture, ON_CUDA),
    PROBE(querying_an_ordinary_event_spares_a_capture, ON_BOTH),
    PROBE(asking_whether_a_stream_captures_needs_no_context, ON_CUDA),
    PROBE(asking_which_capture_a_stream_is_in_needs_no_context, ON_CUDA),
    PROBE(a_user_object_dies_after_its_graph_and_executables, ON_BOTH),
    PROBE(a_user_object_dies_after_its_graphs_last_launch, ON_BOTH),
    PROBE(does_unmapping_ruin_a_capture, ON_CUDA),
    PROBE(does_waiting_for_an_ordinary_event_ruin_a_capture, ON_BOTH),
    {0},
};
