/* DLPack import and export, through our own declarations; test_dlpack_abi.c vouches for those. */
#include "buffer/dlpack_abi.h"
#include "buffer/kit.h"

typedef struct DLManagedTensorVersioned versioned_t;
typedef struct DLManagedTensor legacy_t;

static versioned_t *export(pond_buffer_t *buffer, pond_stream_t *stream) {
  versioned_t *tensor;
  assert_ok(pond_buffer_export_dlpack(buffer, stream, &tensor));
  return tensor;
}

static pond_buffer_t *import(versioned_t *tensor, pond_stream_t *stream) {
  pond_buffer_t *buffer;
  assert_ok(pond_buffer_import_dlpack(tensor, stream, &buffer));
  return keep_buffer(buffer);
}

/* ---- Export ---- */

static void assert_describes(rig_t *rig, const pond_dl_tensor_t *tensor, void *address) {
  assert_ptr_equal((char *)tensor->data + tensor->byte_offset, address);
  assert_int_equal(tensor->device_type, rig->on_host ? POND_DL_CPU : POND_DL_EXTENSION);
  assert_int_equal(tensor->device_id, 0);
  assert_true(tensor->code == POND_DL_BFLOAT && tensor->bits == 16 && tensor->lanes == 1);
  assert_int_equal(tensor->ndim, 3);
  assert_memory_equal(tensor->shape, ((int64_t[]){2, 3, 4}), 3 * sizeof(int64_t));
  assert_memory_equal(tensor->strides, ((int64_t[]){12, 4, 1}), 3 * sizeof(int64_t));
}

static void both_forms_describe_the_array_and_keep_it_alive(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = defined(rig->pool, "bf16[2,3,4]", rig->a);
  void *address = info(buffer).address;
  versioned_t *versioned = export(buffer, rig->b);
  legacy_t *legacy;
  assert_ok(pond_buffer_export_dlpack_legacy(buffer, NULL, &legacy));
  drop(buffer);
  assert_int_equal(versioned->major, 1);
  assert_int_equal(versioned->flags, 0);
  assert_describes(rig, &versioned->tensor, address);
  versioned->deleter(versioned);
  assert_int_equal(live_blocks(rig), 1);
  assert_describes(rig, &legacy->tensor, address);
  legacy->deleter(legacy);
  assert_int_equal(live_blocks(rig), 0);
}

static void *delete_tensor(void *tensor) {
  ((versioned_t *)tensor)->deleter(tensor);
  return NULL;
}

static void an_export_forbids_donation_until_any_thread_deletes_it(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = defined(rig->pool, "f32[4]", rig->a);
  versioned_t *tensor = export(buffer, rig->a);
  assert_fails(try_access(rig->a, buffer, POND_DONATE), POND_FAILED_PRECONDITION, "DLPack");
  run_on_new_thread(delete_tensor, tensor);
  donate_on(rig->a, buffer);
}

static void the_consumers_stream_waits_for_the_definition(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  versioned_t *tensor = export(defined(rig->pool, "f32[4]", rig->a), rig->b);
  assert_false(gate_is_passed(stall));
  assert_true(rig_runs_after(rig, rig->b, stall));
  tensor->deleter(tensor);
}

static void on_the_hosts_default_stream_the_call_waits(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_stall(rig, rig->a);
  gate_open_on_wait(stall);
  delete_tensor(export(defined(rig->pool, "f32[4]", rig->a), NULL));
  assert_true(gate_is_passed(stall));
}

static void the_consumers_work_up_to_the_deleter_is_a_use(void **state) {
  rig_t *rig = *state;
  for (int stream_goes_first = 0; stream_goes_first < 2; stream_goes_first++) {
    pond_buffer_t *buffer = defined(rig->pool, "f32[4]", rig->a), *part = view(buffer, 4, "f32[]");
    pond_stream_t *consumer = keep_stream(new_stream(rig->device));
    versioned_t *tensor = export(part, consumer);
    drop(part);
    gate_t *consuming = rig_stall(rig, consumer);
    if (stream_goes_first) drop(consumer);
    tensor->deleter(tensor);
    donate_on(rig->a, buffer);
    assert_true(rig_runs_after(rig, rig->a, consuming));
  }
}

static void the_deleter_never_names_a_stream_that_is_not_long_lived(void **state) {
  rig_t *rig = *state;
  void *native;
  assert_ok(pond_sim_stream_create(rig->device, &native));
  pond_stream_t *consumer = keep_stream(import_stream(rig->device, native, 0));
  versioned_t *tensor = export(defined(rig->pool, "f32[4]", rig->a), consumer);
  assert_ok(pond_sim_stream_destroy(rig->device, native));
  tensor->deleter(tensor);
  assert_int_equal(sim_stats(rig->device).dead_handle_calls, 0);
}

static void only_the_versioned_form_carries_read_only_memory(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *part = view(wrap_static(rig, NULL, POND_MEMORY_READ_ONLY), 8, "u8[8]");
  legacy_t *legacy;
  assert_fails(pond_buffer_export_dlpack_legacy(part, rig->a, &legacy), POND_FAILED_PRECONDITION,
               "read-only");
  versioned_t *tensor = export(part, rig->a);
  assert_int_equal(tensor->flags, POND_DL_READ_ONLY);
  assert_int_equal(info(import(tensor, rig->a)).flags, POND_MEMORY_READ_ONLY);
}

static void a_tuple_or_an_array_without_a_value_is_not_exported(void **state) {
  rig_t *rig = *state;
  pond_event_t *bad = by_hand();
  spoil(bad);
  pond_buffer_t *failed = defined_by(rig, "f32[]", bad),
                *blank = undefined(rig->pool, "f32[]", NULL);
  versioned_t *tensor;
  assert_spoiled(pond_buffer_export_dlpack(failed, rig->a, &tensor));
  assert_ok(pond_stream_synchronize(rig->a));
  assert_fails(pond_buffer_export_dlpack(blank, rig->a, &tensor), POND_FAILED_PRECONDITION,
               "no definition");
  assert_fails(pond_buffer_export_dlpack(defined(rig->pool, "(f32[])", NULL), rig->a, &tensor),
               POND_INVALID_ARGUMENT, "(f32[])");
  write_on(rig->a, blank);
  donate_on(rig->a, blank);
  donate_on(rig->a, failed);
}

static void scalars_and_empty_arrays_make_the_round_trip(void **state) {
  rig_t *rig = *state;
  static const char *const texts[] = {"c128[]", "f32[0]", "s8[3,0,2]", "u4[3]", "pred[1,1,1,1,7]"};
  for (size_t i = 0; i < COUNT_OF(texts); i++) {
    pond_buffer_t *buffer = defined(rig->pool, texts[i], rig->a);
    pond_buffer_t *back = import(export(buffer, rig->b), rig->b);
    assert_true(pond_shape_equal(info(back).shape, info(buffer).shape));
    assert_ptr_equal(info(back).address, info(buffer).address);
  }
}

/* ---- Import ---- */

static float numbers[8];
static int64_t two_by_three[] = {2, 3};

static void return_versioned(versioned_t *self) { probe_deleter(self, self->context); }
static void return_legacy(legacy_t *self) { probe_deleter(self, self->context); }

static pond_dl_tensor_t matrix(rig_t *rig) {
  int32_t device = rig->on_host ? POND_DL_CPU : POND_DL_EXTENSION;
  return (pond_dl_tensor_t){numbers, device, 0, 2, POND_DL_FLOAT, 32, 1, two_by_three, NULL, 0};
}

static void an_import_adopts_the_tensor_until_its_last_use(void **state) {
  rig_t *rig = *state;
  probe_t *returned[] = {new_probe(), new_probe()};
  /* A later minor version keeps the layout. */
  versioned_t versioned = {1, 99, returned[0], return_versioned, 0, matrix(rig)};
  legacy_t legacy = {matrix(rig), returned[1], return_legacy};
  versioned.tensor.byte_offset = legacy.tensor.byte_offset = 8;
  pond_buffer_t *buffers[2] = {import(&versioned, rig->a)};
  assert_ok(pond_buffer_import_dlpack_legacy(&legacy, rig->a, &buffers[1]));
  keep_buffer(buffers[1]);
  rig_stall(rig, rig->b);
  for (size_t i = 0; i < 2; i++) {
    assert_ptr_equal(info(buffers[i]).address, &numbers[2]);
    assert_ptr_equal(info(buffers[i]).device, rig->device);
    assert_int_equal(info(buffers[i]).ownership, POND_ADOPTED);
    assert_true(pond_shape_equal(info(buffers[i]).shape, shape("f32[2,3]")));
    assert_fails(try_access(rig->a, buffers[i], POND_DONATE), POND_FAILED_PRECONDITION, "imported");
    read_on(rig->b, buffers[i]);
    drop(buffers[i]);
    assert_int_equal(returned[i]->calls, 0);
  }
  rig_finish(rig);
  assert_ptr_equal(returned[0]->address, &versioned);
  assert_ptr_equal(returned[1]->address, &legacy);
}

static void readers_wait_for_the_producers_stream(void **state) {
  rig_t *rig = *state;
  versioned_t tensor = {.major = 1, .tensor = matrix(rig)}; /* a deleter is optional */
  gate_t *producing = rig_stall(rig, rig->a);
  pond_buffer_t *buffer = import(&tensor, rig->a);
  read_on(rig->b, buffer);
  assert_true(rig_runs_after(rig, rig->b, producing));
  drop(buffer);
}

static void with_no_stream_the_tensor_names_the_device(void **state) {
  rig_t *rig = *state;
  static const int32_t types[] = {POND_DL_CPU, POND_DL_CUDA_HOST, POND_DL_ROCM_HOST};
  versioned_t tensor = {.major = 1, .tensor = matrix(rig)};
  for (size_t i = 0; i < COUNT_OF(types); i++) {
    tensor.tensor.device_type = types[i];
    tensor.tensor.device_id = (int32_t)i;
    pond_buffer_t *buffer = import(&tensor, NULL);
    assert_ptr_equal(info(buffer).device, rig->device);
    assert_true(is_done(definition(buffer)));
    drop(buffer);
  }
}

static void an_empty_tensor_with_no_data_is_returned_once(void **state) {
  rig_t *rig = *state;
  probe_t *returned = new_probe();
  legacy_t tensor = {matrix(rig), returned, return_legacy};
  tensor.tensor.data = NULL;
  tensor.tensor.shape = (int64_t[]){0, 3};
  tensor.tensor.strides = (int64_t[]){0, 0};
  pond_buffer_t *buffer;
  assert_ok(pond_buffer_import_dlpack_legacy(&tensor, rig->a, &buffer));
  pond_buffer_release(buffer);
  assert_int_equal(returned->calls, 1);
}

/* PyTorch and NumPy put what they like there. */
static void the_stride_of_a_dimension_of_one_does_not_matter(void **state) {
  rig_t *rig = *state;
  versioned_t tensor = {.major = 1, .tensor = matrix(rig)};
  tensor.tensor.ndim = 3;
  tensor.tensor.shape = (int64_t[]){2, 1, 3};
  tensor.tensor.strides = (int64_t[]){3, -77, 1};
  pond_buffer_t *buffer = import(&tensor, rig->a);
  assert_int_equal(info(buffer).size, 24);
  drop(buffer);
}

static void assert_refused(versioned_t *tensor, pond_stream_t *stream, const char *words) {
  pond_buffer_t *buffer;
  assert_fails(pond_buffer_import_dlpack(tensor, stream, &buffer), POND_INVALID_ARGUMENT, words);
  assert_null(buffer);
}

#define REFUSED_WITH(change, words)         \
  do {                                      \
    versioned_t bad = good;                 \
    pond_dl_tensor_t *tensor = &bad.tensor; \
    (void)tensor, (change);                 \
    assert_refused(&bad, rig->a, words);    \
  } while (0)

static void a_refused_tensor_is_still_the_callers(void **state) {
  rig_t *rig = *state;
  probe_t *returned = new_probe();
  versioned_t good = {1, 0, returned, return_versioned, 0, matrix(rig)};
  REFUSED_WITH(bad.major = 2, "DLPack 2.0");
  REFUSED_WITH(bad.major = 0, "DLPack 0.0");
  REFUSED_WITH(tensor->strides = ((int64_t[]){1, 2}), "row-major");
  REFUSED_WITH(tensor->strides = ((int64_t[]){4, 1}), "row-major");
  REFUSED_WITH(tensor->strides = ((int64_t[]){0, 1}), "row-major");
  REFUSED_WITH(tensor->strides = ((int64_t[]){3, -1}), "row-major");
  REFUSED_WITH(tensor->lanes = 4, "4 lanes");
  REFUSED_WITH(tensor->bits = 24, "24 bits");
  REFUSED_WITH(tensor->code = 3, "code 3");
  REFUSED_WITH((tensor->code = 0, tensor->bits = 0), "0 bits");
  REFUSED_WITH((tensor->code = 0, tensor->bits = 4, bad.flags = POND_DL_SUBBYTE_PADDED), "padded");
  REFUSED_WITH(tensor->ndim = -1, "-1 dimensions");
  REFUSED_WITH(tensor->shape = NULL, "NULL");
  REFUSED_WITH(tensor->shape = ((int64_t[]){2, -3}), "-3");
  REFUSED_WITH(tensor->shape = ((int64_t[]){INT64_MAX, 2}), "");
  REFUSED_WITH(tensor->data = NULL, "no address");
  REFUSED_WITH(tensor->byte_offset = UINT64_MAX, "last address");
  REFUSED_WITH(tensor->device_type = 99, "type 99");
  REFUSED_WITH(tensor->device_id = -1, "id -1");
  REFUSED_WITH(tensor->device_type = POND_DL_CUDA, "cuda:0");
  if (!rig->on_host) REFUSED_WITH(tensor->device_id = 1, "sim:1");
  if (!rig->on_host) assert_refused(&good, NULL, "unknown");
  assert_int_equal(returned->calls, 0);
  drop(import(&good, rig->a));
}

int main(void) {
  const struct CMUnitTest dlpack[] = {
      WITH_BOTH(both_forms_describe_the_array_and_keep_it_alive),
      WITH_BOTH(an_export_forbids_donation_until_any_thread_deletes_it),
      WITH_BOTH(the_consumers_stream_waits_for_the_definition),
      WITH_HOST(on_the_hosts_default_stream_the_call_waits),
      WITH_BOTH(the_consumers_work_up_to_the_deleter_is_a_use),
      WITH_SIM(the_deleter_never_names_a_stream_that_is_not_long_lived),
      WITH_BOTH(only_the_versioned_form_carries_read_only_memory),
      WITH_BOTH(a_tuple_or_an_array_without_a_value_is_not_exported),
      WITH_BOTH(scalars_and_empty_arrays_make_the_round_trip),
      WITH_BOTH(an_import_adopts_the_tensor_until_its_last_use),
      WITH_BOTH(readers_wait_for_the_producers_stream),
      WITH_HOST(with_no_stream_the_tensor_names_the_device),
      WITH_BOTH(an_empty_tensor_with_no_data_is_returned_once),
      WITH_BOTH(the_stride_of_a_dimension_of_one_does_not_matter),
      WITH_BOTH(a_refused_tensor_is_still_the_callers),
  };
  return cmocka_run_group_tests(dlpack, NULL, NULL);
}
