/* A buffer's block goes back even if its pool cannot take it at the release. */
#include "buffer/kit.h"

enum { MANY = 4000 };

static void a_free_that_finds_the_heap_full_is_made_later(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = undefined(rig->pool, "u8[64]", rig->a);
  static char *blocks[MANY];
  for (size_t i = 0; i < MANY; i++) blocks[i] = rig_alloc(rig, 64, rig->a);
  assert_ok(pond_pool_record_use(rig->pool, blocks[0], rig->b));

  /* Each use takes one of the pool's spare records, and so does the free. */
  heap_fail(0, UINT64_MAX);
  size_t used = 1;
  while (used < MANY && pond_pool_record_use(rig->pool, blocks[used], rig->b) == POND_OK) used++;
  drop(buffer);
  heap_fail(0, 0);
  assert_int_equal(live_blocks(rig), MANY + 1);
  assert_ok(pond_stream_synchronize(rig->a));
  assert_int_equal(live_blocks(rig), MANY);
}

static void a_block_that_the_program_freed_itself_is_not_freed_again_later(void **state) {
  rig_t *rig = *state;
  pond_buffer_t *buffer = defined(rig->pool, "u8[64]", rig->a);
  void *address = info(buffer).address;
  rig_stall(rig, rig->b);
  read_on(rig->b, buffer);
  assert_ok(pond_pool_free(rig->pool, address, rig->a));
  drop(buffer);
  assert_ptr_equal(rig_alloc(rig, 64, rig->a), address);
  rig_finish(rig);
  assert_int_equal(live_blocks(rig), 1);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_BOTH(a_free_that_finds_the_heap_full_is_made_later),
      WITH_SIM(a_block_that_the_program_freed_itself_is_not_freed_again_later),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
