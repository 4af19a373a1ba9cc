/* Programs whose structs are shorter or longer than this version's. */
#include <stdlib.h>
#include <string.h>

#include "support/testing.h"

/* As long as the first two fields of each, which are all that a caller has to know. They lie on the
 * heap, where a sanitizer sees any access past their ends. */
typedef struct {
  size_t struct_size;
  uint64_t first;
} short_t;

static void *new_short(uint64_t first) {
  short_t *options = malloc(sizeof *options);
  assert_non_null(options);
  *options = (short_t){sizeof *options, first};
  return options;
}

TEST(a_program_with_shorter_structs_keeps_working) {
  pond_device_t *sim;
  pond_pool_t *pool;
  void *block, *refused;
  short_t *structs[] = {new_short(GIB), new_short(PAGE), new_short(4096), new_short(0)};
  assert_ok(pond_sim_create((void *)structs[0], &sim));
  assert_ok(pond_pool_create(sim, (void *)structs[1], &pool));
  assert_ok(pond_pool_alloc_with(pool, 5, NULL, (void *)structs[2], &block));
  assert_fails(pond_pool_alloc(pool, PAGE, NULL, &refused), POND_OUT_OF_MEMORY, "limit");
  assert_ok(pond_pool_get_stats(pool, (void *)structs[3]));
  assert_true(structs[3]->struct_size == sizeof(short_t) && structs[3]->first == 5);
  assert_ok(pond_last_verdict((void *)structs[3]));
  assert_string_equal((char *)&structs[3]->first, "sim");
  assert_ok(pond_pool_free(pool, block, NULL));
  pond_pool_release(pool);
  pond_device_release(sim);
  for (size_t i = 0; i < COUNT_OF(structs); i++) free(structs[i]);
}

TEST(a_newer_program_gets_zeros_and_is_refused_options_that_are_unknown) {
  struct {
    pond_pool_options_t known;
    uint64_t newer;
  } options = {.known.struct_size = sizeof options, .newer = 1};
  struct {
    pond_pool_stats_t known;
    uint64_t newer;
  } stats = {.known.struct_size = sizeof stats, .newer = 1};
  pond_device_t *sim = new_sim(0);
  pond_pool_t *pool;
  assert_fails(pond_pool_create(sim, &options.known, &pool), POND_INVALID_ARGUMENT, "");
  options.newer = 0;
  assert_ok(pond_pool_create(sim, &options.known, &pool));
  assert_ok(pond_pool_get_stats(pool, &stats.known));
  assert_int_equal(stats.newer, 0);
  pond_pool_release(pool);
  pond_device_release(sim);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_program_with_shorter_structs_keeps_working),
      cmocka_unit_test(a_newer_program_gets_zeros_and_is_refused_options_that_are_unknown),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
