/* Objects keep alive what they depend on, and leave nothing behind when they go. */
#include "support/heap_spy.h"
#include "support/rig.h"

static pond_pool_t *detach_pool(rig_t *rig) {
  pond_pool_t *pool = rig->pool;
  rig->pool = NULL;
  return pool;
}

/* Ends a device, a stream, a pool and a block in the `order`th of their 24 orders. The block is
 * being written meanwhile, so unmapping it early would crash. */
static void end_in_order(const char *device_name, unsigned order) {
  pond_device_t *device;
  assert_ok(pond_device_open(device_name, &device));
  pond_stream_t *stream = new_stream(device);
  pond_pool_t *pool = new_pool(device, 4 * PAGE);
  void *block;
  gate_t before, after;
  gate_init(&before);
  gate_init(&after);
  gate_open(&after);
  if (!(device_info(device).flags & POND_DEVICE_HOST_ACCESSIBLE)) gate_open(&before);
  assert_ok(pond_pool_alloc(pool, 4096, stream, &block));
  assert_ok(pond_stream_launch(stream, gate_pass, &before));
  assert_ok(pond_stream_fill(stream, block, 1, 4096));
  assert_ok(pond_stream_launch(stream, gate_pass, &after));

  enum { DEVICE, STREAM, POOL, BLOCK } left[] = {DEVICE, STREAM, POOL, BLOCK};
  for (unsigned count = COUNT_OF(left); count > 0; order /= count--) {
    unsigned pick = order % count;
    if (left[pick] == DEVICE) pond_device_release(device);
    if (left[pick] == STREAM) pond_stream_release(stream);
    if (left[pick] == POOL) pond_pool_release(pool);
    if (left[pick] == BLOCK) assert_ok(pond_pool_free(pool, block, NULL));
    left[pick] = left[count - 1];
  }
  gate_open(&before);
  assert_heap_empties();
  assert_true(gate_is_passed(&after));
}

static void objects_can_end_in_any_order_with_work_pending(void **state) {
  (void)state;
  for (unsigned order = 0; order < 24; order++) {
    end_in_order("sim", order);
    end_in_order("host", order);
  }
}

static void a_released_pool_takes_frees_and_no_requests(void **state) {
  rig_t *rig = *state;
  char *first = rig_alloc(rig, 100, rig->a), *last = rig_alloc(rig, 100, rig->a);
  pond_pool_t *pool = detach_pool(rig);
  pond_pool_release(pool);

  void *refused;
  assert_fails(pond_pool_alloc(pool, 100, rig->a, &refused), POND_FAILED_PRECONDITION, "released");
  assert_ok(pond_pool_free(pool, first, rig->a));
  assert_fails(pond_pool_free(pool, first, rig->a), POND_INVALID_ARGUMENT, "freed already");
  assert_ok(pond_stream_fill(rig->b, last, 9, 100));
  assert_ok(pond_pool_record_use(pool, last, rig->b));
  assert_ok(pond_stream_synchronize(rig->b));
  if (rig->on_host) assert_true(is_filled(last, 100, 9));
  assert_ok(pond_pool_free(pool, last, rig->a));
}

static void a_released_pool_keeps_only_its_live_pages(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, 100, NULL);
  rig_free(rig, rig_alloc(rig, 64 * MIB, NULL), NULL);
  pond_pool_t *pool = detach_pool(rig);
  pond_pool_release(pool);
  assert_int_equal(sim_stats(rig->device).used_bytes, PAGE);
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_int_equal(sim_stats(rig->device).used_bytes, 0);
}

static void a_released_pools_memory_returns_when_its_work_ends(void **state) {
  rig_t *rig = *state;
  gate_t *stall = rig_free_behind_stall(rig, PAGE, rig->a, NULL);
  pond_pool_release(detach_pool(rig));
  assert_false(gate_is_passed(stall));
  assert_int_equal(sim_stats(rig->device).used_bytes, PAGE);
  assert_ok(pond_stream_synchronize(rig->a));
  assert_int_equal(sim_stats(rig->device).used_bytes, 0);
}

typedef struct {
  pond_pool_t *pool;
  void *block;
  pond_stream_t *stream;
  pond_status_t status;
} last_free_t;

static void free_the_block(void *arg) {
  last_free_t *call = arg;
  call->status = pond_pool_free(call->pool, call->block, call->stream);
}

static void the_last_free_may_come_from_a_launched_function(void **state) {
  rig_t *rig = *state;
  last_free_t call = {rig->pool, rig_alloc(rig, PAGE, rig->a), rig->a, POND_NOT_FOUND};
  pond_pool_release(detach_pool(rig));
  assert_ok(pond_stream_launch(rig->a, free_the_block, &call));
  rig_finish(rig);
  assert_ok(call.status);
}

static void memory_freed_behind_a_released_stream_stays_protected(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  pond_stream_t *stream = new_stream(rig->device);
  gate_t *stall = rig_free_behind_stall(rig, PAGE, stream, NULL);
  pond_stream_release(stream);
  rig_alloc(rig, PAGE, rig->a);
  assert_true(rig_runs_after(rig, rig->a, stall));
}

static void a_block_that_outlives_its_stream_still_follows_its_work(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  pond_stream_t *stream = new_stream(rig->device);
  char *block = rig_alloc(rig, PAGE, stream);
  gate_t *stall = rig_stall(rig, stream);
  pond_stream_release(stream);
  rig_free(rig, block, rig->a);
  rig_alloc(rig, PAGE, rig->a);
  assert_true(rig_runs_after(rig, rig->a, stall));
}

static void use_short_streams(rig_t *rig, int count) {
  for (int i = 0; i < count; i++) {
    pond_stream_t *stream = new_stream(rig->device);
    char *block = rig_alloc(rig, 4 * KIB, stream);
    assert_ok(pond_stream_fill(stream, block, 1, 4 * KIB));
    assert_ok(pond_pool_record_use(rig->pool, block, rig->a));
    rig_free(rig, block, stream);
    assert_ok(pond_stream_synchronize(stream));
    pond_stream_release(stream);
  }
}

static void thousands_of_short_streams_leave_the_bookkeeping_flat(void **state) {
  rig_t *rig = *state;
  use_short_streams(rig, 100);
  pond_pool_stats_t early = pool_stats(rig->pool);
  uint64_t early_heap = heap_stats().live;
  use_short_streams(rig, 2000);

  /* Ended streams are noticed in batches, so both figures go up and down a little. */
  assert_at_most(pool_stats(rig->pool).bookkeeping_bytes, 2 * early.bookkeeping_bytes);
  assert_at_most(pool_stats(rig->pool).committed_bytes, early.committed_bytes);
  /* On the host that figure includes streams whose threads are yet to exit. */
  if (!rig->on_host) assert_at_most(heap_stats().live, 2 * early_heap);
}

int main(void) {
  const struct CMUnitTest lifetimes[] = {
      cmocka_unit_test(objects_can_end_in_any_order_with_work_pending),
      ON_BOTH(a_released_pool_takes_frees_and_no_requests),
      ON_SIM(a_released_pool_keeps_only_its_live_pages),
      ON_SIM(a_released_pools_memory_returns_when_its_work_ends),
      ON_BOTH(the_last_free_may_come_from_a_launched_function),
      ON_BOTH(memory_freed_behind_a_released_stream_stays_protected),
      ON_BOTH(a_block_that_outlives_its_stream_still_follows_its_work),
      ON_BOTH(thousands_of_short_streams_leave_the_bookkeeping_flat),
  };
  return cmocka_run_group_tests(lifetimes, NULL, NULL);
}
