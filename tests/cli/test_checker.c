/* The checker's work is queued on a simulated stream, which runs nothing until it is waited for. */
#include <millpond/sim.h>
#include <stdalign.h>
#include <string.h>

#include "checker.h"
#include "marks.h"
#include "testing.h"

typedef struct fixture_t {
  pond_device_t *device;
  checker_t *checker;
  block_t block;
  alignas(MARKS_PAGE_BYTES) unsigned char memory[2 * MARKS_PAGE_BYTES];
} fixture_t;

static int set_up(void **state) {
  static fixture_t f;
  memset(&f, 0, sizeof f);
  f.block = (block_t){.ptr = f.memory, .size = sizeof f.memory, .id = 7};
  f.checker = checker_create();
  assert_non_null(f.checker);
  assert_int_equal(pond_sim_create(NULL, &f.device), POND_OK);
  assert_int_equal(pond_stream_create(f.device, &f.block.stream), POND_OK);
  *state = &f;
  return 0;
}

static int tear_down(void **state) {
  fixture_t *f = *state;
  checker_destroy(f->checker);
  pond_stream_release(f->block.stream);
  pond_device_release(f->device);
  return 0;
}

static void scribble(void *byte) { *(unsigned char *)byte = 0; }

static void works_at_once_on_the_default_stream(void **state) {
  fixture_t *f = *state;
  block_t block = f->block;
  block.stream = NULL;
  assert_int_equal(checker_mark(f->checker, &block), POND_OK);
  assert_int_equal(checker_verify(f->checker, &block), POND_OK);
  assert_int_equal(checker_findings(f->checker)->intact_pages, 2);
  assert_false(checker_findings(f->checker)->damaged);

  scribble(f->memory);
  assert_int_equal(checker_verify(f->checker, &block), POND_OK);
  assert_true(checker_findings(f->checker)->damaged);
}

static void finds_damage_done_in_stream_order(void **state) {
  fixture_t *f = *state;
  assert_int_equal(checker_mark(f->checker, &f->block), POND_OK);
  assert_int_equal(checker_verify(f->checker, &f->block), POND_OK);
  assert_int_equal(pond_stream_launch(f->block.stream, scribble, f->memory + MARKS_PAGE_BYTES),
                   POND_OK);
  assert_int_equal(checker_verify(f->checker, &f->block), POND_OK);
  assert_int_equal(f->memory[0], 0); /* nothing has run yet */

  assert_int_equal(checker_drain(f->checker), POND_OK);
  const findings_t *findings = checker_findings(f->checker);
  assert_int_equal(findings->intact_pages, 2);
  assert_true(findings->damaged);
  assert_int_equal(findings->block.id, 7);
  assert_int_equal(findings->offset, MARKS_PAGE_BYTES);
}

static void keeps_the_queue_bounded(void **state) {
  fixture_t *f = *state;
  assert_int_equal(checker_mark(f->checker, &f->block), POND_OK);
  for (int i = 0; i < 5000; i++) {
    assert_int_equal(checker_verify(f->checker, &f->block), POND_OK);
    pond_sim_stats_t stats = {.struct_size = sizeof stats};
    assert_int_equal(pond_sim_get_stats(f->device, &stats), POND_OK);
    assert_in_range(stats.queued_work, 1, 1000);
  }
  assert_int_equal(checker_drain(f->checker), POND_OK);
  assert_int_equal(checker_findings(f->checker)->intact_pages, 2 * 5000);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_setup_teardown(works_at_once_on_the_default_stream, set_up, tear_down),
      cmocka_unit_test_setup_teardown(finds_damage_done_in_stream_order, set_up, tear_down),
      cmocka_unit_test_setup_teardown(keeps_the_queue_bounded, set_up, tear_down),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
