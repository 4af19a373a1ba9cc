/* Where blocks go: best fit, merging, and moving idle pages instead of failing or bloating. */
#include <string.h>

#include "support/rig.h"

static void blocks_are_aligned_and_apart(void **state) {
  rig_t *rig = *state;
  static const size_t sizes[] = {
      1, 63, 64, 65, 255, 256, 257, 4097, MIB - 1, MIB, MIB + 1, PAGE, PAGE + 1, 8 * MIB + 1,
  };
  char *blocks[COUNT_OF(sizes)];
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    blocks[i] = rig_alloc(rig, sizes[i], NULL);
    assert_int_equal((uintptr_t)blocks[i] % (rig->on_host ? 64 : 256), 0);
    if (rig->on_host) blocks[i][0] = blocks[i][sizes[i] - 1] = 1;
    for (size_t j = 0; j < i; j++) assert_false(overlap(blocks[i], sizes[i], blocks[j], sizes[j]));
  }
}

static void the_tightest_gap_is_chosen(void **state) {
  rig_t *rig = *state;
  static const size_t sizes[] = {64 * KIB, 16 * KIB, 120 * KIB, 32 * KIB};
  char *gaps[COUNT_OF(sizes)];
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    gaps[i] = rig_alloc(rig, sizes[i], NULL);
    rig_alloc(rig, 256, NULL); /* keeps the gaps from merging */
  }
  for (size_t i = 0; i < COUNT_OF(sizes); i++) rig_free(rig, gaps[i], NULL);

  assert_true(overlap(rig_alloc(rig, 20 * KIB, NULL), 1, gaps[3], sizes[3]));
  assert_ptr_equal(rig_alloc(rig, 16 * KIB, NULL), gaps[1]);
  assert_true(overlap(rig_alloc(rig, 65 * KIB, NULL), 1, gaps[2], sizes[2]));
  assert_ptr_equal(rig_alloc(rig, 64 * KIB, NULL), gaps[0]);
}

static void neighbours_merge_in_any_order_of_freeing(void **state) {
  rig_t *rig = *state;
  static const size_t orders[][3] = {{0, 1, 2}, {0, 2, 1}, {1, 0, 2},
                                     {1, 2, 0}, {2, 0, 1}, {2, 1, 0}};
  rig_limit(rig, 6 * PAGE);
  char *whole = rig_alloc(rig, 6 * PAGE, rig->a);
  for (size_t i = 0; i < COUNT_OF(orders); i++) {
    rig_free(rig, whole, rig->a);
    char *thirds[3];
    for (size_t j = 0; j < 3; j++) thirds[j] = rig_alloc(rig, 2 * PAGE, rig->a);
    for (size_t j = 0; j < 3; j++) rig_free(rig, thirds[orders[i][j]], rig->a);
    assert_ptr_equal(rig_alloc(rig, 6 * PAGE, rig->a), whole);
  }
  assert_int_equal(pool_stats(rig->pool).moved_bytes, 0);
}

static void ranges_of_different_streams_merge_once_their_work_ends(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 4 * PAGE);
  char *whole = rig_alloc(rig, 4 * PAGE, NULL);
  rig_free(rig, whole, NULL);
  char *first = rig_alloc(rig, 2 * PAGE, rig->a), *second = rig_alloc(rig, 2 * PAGE, rig->b);
  rig_stall(rig, rig->a);
  rig_stall(rig, rig->b);
  rig_free(rig, first, rig->a);
  rig_free(rig, second, rig->b);
  rig_finish(rig);
  assert_ptr_equal(rig_alloc(rig, 4 * PAGE, rig->c), whole);
  assert_int_equal(pool_stats(rig->pool).moved_bytes, 0);
}

enum { TEETH = 8 };

/* Leaves live blocks, the teeth, between idle gaps. On the host, tooth i is filled with i + 1. */
static void make_comb(rig_t *rig, size_t size, char *teeth[TEETH]) {
  char *gaps[TEETH];
  for (int i = 0; i < TEETH; i++) {
    gaps[i] = rig_alloc(rig, size, NULL);
    teeth[i] = rig_alloc(rig, size, NULL);
    if (rig->on_host) memset(teeth[i], i + 1, size);
  }
  for (int i = 0; i < TEETH; i++) rig_free(rig, gaps[i], NULL);
}

/* Writes all over a new block, which must leave the teeth as they were. */
static void assert_comb_survives(rig_t *rig, size_t size, char *teeth[TEETH], char *block,
                                 size_t block_size) {
  if (rig->on_host) memset(block, 0xFF, block_size);
  for (int i = 0; i < TEETH; i++) {
    assert_false(overlap(block, block_size, teeth[i], size));
    if (rig->on_host) assert_true(is_filled(teeth[i], size, (uint8_t)(i + 1)));
  }
}

static void scattered_idle_pages_serve_one_block_at_the_limit(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 2 * TEETH * PAGE);
  char *teeth[TEETH];
  make_comb(rig, PAGE, teeth);
  assert_fails(rig_try_alloc(rig, TEETH * PAGE + 1, NULL, 0, 0, NULL), POND_OUT_OF_MEMORY, "limit");

  char *block = rig_alloc(rig, TEETH * PAGE, NULL);
  assert_comb_survives(rig, PAGE, teeth, block, TEETH * PAGE);
  assert_at_least(pool_stats(rig->pool).moved_bytes, (TEETH - 1) * PAGE);
  assert_int_equal(pool_stats(rig->pool).peak_committed_bytes, 2 * TEETH * PAGE);
}

static void pages_that_live_blocks_share_with_gaps_stay_put(void **state) {
  rig_t *rig = *state;
  const size_t size = 2 * PAGE + 4096; /* so that each gap has one whole page, or two */
  rig_limit(rig, 2 * TEETH * size + PAGE);
  char *teeth[TEETH];
  make_comb(rig, size, teeth);
  assert_comb_survives(rig, size, teeth, rig_alloc(rig, TEETH * PAGE, NULL), TEETH * PAGE);
}

/* A GPU pays for some gaps, since moves are dear there. */
static void pages_move_rather_than_bloat_a_pool_with_no_limit(void **state) {
  rig_t *rig = *state;
  const size_t size = 32 * MIB; /* never touched, so the host does not pay for them */
  char *gaps[TEETH];
  for (int i = 0; i < TEETH; i++) {
    gaps[i] = rig_alloc(rig, size, NULL);
    rig_alloc(rig, PAGE, NULL);
  }
  for (int i = 0; i < TEETH; i++) rig_free(rig, gaps[i], NULL);
  rig_alloc(rig, TEETH * size, NULL);
  pond_pool_stats_t stats = pool_stats(rig->pool);
  assert_at_most(stats.peak_committed_bytes,
                 stats.peak_live_bytes / 100 * (rig->on_host ? 105 : 155));
}

static void assert_full(rig_t *rig) {
  assert_int_equal(pool_stats(rig->pool).committed_bytes, pool_stats(rig->pool).limit_bytes);
}

static void idle_pages_pass_between_small_and_large_blocks(void **state) {
  rig_t *rig = *state;
  const size_t room = rig->on_host ? 64 * MIB : GIB;
  static const size_t shares[] = {1, 2048, 4, 512, 1, 64, 2048, 1};
  rig_limit_on_large_pages(rig, room);
  for (size_t i = 0; i < COUNT_OF(shares); i++) {
    for (size_t j = 0; j < shares[i]; j++) rig_alloc(rig, room / shares[i], NULL);
    assert_full(rig);
    for (size_t j = 0; j < shares[i]; j++) rig_free(rig, rig->blocks[rig->block_count - 1], NULL);
  }
}

static void a_small_survivor_pins_only_a_small_page(void **state) {
  rig_t *rig = *state;
  const size_t room = 2 * GIB;
  rig_limit_on_large_pages(rig, room);
  char *blocks[2048];
  for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = rig_alloc(rig, MIB, NULL);
  for (size_t i = 0; i < COUNT_OF(blocks); i++) {
    if (i % 32) rig_free(rig, blocks[i], NULL);
  }
  rig_alloc(rig, room - COUNT_OF(blocks) / 32 * PAGE, NULL);
  assert_full(rig);
}

static void a_block_that_keeps_growing_reuses_its_pages(void **state) {
  rig_t *rig = *state;
  for (size_t size = 8 * MIB; size <= 512 * MIB; size += 3 * MIB) {
    char *block = rig_alloc(rig, size, NULL);
    rig_alloc(rig, 100, NULL);
    rig_free(rig, block, NULL);
  }
  pond_pool_stats_t stats = pool_stats(rig->pool);
  assert_at_most(stats.peak_committed_bytes, stats.peak_live_bytes / 100 * 105);
}

int main(void) {
  const struct CMUnitTest placement[] = {
      ON_BOTH(blocks_are_aligned_and_apart),
      ON_BOTH(the_tightest_gap_is_chosen),
      ON_BOTH(neighbours_merge_in_any_order_of_freeing),
      ON_BOTH(ranges_of_different_streams_merge_once_their_work_ends),
      ON_BOTH(scattered_idle_pages_serve_one_block_at_the_limit),
      ON_BOTH(pages_that_live_blocks_share_with_gaps_stay_put),
      ON_BOTH(pages_move_rather_than_bloat_a_pool_with_no_limit),
      ON_BOTH(idle_pages_pass_between_small_and_large_blocks),
      ON_SIM(a_small_survivor_pins_only_a_small_page),
      ON_BOTH(a_block_that_keeps_growing_reuses_its_pages),
  };
  return cmocka_run_group_tests(placement, NULL, NULL);
}
