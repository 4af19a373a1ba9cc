/* Events and buffers on the cuda back end, over the fake driver. */
#include "buffer/dlpack_abi.h"
#include "gpu.h"
#include "support/gate.h"

#define BRIEFLY UINT64_C(1000000)

static pond_event_t *by_hand(void) {
  pond_event_t *event;
  assert_ok(pond_event_create(&event));
  return event;
}

static void complete_and_release(pond_event_t *event) {
  assert_ok(pond_event_complete(event, POND_OK, NULL));
  pond_event_release(event);
}

static pond_event_t *after_new_work(pond_stream_t *stream) {
  pond_event_t *event;
  assert_ok(pond_stream_launch(stream, count_up, NULL)); /* the fake never calls it */
  assert_ok(pond_event_record(stream, &event));
  return event;
}

static pond_event_t *gate_up(pond_stream_t *stream) {
  pond_event_t *event = by_hand();
  assert_ok(pond_stream_wait_event(stream, event));
  return event;
}

static bool runs_to_its_end(pond_stream_t *stream) {
  return fake_stream_run(pond_stream_native(stream));
}

static uint64_t id_of(pond_stream_t *stream) { return fake_stream_id(pond_stream_native(stream)); }

/* ---- Gates ---- */

static void a_stream_waits_on_the_gpu_for_an_event_by_hand(void **state) {
  (void)state;
  pond_event_t *event = gate_up(a);
  assert_ok(pond_stream_wait_stream(b, a));
  assert_false(runs_to_its_end(a));
  assert_false(runs_to_its_end(b));
  assert_ok(pond_event_complete(event, POND_NOT_FOUND, "No such shard."));
  assert_fails(pond_stream_synchronize(b), POND_NOT_FOUND, "No such shard.");
  pond_event_release(event);
}

static void a_gate_is_used_again_before_its_stream_has_passed_it(void **state) {
  (void)state;
  complete_and_release(gate_up(a));
  pond_event_t *second = gate_up(b);
  assert_ptr_equal(fake_cuda.waits[0].word, fake_cuda.waits[1].word);
  assert_true(runs_to_its_end(a));
  assert_false(runs_to_its_end(b));
  complete_and_release(second);
  assert_true(runs_to_its_end(b));
}

static void hundreds_of_gates_open_one_by_one(void **state) {
  (void)state;
  pond_event_t *events[300];
  for (size_t i = 0; i < COUNT_OF(events); i++) events[i] = gate_up(a);
  assert_int_equal(fake_cuda.pinned_blocks, 2);
  for (size_t i = 0; i < COUNT_OF(events); i++) {
    assert_false(runs_to_its_end(a));
    assert_int_equal(inside(a)->finished, i);
    complete_and_release(events[i]);
  }
  assert_true(runs_to_its_end(a));
}

static void a_gate_that_fails_to_close_leaves_the_stream_as_it_was(void **state) {
  (void)state;
  static const char *const calls[] = {"cuMemHostAlloc", "cuStreamWaitValue32_v2"};
  pond_event_t *event = by_hand();
  for (size_t i = 0; i < COUNT_OF(calls); i++) {
    fake_fail(calls[i], 719);
    assert_fails(pond_stream_wait_event(a, event), POND_DEVICE_ERROR, "(error 719)");
    fake_fail(NULL, 0);
    assert_ok(pond_stream_synchronize(a));
  }
  assert_ok(pond_stream_wait_event(a, event));
  assert_false(runs_to_its_end(a));
  complete_and_release(event);
}

static void a_full_gpu_does_not_wait_for_memory_behind_a_gate(void **state) {
  (void)state;
  void *block, *refused;
  assert_ok(pond_pool_alloc(pool, CAPACITY, a, &block));
  pond_event_t *event = gate_up(a);
  assert_ok(pond_pool_free(pool, block, a));
  assert_fails(pond_pool_alloc(pool, CAPACITY, b, &refused), POND_OUT_OF_MEMORY, "");
  assert_fails(pond_pool_set_limit(pool, PAGE), POND_FAILED_PRECONDITION, "not been completed");
  complete_and_release(event);
  assert_ok(pond_pool_alloc(pool, CAPACITY, b, &block));
  assert_ok(pond_pool_free(pool, block, b));
}

static void the_gpu_stays_open_until_its_last_gate_does(void **state) {
  (void)state;
  pond_event_t *event = gate_up(a);
  pond_stream_release(a);
  pond_stream_release(b);
  pond_pool_release(pool);
  pond_device_release(gpu);
  gpu = NULL, pool = NULL, a = b = NULL;
  assert_int_equal(fake_cuda.pinned_blocks, 1);
  pond_event_release(event);
  assert_int_equal(fake_cuda.context_references, 0);
}

/* ---- Waiting, importing and lending ---- */

static void a_timed_wait_polls_and_never_blocks_in_the_driver(void **state) {
  (void)state;
  pond_event_t *event = after_new_work(a);
  assert_fails(pond_event_wait(event, 0), POND_TIMED_OUT, "not done");
  assert_fails(pond_event_wait(event, BRIEFLY), POND_TIMED_OUT, "not done");
  assert_int_equal(inside(a)->finished, 0);
  assert_true(runs_to_its_end(a));
  assert_ok(pond_event_wait(event, BRIEFLY));
  pond_event_release(event);
}

static void a_wait_without_a_timeout_blocks_for_that_event_only(void **state) {
  (void)state;
  pond_event_t *event = after_new_work(a);
  pond_event_release(after_new_work(a));
  assert_ok(pond_event_wait(event, POND_NO_TIMEOUT));
  assert_int_equal(inside(a)->finished, 1);
  pond_event_release(event);
}

static void a_lent_event_is_the_drivers_and_can_be_imported(void **state) {
  (void)state;
  pond_event_t *lender = after_new_work(a), *imported;
  void *native;
  assert_ok(pond_event_native(lender, &native));
  fake_fail("cuStreamWaitEvent", 400);
  assert_fails(pond_event_import(gpu, native, &imported), POND_DEVICE_ERROR, "(error 400)");
  fake_fail(NULL, 0);
  assert_ok(pond_event_import(gpu, native, &imported));
  pond_event_release(lender);
  pond_event_release(after_new_work(a));

  assert_fails(pond_event_wait(imported, 0), POND_TIMED_OUT, "");
  assert_ok(pond_stream_wait_event(b, imported));
  assert_true(runs_to_its_end(b));
  assert_int_equal(inside(a)->finished, 1);
  assert_ok(pond_event_wait(imported, 0));
  pond_event_release(imported);
}

/* ---- Callbacks ---- */

typedef struct {
  gate_t called;
  int calls;
  pond_status_t status, reentry;
  pthread_t thread;
} call_t;

static void note_call(pond_status_t status, void *arg) {
  call_t *call = arg;
  call->calls++;
  call->status = status;
  call->thread = pthread_self();
  call->reentry = pond_pool_trim(pool, 0);
  gate_open(&call->called);
}

static void call_after_new_work(pond_stream_t *stream, call_t *call) {
  gate_init(&call->called);
  pond_event_t *event = after_new_work(stream);
  assert_ok(pond_event_on_done(event, note_call, call));
  pond_event_release(event);
}

static void a_thread_of_the_librarys_runs_callbacks_unasked(void **state) {
  (void)state;
  for (int round = 0; round < 3; round++) { /* it ends when idle, and has to start again */
    call_t first = {0}, second = {0};
    call_after_new_work(a, &first);
    call_after_new_work(b, &second);
    assert_true(runs_to_its_end(b));
    gate_pass(&second.called);
    assert_int_equal(first.calls, 0);
    assert_true(runs_to_its_end(a));
    gate_pass(&first.called);
    assert_true(first.calls == 1 && second.calls == 1);
    assert_true(first.status == POND_OK && first.reentry == POND_OK);
    assert_false(pthread_equal(first.thread, pthread_self()));
  }
}

static void synchronize_returns_after_the_callbacks(void **state) {
  (void)state;
  call_t call = {0};
  call_after_new_work(a, &call);
  assert_ok(pond_stream_synchronize(a));
  assert_int_equal(call.calls, 1);
}

static void a_callback_hears_that_the_gpu_has_failed(void **state) {
  (void)state;
  call_t call = {0};
  call_after_new_work(a, &call);
  fake_fail("cuEventQuery", 700);
  gate_pass(&call.called);
  fake_fail(NULL, 0);
  assert_int_equal(call.status, POND_DEVICE_ERROR);
}

static void streams_of_the_gpu_and_of_the_host_wait_for_each_other(void **state) {
  (void)state;
  pond_device_t *host;
  assert_ok(pond_device_open("host", &host));
  pond_stream_t *worker = new_stream(host);
  pond_event_t *on_gpu = after_new_work(a), *on_host;
  assert_ok(pond_stream_wait_event(worker, on_gpu));
  assert_ok(pond_event_record(worker, &on_host));
  assert_ok(pond_stream_wait_event(b, on_host));
  assert_fails(pond_event_wait(on_host, BRIEFLY), POND_TIMED_OUT, "");
  assert_false(runs_to_its_end(b));

  assert_true(runs_to_its_end(a));
  assert_ok(pond_stream_synchronize(worker));
  assert_true(runs_to_its_end(b));
  pond_event_release(on_gpu);
  pond_event_release(on_host);
  pond_stream_release(worker);
  pond_device_release(host);
}

/* ---- Buffers ---- */

static pond_buffer_t *upload(const float *numbers, pond_stream_t *stream) {
  pond_shape_t *shape;
  pond_buffer_t *buffer;
  assert_ok(pond_shape_parse("f32[4]", &shape));
  assert_ok(pond_buffer_create(pool, shape, stream, &buffer));
  assert_ok(pond_buffer_copy_from_host(buffer, numbers, 16, stream, NULL));
  pond_shape_release(shape);
  return buffer;
}

static void a_donation_is_ordered_on_the_gpu_and_copies_nothing(void **state) {
  (void)state;
  float numbers[4] = {0};
  pond_argument_t argument = {.buffer = upload(numbers, a), .access = POND_DONATE};
  uint64_t address = fake_cuda.last_to;
  pond_launch_t *launch;
  pond_buffer_t *output;
  assert_ok(pond_launch_begin(b, 1, &argument, &launch));
  assert_int_equal((uintptr_t)argument.address, address);
  assert_int_equal(inside(b)->waited_for, id_of(a));
  assert_ok(pond_stream_fill(b, argument.address, 1, 16));
  assert_ok(pond_launch_commit(launch, NULL, &output, NULL));
  pond_buffer_release(argument.buffer);
  assert_int_equal(inside(b)->queued, 2);

  assert_ok(pond_buffer_copy_to_host(numbers, output, 16, a, NULL));
  assert_int_equal(inside(a)->waited_for, id_of(b));
  assert_int_equal(fake_cuda.last_from, address);
  int deletions = 0;
  assert_ok(pond_buffer_on_delete(output, count_up, &deletions));
  pond_buffer_release(output);
  assert_int_equal(inside(a)->finished + inside(b)->finished, 0);
  assert_int_equal(deletions, 0);
  assert_ok(pond_stream_synchronize(b));
  assert_ok(pond_stream_synchronize(a));
  assert_int_equal(deletions, 1);
}

static void a_dlpack_tensor_names_its_gpu(void **state) {
  (void)state;
  const float numbers[4] = {0};
  pond_buffer_t *buffer = upload(numbers, a), *back;
  struct DLManagedTensorVersioned *tensor;
  assert_ok(pond_buffer_export_dlpack(buffer, b, &tensor));
  pond_buffer_release(buffer);
  assert_int_equal(tensor->tensor.device_type, POND_DL_CUDA);
  assert_int_equal(inside(b)->waited_for, id_of(a));

  tensor->tensor.device_id = 1;
  assert_fails(pond_buffer_import_dlpack(tensor, NULL, &back), POND_NOT_FOUND, "cuda:1");
  tensor->tensor.device_id = 0;
  assert_ok(pond_buffer_import_dlpack(tensor, NULL, &back));
  pond_buffer_info_t info = {.struct_size = sizeof info};
  assert_ok(pond_buffer_get_info(back, &info));
  assert_ptr_equal(info.device, gpu);
  pond_buffer_release(back);
  assert_int_equal(pool_stats(pool).live_blocks, 0);
}

static void the_loss_of_the_gpu_reaches_what_the_host_made_of_its_work(void **state) {
  (void)state;
  pond_device_t *host;
  assert_ok(pond_device_open("host", &host));
  pond_stream_t *waiter = new_stream(host), *reader = new_stream(host);
  pond_shape_t *scalar;
  assert_ok(pond_shape_parse("f32[]", &scalar));
  float result = 0, copy = 0;
  const pond_memory_t memory = {.struct_size = sizeof memory,
                                .device = host,
                                .address = &result,
                                .size = sizeof result,
                                .definition = after_new_work(a)};
  pond_buffer_t *buffer;
  pond_event_t *copied;
  assert_ok(pond_buffer_wrap(&memory, scalar, &buffer));
  assert_ok(pond_buffer_copy_to_host(&copy, buffer, sizeof copy, reader, &copied));
  assert_ok(pond_stream_wait_event(waiter, memory.definition));

  fake_fail("cuEventQuery", 700);
  assert_fails(pond_stream_synchronize(waiter), POND_DEVICE_ERROR, "700");
  assert_fails(pond_event_wait(copied, POND_NO_TIMEOUT), POND_DEVICE_ERROR, "700");
  fake_fail(NULL, 0);
  pond_event_release(copied);
  pond_event_release(memory.definition);
  pond_buffer_release(buffer);
  pond_shape_release(scalar);
  pond_stream_release(waiter);
  pond_stream_release(reader);
  pond_device_release(host);
}

static void a_raw_tuples_table_is_read_from_the_gpu(void **state) {
  (void)state;
  void *elements[2];
  pond_memory_t table = {.struct_size = sizeof table, .size = sizeof elements, .pool = pool};
  assert_ok(pond_pool_alloc(pool, 16, a, &elements[0]));
  assert_ok(pond_pool_alloc(pool, 4, a, &elements[1]));
  assert_ok(pond_pool_alloc(pool, sizeof elements, a, &table.address));
  pond_shape_t *shape;
  pond_tracker_t *tracker;
  pond_handle_t handle;
  assert_ok(pond_shape_parse("(f32[4], s32[])", &shape));
  assert_ok(pond_tracker_create(&tracker));
  fake_cuda.next_copied = elements;
  assert_ok(pond_tracker_register_memory(tracker, &table, shape, "raw", &handle));
  assert_ptr_equal(fake_cuda.last_from, table.address);
  assert_int_equal(pool_stats(pool).live_blocks, 3);
  assert_ok(pond_tracker_unregister(tracker, handle));
  assert_int_equal(pool_stats(pool).live_blocks, 0);
  pond_tracker_release(tracker);
  pond_shape_release(shape);
}

int main(void) {
  const struct CMUnitTest cuda_events[] = {
      ON_GPU(a_stream_waits_on_the_gpu_for_an_event_by_hand),
      ON_GPU(a_gate_is_used_again_before_its_stream_has_passed_it),
      ON_GPU(hundreds_of_gates_open_one_by_one),
      ON_GPU(a_gate_that_fails_to_close_leaves_the_stream_as_it_was),
      ON_GPU(a_full_gpu_does_not_wait_for_memory_behind_a_gate),
      ON_GPU(the_gpu_stays_open_until_its_last_gate_does),
      ON_GPU(a_timed_wait_polls_and_never_blocks_in_the_driver),
      ON_GPU(a_wait_without_a_timeout_blocks_for_that_event_only),
      ON_GPU(a_lent_event_is_the_drivers_and_can_be_imported),
      ON_GPU(a_thread_of_the_librarys_runs_callbacks_unasked),
      ON_GPU(synchronize_returns_after_the_callbacks),
      ON_GPU(a_callback_hears_that_the_gpu_has_failed),
      ON_GPU(streams_of_the_gpu_and_of_the_host_wait_for_each_other),
      ON_GPU(a_donation_is_ordered_on_the_gpu_and_copies_nothing),
      ON_GPU(a_dlpack_tensor_names_its_gpu),
      ON_GPU(the_loss_of_the_gpu_reaches_what_the_host_made_of_its_work),
      ON_GPU(a_raw_tuples_table_is_read_from_the_gpu),
  };
  return cmocka_run_group_tests(cuda_events, NULL, NULL);
}
