/* A pool's driver calls and bookkeeping among thousands of streams, graphs and blocks. */
#include "pool/valid.h"
#include "support/heap_spy.h"
#include "support/rig.h"

enum { FEW = 200, MANY = 2000 };

static pond_stream_t *streams[MANY];
static int works_run;

static void release_streams(size_t count) {
  for (size_t i = 0; i < count; i++) {
    assert_ok(pond_stream_synchronize(streams[i]));
    pond_stream_release(streams[i]);
  }
}

static void free_behind_work(pond_pool_t *pool, size_t size, pond_stream_t *stream) {
  void *block = new_block(pool, size, stream);
  assert_ok(pond_stream_launch(stream, count_up, &works_run));
  assert_ok(pond_pool_free(pool, block, stream));
}

static void add_busy_streams(rig_t *rig, pond_pool_t *pool, size_t count) {
  for (size_t i = 0; i < count; i++) {
    streams[i] = new_stream(rig->device);
    free_behind_work(pool, PAGE, streams[i]);
  }
}

static uint64_t stream_calls(rig_t *rig) { return sim_stats(rig->device).stream_calls; }

static uint64_t bookkeeping_after_trim(rig_t *rig) {
  assert_ok(pond_pool_trim(rig->pool, 0));
  assert_valid(rig->pool);
  return pool_stats(rig->pool).bookkeeping_bytes;
}

/* ---- Streams ---- */

static void a_request_asks_about_a_few_dozen_of_any_number_of_busy_streams(void **state) {
  rig_t *rig = *state;
  add_busy_streams(rig, rig->pool, MANY);
  uint64_t before = stream_calls(rig);
  for (size_t i = 0; i < FEW; i++) rig_alloc(rig, PAGE, rig->a);
  assert_at_most(stream_calls(rig) - before, 64 * (uint64_t)FEW);
  release_streams(MANY);
}

static void finished_memory_is_found_soon_and_at_once_for_a_large_request(void **state) {
  rig_t *rig = *state;
  add_busy_streams(rig, rig->pool, MANY);
  uint64_t committed = pool_stats(rig->pool).committed_bytes;
  for (size_t i = 0; i < MANY / 2; i++) assert_ok(pond_stream_synchronize(streams[i]));
  rig_alloc(rig, FEW * PAGE, rig->a);
  assert_int_equal(pool_stats(rig->pool).committed_bytes, committed);
  rig_finish(rig);
  for (size_t i = FEW; i < MANY; i++) rig_alloc(rig, PAGE, rig->a);
  assert_at_most(pool_stats(rig->pool).committed_bytes, committed + committed / 20);
  release_streams(MANY);
}

static void no_request_waits_or_fails_for_want_of_a_poll(void **state) {
  rig_t *rig = *state;
  add_busy_streams(rig, rig->pool, FEW);
  rig_limit(rig, pool_stats(rig->pool).committed_bytes);
  for (size_t i = 0; i < FEW; i++) {
    assert_ok(pond_stream_synchronize(streams[i]));
    rig_alloc_with(rig, PAGE, rig->a, 0, i % 2 ? POND_ALLOC_NEVER_WAIT : 0);
  }
  assert_int_equal(pool_stats(rig->pool).stream_waits + pool_stats(rig->pool).thread_waits, 0);
  release_streams(FEW);
}

static void streams_whose_memory_others_have_taken_are_not_asked_about(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 8 * PAGE);
  uint64_t before = stream_calls(rig);
  add_busy_streams(rig, rig->pool, MANY);
  assert_at_most(stream_calls(rig) - before, 150 * (uint64_t)MANY);
  assert_at_most(pool_stats(rig->pool).bookkeeping_bytes, 2 * MIB);
  assert_valid(rig->pool);
  works_run = 0;
  rig_alloc(rig, 8 * PAGE, rig->a);
  assert_ok(pond_stream_synchronize(rig->a));
  assert_int_equal(works_run, MANY);
  release_streams(MANY);
}

static void streams_that_have_no_memory_lose_their_bins_at_a_trim(void **state) {
  rig_t *rig = *state;
  rig_alloc(rig, PAGE, rig->a);
  uint64_t before = bookkeeping_after_trim(rig);
  add_busy_streams(rig, rig->pool, MANY);
  rig_finish(rig);
  assert_at_most(bookkeeping_after_trim(rig), before + MANY * KIB / 2);
  free_behind_work(rig->pool, PAGE, streams[0]);
  release_streams(MANY);
  assert_at_most(bookkeeping_after_trim(rig), before + 64 * KIB);
}

static void a_block_forgets_the_streams_that_have_used_it_and_are_gone(void **state) {
  rig_t *rig = *state;
  char *weights = rig_alloc(rig, PAGE, rig->a);
  uint64_t before = bookkeeping_after_trim(rig);
  for (size_t i = 0; i < MANY; i++) {
    streams[0] = new_stream(rig->device);
    assert_ok(pond_pool_record_use(rig->pool, weights, streams[0]));
    assert_ok(pond_stream_launch(streams[0], count_up, &works_run));
    release_streams(1);
  }
  assert_at_most(pool_stats(rig->pool).bookkeeping_bytes, before + MIB);
  assert_at_most(bookkeeping_after_trim(rig), before + 16 * KIB);
}

static void a_free_waits_for_each_of_many_users_however_often_they_were_recorded(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, PAGE, rig->a);
  for (size_t i = 0; i < FEW; i++) streams[i] = new_stream(rig->device);
  for (size_t i = 0; i < 50 * (size_t)FEW; i++)
    assert_ok(pond_pool_record_use(rig->pool, block, streams[i % FEW]));
  assert_at_most(pool_stats(rig->pool).bookkeeping_bytes, 2 * MIB + 12 * KIB * FEW);
  for (size_t i = 0; i < FEW; i++) assert_ok(pond_stream_launch(streams[i], count_up, &works_run));
  rig_free(rig, block, rig->a);
  for (size_t i = 0; i < FEW; i++) {
    assert_ok(pond_pool_trim(rig->pool, 0));
    assert_int_equal(pool_stats(rig->pool).committed_bytes, PAGE);
    assert_ok(pond_stream_synchronize(streams[i * 7 % FEW]));
  }
  bookkeeping_after_trim(rig);
  assert_int_equal(pool_stats(rig->pool).committed_bytes, 0);
  release_streams(FEW);
}

static void a_hook_comes_to_remember_thousands_of_streams_that_take_turns(void **state) {
  rig_t *rig = *state;
  pond_hook_t *hook;
  assert_ok(pond_hook_create(rig->pool, 0, &hook));
  for (size_t i = 0; i < MANY; i++) streams[i] = new_stream(rig->device);
  uint64_t committed = 0;
  for (int round = 0; round < 4; round++) {
    committed = pool_stats(rig->pool).committed_bytes;
    for (size_t i = 0; i < MANY; i++) {
      void *native = pond_stream_native(streams[i]), *block;
      assert_ok(pond_hook_alloc(hook, PAGE, native, 0, &block));
      assert_ok(pond_hook_free(hook, block, 1, &native));
    }
  }
  assert_int_equal(pool_stats(rig->pool).committed_bytes, committed);
  pond_hook_release(hook);
  release_streams(MANY);
}

/* ---- Released pools ---- */

static void released_pools_take_turns_and_all_go_when_their_work_ends(void **state) {
  rig_t *rig = *state;
  uint64_t before = stream_calls(rig);
  for (size_t i = 0; i < FEW; i++) {
    pond_pool_t *pool = new_pool(rig->device, 4 * PAGE);
    free_behind_work(pool, PAGE, i % 2 ? rig->a : rig->b);
    pond_pool_release(pool);
  }
  assert_at_most(stream_calls(rig) - before, 64 * (uint64_t)FEW);
  assert_ok(pond_stream_synchronize(rig->a));
  assert_ok(pond_pool_trim(rig->pool, 0));
  assert_int_equal(sim_stats(rig->device).used_bytes, FEW / 2 * PAGE);
  assert_ok(pond_stream_synchronize(rig->b));
  assert_int_equal(sim_stats(rig->device).used_bytes, 0);
}

static void a_released_pool_of_many_streams_goes_with_the_last_of_their_work(void **state) {
  rig_t *rig = *state;
  pond_pool_t *pool = new_pool(rig->device, 0);
  add_busy_streams(rig, pool, MANY);
  pond_pool_release(pool);
  uint64_t before = stream_calls(rig);
  release_streams(MANY);
  assert_at_most(stream_calls(rig) - before, 128 * (uint64_t)MANY);
  assert_int_equal(sim_stats(rig->device).used_bytes, 0);
}

/* ---- Graphs ---- */

static pond_graph_t *capture_on(rig_t *rig, pond_stream_t *stream) {
  pond_graph_t *graph;
  assert_ok(pond_graph_create(rig->device, &graph));
  assert_ok(pond_graph_begin_capture(graph, stream));
  assert_ok(pond_graph_end_capture(graph));
  return graph;
}

static uint64_t graph_bytes(rig_t *rig) {
  bookkeeping_after_trim(rig);
  pond_verdict_t verdict = {.struct_size = sizeof verdict};
  assert_ok(pond_pool_explain(rig->pool, &verdict));
  return verdict.graph_bytes;
}

static void graphs_beside_blocks_cost_their_sum_and_leave_nothing(void **state) {
  rig_t *rig = *state;
  static pond_graph_t *graphs[FEW];
  for (size_t i = 0; i < MANY; i++) rig_alloc(rig, 4 * KIB, rig->a);
  uint64_t before = bookkeeping_after_trim(rig);
  for (size_t i = 0; i < FEW; i++) graphs[i] = capture_on(rig, rig->a);
  assert_at_most(bookkeeping_after_trim(rig), before + 128 * (size_t)MANY + FEW * KIB);
  for (size_t i = 0; i < FEW; i++) assert_ok(pond_graph_release(graphs[i], rig->a));
  uint64_t records = 128 * (size_t)MANY; /* too few to be worth copying the others for */
  assert_at_most(bookkeeping_after_trim(rig), before + records);

  for (size_t i = 0; i < MANY; i++) assert_ok(pond_graph_release(capture_on(rig, rig->a), rig->a));
  assert_at_most(pool_stats(rig->pool).bookkeeping_bytes, before + records + 256 * KIB);
}

/* Block i is born before capture i, and freed after capture i + LIFE - 1. */
static void a_block_is_held_by_just_the_captures_that_it_lived_through(void **state) {
  enum { COUNT = 40, LIFE = 12 };
  rig_t *rig = *state;
  char *blocks[COUNT];
  pond_graph_t *graphs[COUNT + LIFE - 1];
  for (size_t i = 0; i < COUNT_OF(graphs); i++) {
    if (i < COUNT) {
      blocks[i] = rig_alloc(rig, PAGE, i % 2 ? rig->a : rig->b);
      assert_ok(pond_pool_record_use(rig->pool, blocks[i], rig->a));
    }
    graphs[i] = capture_on(rig, rig->a);
    if (i + 1 >= LIFE) rig_free(rig, blocks[i + 1 - LIFE], rig->b);
  }
  for (size_t turn = 0; turn < COUNT_OF(graphs); turn++) {
    size_t gone = turn * 7 % COUNT_OF(graphs), held = 0;
    assert_ok(pond_graph_release(graphs[gone], rig->a));
    graphs[gone] = NULL;
    for (size_t block = 0; block < COUNT; block++) {
      size_t holder = block;
      while (holder < block + LIFE && !graphs[holder]) holder++;
      if (holder < block + LIFE) held++;
    }
    assert_int_equal(graph_bytes(rig), held * PAGE);
  }
}

static void the_end_that_is_cut_off_a_held_block_stays_held(void **state) {
  rig_t *rig = *state;
  void *block = new_block(rig->pool, 4 * PAGE, rig->a);
  pond_graph_t *first = capture_on(rig, rig->a);
  assert_ok(pond_pool_realloc(rig->pool, block, 3 * PAGE, rig->a, &block));
  pond_graph_t *second = capture_on(rig, rig->a);
  assert_ok(pond_pool_free(rig->pool, block, rig->a));
  assert_int_equal(graph_bytes(rig), 4 * PAGE);
  assert_ok(pond_graph_release(first, rig->a));
  assert_int_equal(graph_bytes(rig), 3 * PAGE);
  assert_ok(pond_graph_release(second, rig->a));
  assert_int_equal(graph_bytes(rig), 0);
}

/* ---- Records ---- */

static void a_trim_frees_the_records_around_scattered_survivors(void **state) {
  enum { COUNT = 50000, APART = 200, SIZE = 40 << 10 };
  rig_t *rig = *state;
  static char *blocks[COUNT];
  for (size_t i = 0; i < COUNT; i++) blocks[i] = new_block(rig->pool, SIZE, rig->a);
  for (size_t i = 0; i < COUNT; i++) {
    if (i % APART) assert_ok(pond_pool_free(rig->pool, blocks[i], rig->a));
  }
  rig_finish(rig);
  for (size_t i = 0; i < COUNT; i += APART)
    assert_ok(pond_pool_record_use(rig->pool, blocks[i] + SIZE - 1, rig->b));
  gate_t *stall = rig_stall(rig, rig->b);
  assert_ok(pond_pool_free(rig->pool, blocks[0], rig->a));
  uint64_t before = pool_stats(rig->pool).bookkeeping_bytes;
  heap_fail(0, UINT64_MAX);
  pond_pool_trim(rig->pool, 0);
  heap_fail(0, 0);
  assert_valid(rig->pool);
  assert_at_most(bookkeeping_after_trim(rig), before / 4);

  assert_true(rig_runs_after(rig, rig->b, stall));
  for (size_t i = APART; i < COUNT; i += APART) {
    assert_ok(pond_pool_record_use(rig->pool, blocks[i] + SIZE - 1, rig->c));
    assert_ok(pond_pool_free(rig->pool, blocks[i], rig->a));
  }
}

static void retiring_addresses_survive_the_moving_of_records(void **state) {
  enum { COUNT = 20000 };
  rig_t *rig = *state;
  static char *blocks[COUNT];
  char *large[8];
  for (size_t i = 0; i < COUNT; i++) blocks[i] = new_block(rig->pool, 256, rig->a);
  for (size_t i = 0; i < COUNT; i++) assert_ok(pond_pool_free(rig->pool, blocks[i], rig->a));
  for (size_t i = 0; i < COUNT_OF(large); i++) large[i] = rig_alloc(rig, 4 * PAGE, rig->a);
  rig_limit(rig, pool_stats(rig->pool).committed_bytes);
  rig_stall(rig, rig->a);
  for (size_t i = 0; i < COUNT_OF(large); i += 2) rig_free(rig, large[i], rig->a);
  rig_alloc(rig, 16 * PAGE, rig->a);
  assert_at_least(pool_stats(rig->pool).moved_bytes, 8 * PAGE);
  uint64_t before = pool_stats(rig->pool).bookkeeping_bytes;
  assert_at_most(bookkeeping_after_trim(rig), before - MIB);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      ON_SIM(a_request_asks_about_a_few_dozen_of_any_number_of_busy_streams),
      ON_SIM(finished_memory_is_found_soon_and_at_once_for_a_large_request),
      ON_SIM(no_request_waits_or_fails_for_want_of_a_poll),
      ON_SIM(streams_whose_memory_others_have_taken_are_not_asked_about),
      ON_SIM(streams_that_have_no_memory_lose_their_bins_at_a_trim),
      ON_SIM(a_block_forgets_the_streams_that_have_used_it_and_are_gone),
      ON_SIM(a_free_waits_for_each_of_many_users_however_often_they_were_recorded),
      ON_SIM(a_hook_comes_to_remember_thousands_of_streams_that_take_turns),
      ON_SIM(released_pools_take_turns_and_all_go_when_their_work_ends),
      ON_SIM(a_released_pool_of_many_streams_goes_with_the_last_of_their_work),
      ON_SIM(graphs_beside_blocks_cost_their_sum_and_leave_nothing),
      ON_SIM(a_block_is_held_by_just_the_captures_that_it_lived_through),
      ON_SIM(the_end_that_is_cut_off_a_held_block_stays_held),
      ON_SIM(a_trim_frees_the_records_around_scattered_survivors),
      ON_SIM(retiring_addresses_survive_the_moving_of_records),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
