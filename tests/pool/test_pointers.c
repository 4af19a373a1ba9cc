/* The pointers that a pool is given: interior ones, empty blocks, and those that are wrong. */
#include "support/rig.h"

#define SIZE (2 * PAGE)

static void assert_unchanged(pond_pool_t *pool, pond_pool_stats_t before) {
  pond_pool_stats_t now = pool_stats(pool);
  assert_memory_equal(&now, &before, sizeof now);
}

/* ---- Recording a use ---- */

static void a_use_through_an_interior_pointer_protects_the_whole_block(void **state) {
  rig_t *rig = *state;
  static const size_t offsets[] = {20, PAGE, SIZE - 1};
  rig_stall(rig, rig->b);
  for (size_t i = 0; i < COUNT_OF(offsets); i++) {
    char *base = rig_alloc(rig, SIZE, rig->a);
    assert_ok(pond_pool_record_use(rig->pool, base + offsets[i], rig->b));
    rig_free(rig, base, rig->a);
    assert_false(overlap(rig_alloc(rig, MIB, rig->a), MIB, base, SIZE));
    assert_false(overlap(rig_alloc(rig, SIZE, rig->a), SIZE, base, SIZE));
  }
}

static void a_use_protects_its_own_block_and_not_the_neighbours(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  char *blocks[PAGE / KIB];
  for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = rig_alloc(rig, KIB, rig->a);
  rig_stall(rig, rig->b);
  for (size_t i = 0; i < COUNT_OF(blocks); i += 2) {
    assert_ok(pond_pool_record_use(rig->pool, blocks[i] + (i % 4 ? KIB - 1 : 0), rig->b));
  }
  for (size_t i = 0; i < COUNT_OF(blocks); i++) rig_free(rig, blocks[i], rig->a);

  for (size_t i = 1; i < COUNT_OF(blocks); i += 2) {
    char *block = rig_alloc_with(rig, KIB, rig->a, 0, POND_ALLOC_NEVER_WAIT);
    assert_int_equal((uintptr_t)block % (2 * KIB), (uintptr_t)blocks[1] % (2 * KIB));
  }
  assert_fails(rig_try_alloc(rig, KIB, rig->a, 0, POND_ALLOC_NEVER_WAIT, NULL), POND_OUT_OF_MEMORY,
               "1.00 MiB is freed but still in use");
}

static void a_use_of_an_unknown_pointer_is_an_error(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, 100, rig->a), *freed = rig_alloc(rig, 100, rig->a);
  rig_free(rig, freed, rig->a);
  const void *unknown[] = {block + 100, block + 16 * MIB, freed, rig, (void *)UINTPTR_MAX};
  pond_pool_stats_t before = pool_stats(rig->pool);
  for (size_t i = 0; i < COUNT_OF(unknown); i++) {
    assert_fails(pond_pool_record_use(rig->pool, unknown[i], rig->b), POND_INVALID_ARGUMENT,
                 "Cannot record a use");
  }
  assert_unchanged(rig->pool, before);
}

/* ---- Empty blocks ---- */

static void empty_requests_succeed_and_consume_nothing_even_in_a_full_pool(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, PAGE);
  rig_alloc(rig, PAGE, rig->a);
  pond_pool_stats_t before = pool_stats(rig->pool);
  for (uint64_t i = 0; i < 1000; i++) {
    char *nothing = rig_alloc_with(rig, 0, rig->b, i % 2 * GIB, i % 4);
    assert_null(nothing);
    assert_ok(pond_pool_record_use(rig->pool, nothing, rig->c));
    assert_ok(pond_pool_free(rig->pool, nothing, rig->b));
  }
  assert_unchanged(rig->pool, before);
}

/* ---- Wrong frees ---- */

static void a_second_free_is_an_error(void **state) {
  rig_t *rig = *state;
  char *blocks[3];
  for (size_t i = 0; i < COUNT_OF(blocks); i++) blocks[i] = rig_alloc(rig, KIB, rig->a);
  for (size_t i = 0; i < COUNT_OF(blocks); i++) {
    rig_free(rig, blocks[i], rig->a);
    pond_pool_stats_t before = pool_stats(rig->pool);
    assert_fails(pond_pool_free(rig->pool, blocks[i], rig->a), POND_INVALID_ARGUMENT, "freed");
    assert_fails(pond_pool_free(rig->pool, blocks[0], rig->b), POND_INVALID_ARGUMENT, "freed");
    assert_unchanged(rig->pool, before);
  }
  char *first = rig_alloc(rig, KIB, rig->a);
  assert_ptr_not_equal(rig_alloc(rig, KIB, rig->a), first);
}

static void a_second_free_after_the_pages_are_gone_is_an_error(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, SIZE, NULL);
  assert_ok(pond_pool_record_use(rig->pool, block + PAGE, NULL));
  rig_free(rig, block, NULL);
  assert_ok(pond_pool_trim(rig->pool, 0));
  assert_fails(pond_pool_free(rig->pool, block, NULL), POND_INVALID_ARGUMENT, "Cannot free");
}

static void a_free_into_the_wrong_pool_is_an_error(void **state) {
  rig_t *rig = *state;
  pond_pool_t *other = new_pool(rig->device, 0);
  char *ours = rig_alloc(rig, KIB, NULL);
  void *theirs;
  assert_ok(pond_pool_alloc(other, KIB, NULL, &theirs));
  pond_pool_stats_t our_stats = pool_stats(rig->pool), their_stats = pool_stats(other);

  assert_fails(pond_pool_free(other, ours, NULL), POND_INVALID_ARGUMENT, "no block of this pool");
  assert_unchanged(rig->pool, our_stats);
  assert_unchanged(other, their_stats);
  assert_ok(pond_pool_free(other, theirs, NULL));
  pond_pool_release(other);
}

static void a_free_into_the_pool_of_another_simulator_is_an_error(void **state) {
  rig_t *rig = *state;
  pond_device_t *device = new_sim(0);
  pond_pool_t *other = new_pool(device, 0);
  char *ours = rig_alloc(rig, KIB, NULL);
  void *theirs;
  assert_ok(pond_pool_alloc(other, KIB, NULL, &theirs));

  assert_fails(pond_pool_free(other, ours, NULL), POND_INVALID_ARGUMENT, "no block of this pool");
  assert_ok(pond_pool_free(other, theirs, NULL));
  pond_pool_release(other);
  pond_device_release(device);
}

static void a_free_of_the_middle_of_a_block_is_an_error(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, SIZE, NULL);
  pond_pool_stats_t before = pool_stats(rig->pool);
  assert_fails(pond_pool_free(rig->pool, block + 1, NULL), POND_INVALID_ARGUMENT, "Cannot free");
  assert_fails(pond_pool_free(rig->pool, block + 256, NULL), POND_INVALID_ARGUMENT, "256 bytes");
  assert_fails(pond_pool_free(rig->pool, block + PAGE, NULL), POND_INVALID_ARGUMENT, "start");
  assert_unchanged(rig->pool, before);
  assert_false(overlap(rig_alloc(rig, PAGE, NULL), PAGE, block, SIZE));
}

int main(void) {
  const struct CMUnitTest pointers[] = {
      ON_BOTH(a_use_through_an_interior_pointer_protects_the_whole_block),
      ON_BOTH(a_use_protects_its_own_block_and_not_the_neighbours),
      ON_BOTH(a_use_of_an_unknown_pointer_is_an_error),
      ON_BOTH(empty_requests_succeed_and_consume_nothing_even_in_a_full_pool),
      ON_BOTH(a_second_free_is_an_error),
      ON_BOTH(a_second_free_after_the_pages_are_gone_is_an_error),
      ON_BOTH(a_free_into_the_wrong_pool_is_an_error),
      ON_SIM(a_free_into_the_pool_of_another_simulator_is_an_error),
      ON_BOTH(a_free_of_the_middle_of_a_block_is_an_error),
  };
  return cmocka_run_group_tests(pointers, NULL, NULL);
}
