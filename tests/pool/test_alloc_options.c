/* What a request may ask for: an alignment, zeros, and never to wait. */
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/rig.h"

/* ---- Alignment ---- */

static void every_alignment_up_to_a_gibibyte_is_met(void **state) {
  rig_t *rig = *state;
  static const size_t sizes[] = {1, 5000, 3 * MIB, 9 * MIB};
  uint64_t least = device_info(rig->device).alignment;
  for (uint64_t alignment = 1; alignment <= GIB; alignment *= 2) {
    char *blocks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
      blocks[i] = rig_alloc_with(rig, sizes[i], NULL, alignment, 0);
      assert_int_equal((uintptr_t)blocks[i] % alignment, 0);
      assert_int_equal((uintptr_t)blocks[i] % least, 0);
      if (rig->on_host) blocks[i][0] = blocks[i][sizes[i] - 1] = 1;
    }
    for (size_t i = 1; i < COUNT_OF(sizes); i++) rig_free(rig, blocks[i], NULL);
  }
}

static void a_large_alignment_costs_addresses_and_no_pages(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 3 * PAGE);
  for (int i = 0; i < 3; i++) {
    assert_int_equal((uintptr_t)rig_alloc_with(rig, PAGE, NULL, GIB, 0) % GIB, 0);
  }
}

static void idle_pages_move_to_meet_an_alignment(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 2 * PAGE);
  char *first = rig_alloc_with(rig, PAGE, NULL, 16 * MIB, 0);
  rig_free(rig, rig_alloc(rig, PAGE, NULL), NULL);
  char *second = rig_alloc_with(rig, PAGE, NULL, 16 * MIB, 0);
  assert_ptr_not_equal(first, second);
  assert_int_equal((uintptr_t)second % (16 * MIB), 0);
}

static void aligned_blocks_fill_a_page_and_leave_their_gaps_usable(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  for (size_t i = 0; i < PAGE / (64 * KIB); i++) rig_alloc_with(rig, 4 * KIB, NULL, 64 * KIB, 0);
  for (size_t i = 0; i < PAGE / (64 * KIB); i++) rig_alloc(rig, 60 * KIB, NULL);
  assert_int_equal(pool_stats(rig->pool).live_bytes, PAGE);
}

static void an_aligned_gap_of_just_the_right_size_is_used_at_the_limit(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  char *blocks[PAGE / (4 * KIB)];
  for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = rig_alloc(rig, 4 * KIB, NULL);
  rig_free(rig, blocks[7], NULL);
  assert_ptr_equal(rig_alloc_with(rig, 4 * KIB, NULL, 4 * KIB, 0), blocks[7]);
}

/* ---- Zeros ---- */

static char *alloc_zeroed(rig_t *rig, size_t size, pond_stream_t *stream) {
  return rig_alloc_with(rig, size, stream, 0, POND_ALLOC_ZEROED);
}

static size_t resident_bytes(char *block, size_t size) {
  size_t page = (size_t)sysconf(_SC_PAGESIZE), bytes = 0;
  for (size_t offset = 0; offset < size; offset += page) {
    unsigned char flags;
    assert_int_equal(mincore(block + offset, page, &flags), 0);
    bytes += (flags & 1U) * page;
  }
  return bytes;
}

static void fresh_pages_are_not_touched(void **state) {
  rig_t *rig = *state;
  char *block = alloc_zeroed(rig, 8 * PAGE, NULL);
  assert_int_equal(resident_bytes(block, 8 * PAGE), 0);
  assert_true(is_filled(block, 8 * PAGE, 0));
}

static void the_fresh_rest_of_a_page_is_not_touched(void **state) {
  rig_t *rig = *state;
  rig_alloc(rig, 256 * KIB, NULL);
  assert_int_equal(resident_bytes(alloc_zeroed(rig, 256 * KIB, NULL), 256 * KIB), 0);
}

static void only_the_used_part_of_a_grown_block_is_touched(void **state) {
  rig_t *rig = *state;
  rig_free(rig, memset(rig_alloc(rig, PAGE, NULL), 0xFF, PAGE), NULL);
  char *block = alloc_zeroed(rig, 4 * PAGE, NULL);
  assert_at_most(resident_bytes(block, 4 * PAGE), PAGE);
  assert_true(is_filled(block, 4 * PAGE, 0));
}

/* Odd sizes, and trims, so that blocks are made of many mixes of fresh and used bytes. */
static void recycled_memory_reads_as_zeros(void **state) {
  rig_t *rig = *state;
  static const size_t sizes[] = {
      1000, PAGE + 70, 300 * KIB, 2 * PAGE, 1, MIB, 3 * PAGE - 1, 900 * KIB, PAGE - 64, 70, 5 * MIB,
  };
  rig_limit(rig, 10 * PAGE);
  char *held[3] = {0};
  for (size_t i = 0; i < 3 * COUNT_OF(sizes); i++) {
    size_t size = sizes[i % COUNT_OF(sizes)];
    rig_free(rig, held[i % 3], NULL);
    if (i % 13 == 12) assert_ok(pond_pool_trim(rig->pool, PAGE));
    held[i % 3] = alloc_zeroed(rig, size, NULL);
    assert_true(is_filled(held[i % 3], size, 0));
    memset(held[i % 3], 0xFF, size);
  }
}

static void moved_pages_read_as_zeros(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 8 * PAGE);
  char *gaps[3];
  for (size_t i = 0; i < COUNT_OF(gaps); i++) {
    gaps[i] = memset(rig_alloc(rig, PAGE, NULL), 0xFF, PAGE);
    rig_alloc(rig, PAGE, NULL);
  }
  for (size_t i = 0; i < COUNT_OF(gaps); i++) rig_free(rig, gaps[i], NULL);
  assert_true(is_filled(alloc_zeroed(rig, 5 * PAGE, NULL), 5 * PAGE, 0));
  assert_at_least(pool_stats(rig->pool).moved_bytes, 2 * PAGE);
}

static void zeroing_follows_the_work_of_the_last_user(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  char *old = rig_alloc(rig, PAGE, rig->a);
  gate_t *stall = rig_stall(rig, rig->a);
  assert_ok(pond_stream_fill(rig->a, old, 0xFF, PAGE));
  rig_free(rig, old, rig->a);

  char *block = alloc_zeroed(rig, PAGE, rig->b);
  assert_true(rig_runs_after(rig, rig->b, stall));
  rig_finish(rig);
  assert_true(is_filled(block, PAGE, 0));
}

static void a_new_gpu_page_is_not_trusted_to_be_zero(void **state) {
  rig_t *rig = *state;
  rig_alloc(rig, PAGE, rig->a);
  assert_int_equal(sim_stats(rig->device).queued_work, 0);
  alloc_zeroed(rig, PAGE, rig->a);
  assert_int_equal(sim_stats(rig->device).queued_work, 1);
}

TEST(a_large_zeroed_block_is_not_touched_even_on_used_pages) {
  const pond_alloc_options_t zeroed = {.struct_size = sizeof zeroed, .flags = POND_ALLOC_ZEROED};
  pond_pool_t *pool = new_host_pool(0, 0);
  char *block = new_block(pool, 64 * MIB, NULL);
  block[32 * MIB] = 1;
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_ok(pond_pool_alloc_with(pool, 64 * MIB, NULL, &zeroed, (void **)&block));
  unsigned char resident;
  assert_int_equal(mincore(block + 32 * MIB, 1, &resident), 0);
  assert_true(!(resident & 1) && is_filled(block, 64 * MIB, 0));
  assert_ok(pond_pool_free(pool, block, NULL));
  pond_pool_release(pool);
}

/* ---- Never waiting ---- */

static void never_wait_fails_rather_than_wait_and_says_so(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  gate_t *stall = rig_free_behind_stall(rig, PAGE, rig->a, NULL);
  pond_stream_t *streams[] = {rig->b, NULL};
  for (size_t i = 0; i < COUNT_OF(streams); i++) {
    assert_fails(rig_try_alloc(rig, PAGE, streams[i], 0, POND_ALLOC_NEVER_WAIT, NULL),
                 POND_OUT_OF_MEMORY, "cannot be waited for");
  }
  assert_true(rig_runs_despite(rig->b, stall));

  rig_finish(rig);
  rig_alloc_with(rig, PAGE, rig->b, 0, POND_ALLOC_NEVER_WAIT);
}

static void never_wait_still_takes_the_streams_own_memory_and_grows(void **state) {
  rig_t *rig = *state;
  char *own;
  gate_t *stall = rig_free_behind_stall(rig, PAGE, rig->a, &own);
  assert_ptr_not_equal(rig_alloc_with(rig, PAGE, rig->b, 0, POND_ALLOC_NEVER_WAIT), own);
  assert_ptr_equal(rig_alloc_with(rig, PAGE, rig->a, 0, POND_ALLOC_NEVER_WAIT), own);
  assert_false(gate_is_passed(stall));
}

int main(void) {
  const struct CMUnitTest alloc_options[] = {
      ON_BOTH(every_alignment_up_to_a_gibibyte_is_met),
      ON_BOTH(a_large_alignment_costs_addresses_and_no_pages),
      ON_BOTH(idle_pages_move_to_meet_an_alignment),
      ON_BOTH(aligned_blocks_fill_a_page_and_leave_their_gaps_usable),
      ON_BOTH(an_aligned_gap_of_just_the_right_size_is_used_at_the_limit),
      ON_HOST(fresh_pages_are_not_touched),
      ON_HOST(the_fresh_rest_of_a_page_is_not_touched),
      ON_HOST(only_the_used_part_of_a_grown_block_is_touched),
      ON_HOST(recycled_memory_reads_as_zeros),
      ON_HOST(moved_pages_read_as_zeros),
      cmocka_unit_test(a_large_zeroed_block_is_not_touched_even_on_used_pages),
      ON_HOST(zeroing_follows_the_work_of_the_last_user),
      ON_SIM(a_new_gpu_page_is_not_trusted_to_be_zero),
      ON_BOTH(never_wait_fails_rather_than_wait_and_says_so),
      ON_BOTH(never_wait_still_takes_the_streams_own_memory_and_grows),
  };
  return cmocka_run_group_tests(alloc_options, NULL, NULL);
}
