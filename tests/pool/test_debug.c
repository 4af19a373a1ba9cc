/* POND_POOL_DEBUG. */
#include <stdlib.h>
#include <string.h>

#include "support/child.h"
#include "support/rig.h"

static FILE *captured;
static int real_stderr;

static void capture_stderr(void) {
  captured = tmpfile();
  real_stderr = dup(STDERR_FILENO);
  dup2(fileno(captured), STDERR_FILENO);
}

static void assert_printed(const char *words) {
  char text[4096] = "";
  dup2(real_stderr, STDERR_FILENO);
  close(real_stderr);
  assert_true(pread(fileno(captured), text, sizeof text - 1, 0) > 0);
  fclose(captured);
  if (!strstr(text, words)) fail_msg("It printed: %s", text);
}

TEST(freed_memory_is_filled) {
  pond_pool_t *pool = new_host_pool(0, POND_POOL_DEBUG);
  void *block = new_block(pool, 1000, NULL);
  memset(block, 0, 1000);
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_true(is_filled(block, 1000, 0xDD));
  pond_pool_release(pool);
}

TEST(the_environment_turns_it_on_for_every_pool) {
#ifdef UNDER_ASAN
  skip(); /* any setting but a refusal lets it see that this reads freed memory */
#endif
  static const char *const settings[] = {"1", "", "False", "off", "0"};
  for (size_t i = 0; i < COUNT_OF(settings); i++) {
    setenv("MILLPOND_DEBUG", settings[i], 1);
    pond_pool_t *pool = new_host_pool(0, 0);
    void *block = memset(new_block(pool, 1000, NULL), 0, 1000);
    assert_ok(pond_pool_free(pool, block, NULL));
    assert_true(is_filled(block, 1000, i == 0 ? 0xDD : 0));
    pond_pool_release(pool);
  }
}

static void the_fill_never_overtakes_another_streams_work(void **state) {
  rig_t *rig = *state;
  pond_pool_t *pool = new_host_pool(0, POND_POOL_DEBUG);
  char *block = memset(new_block(pool, 100, NULL), 7, 100), copy[100] = "";
  rig_stall(rig, rig->a);
  assert_ok(pond_stream_copy(rig->a, copy, block, 100));
  assert_ok(pond_pool_record_use(pool, block, rig->a));
  assert_ok(pond_pool_free(pool, block, NULL));
  rig_finish(rig);
  assert_true(is_filled(copy, 100, 7));
  pond_pool_release(pool);
}

TEST(an_overrun_is_reported_at_the_free) {
  pond_pool_t *pool = new_host_pool(0, POND_POOL_DEBUG);
  for (size_t size = 100; size <= 128; size += 28) {
    char *block = new_block(pool, size, NULL);
    block[size + 3] = 0;
    capture_stderr();
    pond_status_t status = pond_pool_free(pool, block, NULL);
    assert_printed(size == 100 ? "overwritten at offset 103" : "overwritten at offset 131");
    assert_int_equal(status, POND_FAILED_PRECONDITION);
    assert_ok(pond_pool_free(pool, block, NULL));
  }
  pond_pool_release(pool);
}

TEST(a_release_lists_what_is_live_by_tag) {
  pond_pool_t *pool = new_host_pool(0, POND_POOL_DEBUG);
  pond_alloc_options_t options = {.struct_size = sizeof options};
  void *block;
  assert_ok(pond_tag_create(0, "forgotten", &options.tag));
  assert_ok(pond_pool_alloc_with(pool, 300, NULL, &options, &block));
  capture_stderr();
  pond_pool_release(pool);
  assert_printed("300 bytes  tag forgotten, 1 block");
  assert_ok(pond_pool_free(pool, block, NULL));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(freed_memory_is_filled),
      cmocka_unit_test(the_environment_turns_it_on_for_every_pool),
      ON_HOST(the_fill_never_overtakes_another_streams_work),
      cmocka_unit_test(an_overrun_is_reported_at_the_free),
      cmocka_unit_test(a_release_lists_what_is_live_by_tag),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
