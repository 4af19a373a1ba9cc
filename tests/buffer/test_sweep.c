/* One script of every kind of call, run with each of its heap allocations and each of its driver
 * calls failing in turn. A call that reports the fault is repeated and must then succeed, so
 * whatever it had lost, locked or half done would show. */
#include <string.h>

#include "buffer/dlpack_abi.h"
#include "buffer/kit.h"

typedef enum { HEAP, DRIVER } fault_t;

enum { ALL_CALLS = 2 * POND_SIM_CALL_STREAM - 1, MOST_FAULTS = 2000 };

typedef struct {
  bool on_host, native;
  fault_t fault;
  uint64_t faults_before;

  pond_device_t *device;
  pond_pool_t *pool;
  pond_stream_t *a, *b;
  pond_shape_t *word, *half, *nested;
  pond_buffer_t *x, *y, *part, *tuple, *copy, *output, *imported;
  pond_event_t *start, *verdict, *fetch, *all;

  uint8_t foreign[8], result[12];
  atomic_int kernels, deletions, early_deletions, callbacks;
} run_t;

static uint64_t faults(const run_t *run) {
  uint64_t all = heap_stats().injected_failures;
  if (run->fault == DRIVER) all = sim_stats(run->device).injected_failures;
  return all - run->faults_before;
}

static void arm(run_t *run, uint64_t skip, uint64_t count) {
  if (run->fault == HEAP) heap_fail(skip, count);
  if (run->fault == DRIVER) assert_ok(pond_sim_fail(run->device, ALL_CALLS, skip, count));
}

/* Whether a call has to be repeated. If so, the fault must be why, and it now ends. */
static bool was_hit(run_t *run, pond_status_t status) {
  if (status == POND_OK) return false;
  assert_true(*pond_last_error());
  if (status != POND_OUT_OF_MEMORY && (run->fault == HEAP || status != POND_DEVICE_ERROR)) {
    assert_ok(status);
  }
  assert_at_least(faults(run), 1);
  arm(run, 0, 0);
  return true;
}

/* A driver that fails when asked about an event fails that event for good, and so what follows. */
static pond_status_t unless_lost(const run_t *run, pond_status_t status) {
  return run->fault == DRIVER && faults(run) && status == POND_DEVICE_ERROR ? POND_OK : status;
}

#define STEP(call) \
  if (was_hit(run, call)) assert_ok(call)
#define STEP_ON_OUTCOME(call) \
  if (was_hit(run, call)) assert_ok(unless_lost(run, call))

static void count_kernel(void *run) { ((run_t *)run)->kernels++; }

static void give_verdict(void *arg) {
  run_t *run = arg;
  pond_event_complete(run->verdict, POND_OK, NULL);
  count_kernel(run);
}

static void count_deletion(void *run) { ((run_t *)run)->deletions++; }

static void delete_foreign(void *address, void *arg) {
  (void)address;
  run_t *run = arg;
  run->early_deletions += run->kernels < 2;
  count_deletion(run);
}

static void count_callback(pond_status_t status, void *run) {
  (void)status;
  ((run_t *)run)->callbacks++;
}

static void make_buffers(run_t *run) {
  const pond_memory_t memory = {sizeof memory, run->device,    run->foreign, 8,   0,
                                NULL,          delete_foreign, run,          NULL};
  STEP(pond_event_create(&run->start));
  STEP(pond_stream_wait_event(run->a, run->start));
  succeed(run->start);
  STEP(pond_buffer_create(run->pool, run->word, run->a, &run->x));
  STEP(pond_buffer_copy_from_host(run->x, "abcdefgh", 8, run->a, NULL));
  STEP(pond_buffer_create_view(run->x, 4, run->half, &run->part));
  STEP(pond_buffer_wrap(&memory, run->word, &run->y));
  pond_buffer_t *inner;
  STEP(pond_buffer_create_tuple(run->pool, 1, &run->y, run->b, &inner));
  pond_buffer_t *elements[] = {run->part, inner};
  STEP(pond_buffer_create_tuple(run->pool, 2, elements, run->a, &run->tuple));
  pond_buffer_release(inner);
  STEP(pond_buffer_create(run->pool, run->nested, run->b, &run->copy));
  STEP(pond_buffer_copy(run->copy, run->tuple, run->b, NULL));
  assert_ok(pond_buffer_on_delete(run->copy, count_deletion, run));
}

static void donate(run_t *run) {
  pond_argument_t arguments[] = {{.buffer = run->copy, .access = POND_DONATE},
                                 {.buffer = run->tuple, .access = POND_READ}};
  pond_launch_t *launch;
  pond_buffer_t *outputs[2];
  STEP(pond_launch_begin(run->b, 2, arguments, &launch));
  pond_launch_abort(launch);
  STEP(pond_event_create(&run->verdict));
  STEP(pond_launch_begin(run->a, 2, arguments, &launch));
  STEP(pond_stream_launch(run->a, give_verdict, run));
  assert_ok(pond_launch_commit(launch, run->verdict, outputs, NULL));
  run->output = outputs[0];
  STEP(pond_buffer_copy_to_host(run->result, run->output, 12, run->a, &run->fetch));
  pond_event_t *events[] = {run->fetch, run->verdict};
  STEP(pond_event_join(2, events, &run->all));
  STEP(pond_event_on_done(run->all, count_callback, run));
  STEP(pond_buffer_add_use(run->tuple, run->all));
}

/* The consumer's kernel is the last user of the adopted memory. */
static void share(run_t *run) {
  struct DLManagedTensorVersioned *tensor = NULL;
  struct DLManagedTensor *legacy = NULL;
  STEP_ON_OUTCOME(pond_buffer_export_dlpack(run->x, run->b, &tensor));
  if (tensor) STEP(pond_buffer_import_dlpack(tensor, run->b, &run->imported));
  STEP(pond_buffer_export_dlpack_legacy(run->y, run->b, &legacy));
  STEP(pond_stream_launch(run->b, count_kernel, run));
  if (run->native) STEP(pond_stream_synchronize(run->b));
  legacy->deleter(legacy);
}

static void release_buffers(run_t *run) {
  pond_buffer_t *buffers[] = {run->x,    run->y,      run->part,    run->tuple,
                              run->copy, run->output, run->imported};
  for (size_t i = 0; i < COUNT_OF(buffers); i++) pond_buffer_release(buffers[i]);
}

static pond_stream_t *make_stream(run_t *run) {
  if (!run->native) return new_stream(run->device);
  void *native;
  assert_ok(pond_sim_stream_create(run->device, &native));
  return import_stream(run->device, native, 0);
}

static void set_up(run_t *run) {
  if (run->on_host) assert_ok(pond_device_open("host", &run->device));
  if (!run->on_host) run->device = new_sim(0);
  run->pool = new_pool(run->device, 0);
  run->a = make_stream(run);
  run->b = make_stream(run);
  assert_ok(pond_shape_parse("u8[8]", &run->word));
  assert_ok(pond_shape_parse("u8[4]", &run->half));
  assert_ok(pond_shape_parse("(u8[4], (u8[8]))", &run->nested));
  memcpy(run->foreign, "12345678", 8);
  run->faults_before = run->fault == HEAP ? heap_stats().injected_failures : 0;
}

static void check_and_take_down(run_t *run) {
  finish(run->a);
  finish(run->b);
  assert_ok(unless_lost(run, await(run->all)));
  if (run->on_host) assert_memory_equal(run->result, "efgh12345678", 12);
  if (run->fault == HEAP) assert_int_equal(run->early_deletions, 0);
  assert_int_equal(run->kernels, 2);

  pond_event_t *events[] = {run->start, run->verdict, run->fetch, run->all};
  for (size_t i = 0; i < COUNT_OF(events); i++) pond_event_release(events[i]);
  pond_shape_release(run->word);
  pond_shape_release(run->half);
  pond_shape_release(run->nested);
  pond_pool_release(run->pool);
  pond_stream_release(run->a);
  pond_stream_release(run->b);
  if (!run->on_host) assert_int_equal(sim_stats(run->device).used_bytes, 0);
  pond_device_release(run->device);
  assert_heap_empties();
  assert_int_equal(run->deletions, 2);
  assert_int_equal(run->callbacks, 1);
}

/* Once with single faults, and once with faults that last until a call reports one. */
static void sweep(run_t model) {
  static const uint64_t lengths[] = {1, UINT64_MAX};
  for (size_t i = 0; i < COUNT_OF(lengths); i++) {
    uint64_t skip = 0;
    for (bool hit = true; hit; skip++) {
      assert_at_most(skip, MOST_FAULTS);
      run_t run = model;
      set_up(&run);
      arm(&run, skip, lengths[i]);
      make_buffers(&run);
      donate(&run);
      share(&run);
      release_buffers(&run);
      hit = faults(&run) > 0;
      arm(&run, 0, 0);
      check_and_take_down(&run);
    }
    assert_at_least(skip, 30);
  }
}

static void each_heap_allocation_fails_on_sim(void **state) {
  (void)state;
  sweep((run_t){.fault = HEAP});
}

static void each_heap_allocation_fails_on_native_streams(void **state) {
  (void)state;
  sweep((run_t){.fault = HEAP, .native = true});
}

static void each_heap_allocation_fails_on_host(void **state) {
  (void)state;
  sweep((run_t){.fault = HEAP, .on_host = true});
}

static void each_driver_call_fails(void **state) {
  (void)state;
  sweep((run_t){.fault = DRIVER});
}

static void each_driver_call_fails_on_native_streams(void **state) {
  (void)state;
  sweep((run_t){.fault = DRIVER, .native = true});
}

/* Asking about work on a long-lived stream can take a new event, and so memory. */
static void a_full_heap_is_not_taken_for_the_end_of_pending_work(void **state) {
  rig_t *rig = *state;
  probe_t *deleter = new_probe();
  pond_buffer_t *buffer = wrap_static(rig, deleter, 0);
  struct DLManagedTensor *tensor;
  assert_ok(pond_buffer_export_dlpack_legacy(buffer, rig->a, &tensor));
  rig_stall(rig, rig->a);
  tensor->deleter(tensor);
  heap_fail(0, UINT64_MAX);
  drop(buffer);
  assert_int_equal(deleter->calls, 0);
  rig_finish(rig);
  assert_int_equal(deleter->calls, 1);
}

static int heal(void **state) {
  (void)state;
  heap_fail(0, 0);
  return 0;
}

int main(void) {
  const struct CMUnitTest sweeps[] = {
      WITH_BOTH(a_full_heap_is_not_taken_for_the_end_of_pending_work),
      cmocka_unit_test_teardown(each_heap_allocation_fails_on_sim, heal),
      cmocka_unit_test_teardown(each_heap_allocation_fails_on_native_streams, heal),
      cmocka_unit_test_teardown(each_heap_allocation_fails_on_host, heal),
      cmocka_unit_test(each_driver_call_fails),
      cmocka_unit_test(each_driver_call_fails_on_native_streams),
  };
  return cmocka_run_group_tests(sweeps, NULL, NULL);
}
