/* pond_pool_realloc(). */
#include <string.h>

#include "support/rig.h"
#include "support/rng.h"
#include "valid.h"

static void *resized(pond_pool_t *pool, void *block, size_t size) {
  assert_ok(pond_pool_realloc(pool, block, size, NULL, &block));
  return block;
}

TEST(a_block_grows_and_shrinks_where_it_lies) {
  pond_pool_t *pool = new_host_pool(0, 0);
  void *block = resized(pool, NULL, 3 * MIB);
  memset(block, 1, 3 * MIB);
  assert_ptr_equal(resized(pool, block, 101 * MIB + 1), block);
  assert_true(is_filled(block, 3 * MIB, 1));
  assert_int_equal(pool_stats(pool).peak_live_bytes, 101 * MIB + 1);
  assert_ptr_equal(resized(pool, block, 2 * MIB), block);
  assert_ok(pond_pool_trim(pool, 0));
  assert_int_equal(pool_stats(pool).committed_bytes, 2 * MIB);
  assert_null(resized(pool, block, 0));
  assert_int_equal(pool_stats(pool).live_blocks, 0);
  pond_pool_release(pool);
}

TEST(a_failure_leaves_the_old_block) {
  pond_pool_t *pool = new_host_pool(8 * MIB, 0);
  void *block = new_block(pool, 4 * MIB, NULL), *other;
  memset(block, 2, 4 * MIB);
  assert_fails(pond_pool_realloc(pool, block, 9 * MIB, NULL, &other), POND_OUT_OF_MEMORY, "limit");
  assert_fails(pond_pool_realloc(pool, block, SIZE_MAX, NULL, &other), POND_OUT_OF_MEMORY, "");
  assert_fails(pond_pool_realloc(pool, (char *)block + 64, 1, NULL, &other), POND_INVALID_ARGUMENT,
               "64 bytes after");
  assert_true(is_filled(block, 4 * MIB, 2) && pool_stats(pool).live_bytes == 4 * MIB);
  assert_ok(pond_pool_free(pool, block, NULL));
  pond_pool_release(pool);
}

static void what_a_shrink_gives_up_stays_behind_the_streams_work(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 4 * PAGE);
  void *block = rig_alloc(rig, 4 * PAGE, rig->a), *same;
  gate_t *stall = rig_stall(rig, rig->a);
  assert_ok(pond_pool_realloc(rig->pool, block, 2 * PAGE, rig->a, &same));
  assert_ptr_equal(same, block);
  assert_fails(rig_try_alloc(rig, 2 * PAGE, rig->b, 0, POND_ALLOC_NEVER_WAIT, NULL),
               POND_OUT_OF_MEMORY, "");
  rig_alloc(rig, 2 * PAGE, rig->b);
  assert_true(rig_runs_after(rig, rig->b, stall));
}

static void what_a_shrink_gives_up_stays_behind_a_recorded_use(void **state) {
  rig_t *rig = *state;
  void *block = new_block(rig->pool, 4 * PAGE, rig->a), *moved;
  assert_ok(pond_pool_record_use(rig->pool, block, rig->b));
  rig_stall(rig, rig->b);
  assert_ok(pond_pool_realloc(rig->pool, block, 2 * PAGE, rig->a, &moved));
  assert_false(overlap(rig_alloc(rig, 2 * PAGE, rig->a), 2 * PAGE, block, 4 * PAGE));
  assert_ok(pond_pool_free(rig->pool, moved, rig->a));
}

TEST(a_full_pool_lets_any_block_shrink_or_keep_its_size) {
  const uint64_t kinds[] = {0, POND_POOL_PLAIN_REGIONS, POND_POOL_PASS_THROUGH, POND_POOL_DEBUG};
  for (size_t i = 0; i < COUNT_OF(kinds); i++) {
    pond_pool_t *pool = new_host_pool(64 * MIB, kinds[i]);
    size_t whole = kinds[i] == POND_POOL_DEBUG ? 64 * MIB - 64 : 64 * MIB; /* it has a guard */
    void *block = new_block(pool, whole, NULL);
    memset(block, 5, 1000);
    assert_ptr_equal(resized(pool, block, whole), block);
    assert_ptr_equal(resized(pool, block, 1000), block);
    assert_true(is_filled(block, 1000, 5));
    assert_int_equal(pool_stats(pool).failures, 0);
    if (kinds[i] == 0) assert_ok(pond_pool_free(pool, new_block(pool, 62 * MIB, NULL), NULL));
    assert_ok(pond_pool_free(pool, block, NULL));
    pond_pool_release(pool);
  }
}

static void a_block_that_shrinks_on_another_stream_waits_for_both(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 4 * PAGE);
  void *block = rig_alloc(rig, 4 * PAGE, rig->a), *same;
  gate_t *stall = rig_stall(rig, rig->b);
  assert_ok(pond_pool_realloc(rig->pool, block, 2 * PAGE, rig->b, &same));
  assert_ptr_equal(same, block);
  rig_alloc(rig, 2 * PAGE, rig->a);
  assert_true(rig_runs_after(rig, rig->a, stall));
}

TEST(random_resizing_keeps_contents_and_the_pool_sound) {
  for (uint64_t flags = 0; flags <= POND_POOL_PLAIN_REGIONS; flags++) {
    pond_pool_t *pool = new_host_pool(0, flags);
    void *blocks[8] = {0};
    size_t sizes[8] = {0};
    rng_t rng = {flags};
    for (int step = 0; step < 400; step++) {
      size_t i = rng_below(&rng, 8), size = rng_below(&rng, rng_percent(&rng, 50) ? 9000 : 6 * MIB);
      blocks[i] = resized(pool, blocks[i], size);
      assert_true(is_filled(blocks[i], size < sizes[i] ? size : sizes[i], (uint8_t)i));
      if (size) memset(blocks[i], (int)i, size);
      sizes[i] = size;
      assert_valid(pool);
    }
    for (size_t i = 0; i < 8; i++) assert_ok(pond_pool_free(pool, blocks[i], NULL));
    pond_pool_release(pool);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_block_grows_and_shrinks_where_it_lies),
      cmocka_unit_test(a_failure_leaves_the_old_block),
      ON_BOTH(what_a_shrink_gives_up_stays_behind_the_streams_work),
      ON_SIM(what_a_shrink_gives_up_stays_behind_a_recorded_use),
      cmocka_unit_test(a_full_pool_lets_any_block_shrink_or_keep_its_size),
      ON_BOTH(a_block_that_shrinks_on_another_stream_waits_for_both),
      cmocka_unit_test(random_resizing_keeps_contents_and_the_pool_sound),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
