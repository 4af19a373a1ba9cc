#include "support/rig.h"

#include <stdlib.h>

#include "support/heap_spy.h"

static int rig_up(void **state, pond_device_t *device) {
  rig_t *rig = calloc(1, sizeof *rig);
  if (!rig) abort();
  rig->on_host = device_info(device).flags & POND_DEVICE_HOST_ACCESSIBLE;
  rig->device = device;
  rig->pool = new_pool(device, 0);
  rig->a = new_stream(device);
  rig->b = new_stream(device);
  rig->c = new_stream(device);
  *state = rig;
  return 0;
}

int rig_up_on_sim(void **state) { return rig_up(state, new_sim(0)); }

int rig_up_on_host(void **state) {
  pond_device_t *host;
  assert_ok(pond_device_open("host", &host));
  return rig_up(state, host);
}

static void empty_the_pool(rig_t *rig) {
  while (rig->block_count) rig_free(rig, rig->blocks[rig->block_count - 1], NULL);
  assert_int_equal(pool_stats(rig->pool).live_blocks, 0);
  assert_int_equal(pool_stats(rig->pool).live_bytes, 0);
  /* Unlike a trim, this also waits for host streams that the test has released. */
  rig_limit(rig, 1);
  assert_ok(pond_pool_trim(rig->pool, 0));
  assert_int_equal(pool_stats(rig->pool).committed_bytes, 0);
}

int rig_down(void **state) {
  rig_t *rig = *state;
  rig_finish(rig);
  if (rig->pool) empty_the_pool(rig);
  pond_pool_release(rig->pool);
  pond_stream_release(rig->a);
  pond_stream_release(rig->b);
  pond_stream_release(rig->c);
  if (rig->device && !rig->on_host) {
    pond_sim_stats_t left = sim_stats(rig->device);
    assert_int_equal(left.used_bytes, 0);
    assert_int_equal(left.reserved_bytes, 0);
    assert_int_equal(left.dead_handle_calls, 0);
  }
  pond_device_release(rig->device);
  assert_heap_empties();
  free(rig);
  return 0;
}

/* ---- Blocks ---- */

pond_status_t rig_try_alloc(rig_t *rig, size_t size, pond_stream_t *stream, uint64_t alignment,
                            uint64_t flags, char **out_block) {
  assert_true(rig->block_count < COUNT_OF(rig->blocks));
  const pond_alloc_options_t options = {sizeof options, .alignment = alignment, .flags = flags};
  void *block = rig; /* anything but NULL */
  pond_status_t status = alignment || flags
                             ? pond_pool_alloc_with(rig->pool, size, stream, &options, &block)
                             : pond_pool_alloc(rig->pool, size, stream, &block);
  assert_int_equal(block != NULL, status == POND_OK && size > 0);
  if (block) rig->blocks[rig->block_count++] = block;
  if (out_block) *out_block = block;
  return status;
}

pond_status_t rig_try_free(rig_t *rig, void *block, pond_stream_t *stream) {
  pond_status_t status = pond_pool_free(rig->pool, block, stream);
  for (size_t i = rig->block_count; status == POND_OK && i-- > 0;) {
    if (rig->blocks[i] != block) continue;
    rig->blocks[i] = rig->blocks[--rig->block_count];
    break;
  }
  return status;
}

char *rig_alloc_with(rig_t *rig, size_t size, pond_stream_t *stream, uint64_t alignment,
                     uint64_t flags) {
  char *block;
  assert_ok(rig_try_alloc(rig, size, stream, alignment, flags, &block));
  return block;
}

char *rig_alloc(rig_t *rig, size_t size, pond_stream_t *stream) {
  return rig_alloc_with(rig, size, stream, 0, 0);
}

void rig_free(rig_t *rig, void *block, pond_stream_t *stream) {
  assert_ok(rig_try_free(rig, block, stream));
}

void rig_limit(rig_t *rig, uint64_t limit_bytes) {
  assert_ok(pond_pool_set_limit(rig->pool, limit_bytes));
}

void rig_limit_on_large_pages(rig_t *rig, uint64_t limit_bytes) {
  rig_limit(rig, 0);
  pond_stream_t *stream = rig->a;
  rig_free(rig, rig_alloc(rig, limit_bytes, stream), stream);
  assert_ok(pond_stream_synchronize(stream));
  rig_limit(rig, limit_bytes);
}

/* ---- Work ---- */

gate_t *rig_stall(rig_t *rig, pond_stream_t *stream) {
  assert_true(rig->gate_count < COUNT_OF(rig->gates));
  gate_t *gate = &rig->gates[rig->gate_count++];
  gate_init(gate);
  if (!rig->on_host) gate_open(gate);
  assert_ok(pond_stream_launch(stream, gate_pass, gate));
  return gate;
}

gate_t *rig_free_behind_stall(rig_t *rig, size_t size, pond_stream_t *stream, char **out_block) {
  char *block = rig_alloc(rig, size, stream);
  gate_t *stall = rig_stall(rig, stream);
  rig_free(rig, block, stream);
  if (out_block) *out_block = block;
  return stall;
}

void rig_finish(rig_t *rig) {
  gate_open_on_wait(NULL);
  for (size_t i = 0; i < rig->gate_count; i++) gate_open(&rig->gates[i]);
  if (rig->device && !rig->on_host) {
    assert_ok(pond_sim_advance(rig->device, POND_SIM_ALL_STREAMS, SIZE_MAX));
  }
  pond_stream_t *streams[] = {rig->a, rig->b, rig->c};
  for (size_t i = 0; rig->on_host && i < COUNT_OF(streams); i++) {
    if (streams[i]) assert_ok(pond_stream_synchronize(streams[i]));
  }
}

typedef struct {
  gate_t *stall;
  bool saw_it_passed;
} witness_t;

static void observe(void *arg) {
  witness_t *witness = arg;
  witness->saw_it_passed = gate_is_passed(witness->stall);
}

bool rig_runs_after(rig_t *rig, pond_stream_t *stream, gate_t *stall) {
  witness_t witness = {stall, false};
  assert_ok(pond_stream_launch(stream, observe, &witness));
  if (rig->on_host) gate_open_on_wait(stall);
  assert_ok(pond_stream_synchronize(stream));
  return witness.saw_it_passed;
}

bool rig_runs_despite(pond_stream_t *stream, gate_t *stall) {
  assert_ok(pond_stream_synchronize(stream));
  return !gate_is_passed(stall);
}
