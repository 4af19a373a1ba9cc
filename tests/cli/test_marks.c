#include <stdalign.h>
#include <string.h>

#include "marks.h"
#include "testing.h"

#define PAGE ((size_t)MARKS_PAGE_BYTES)

static alignas(MARKS_PAGE_BYTES) unsigned char memory[5 * PAGE];

static void assert_change_is_found(unsigned char *block, size_t size, size_t changed) {
  size_t found = SIZE_MAX;
  block[changed] ^= 0x80;
  assert_false(marks_verify(block, size, 7, &found));
  assert_int_equal(found, changed / 8 * 8);
  block[changed] ^= 0x80;
}

static void check_block(size_t start, size_t size) {
  unsigned char *block = memory + start;
  size_t found = 0;
  memset(memory, 0, sizeof memory);
  marks_write(block, size, 7);
  assert_true(marks_verify(block, size, 7, &found));

  assert_change_is_found(block, size, 0);
  assert_change_is_found(block, size, size - 1);
  size_t pages = 1;
  for (size_t page = PAGE; page < start + size; page += PAGE, pages++) {
    assert_change_is_found(block, size, page - start);
  }
  assert_int_equal(marks_count_pages(block, size), pages);

  for (size_t i = 0; i < sizeof memory; i++) {
    if (i < start || i >= start + size) assert_int_equal(memory[i], 0);
  }
}

static void covers_each_page_and_both_ends_and_nothing_outside(void **state) {
  (void)state;
  static const size_t starts[] = {0, 64, PAGE - 64};
  static const size_t sizes[] = {1, 7, 8, 9, 64, 65, 73, PAGE - 1, PAGE, PAGE + 1, 3 * PAGE + 5};
  for (size_t i = 0; i < COUNT_OF(starts); i++) {
    for (size_t j = 0; j < COUNT_OF(sizes); j++) check_block(starts[i], sizes[j]);
  }
}

static void finds_the_marks_of_another_block(void **state) {
  (void)state;
  size_t found = 0;
  marks_write(memory, 4 * PAGE, 1);
  marks_write(memory + 2 * PAGE, 100, 2);
  assert_false(marks_verify(memory, 4 * PAGE, 1, &found));
  assert_int_equal(found, 2 * PAGE);
  marks_write(memory, 4 * PAGE, 2);
  assert_false(marks_verify(memory, 4 * PAGE, 1, &found));
  assert_int_equal(found, 0);
}

static void finds_a_misplaced_page(void **state) {
  (void)state;
  size_t found = 0;
  marks_write(memory, 4 * PAGE, 1);
  memcpy(memory + PAGE, memory + 2 * PAGE, PAGE);
  assert_false(marks_verify(memory, 4 * PAGE, 1, &found));
  assert_int_equal(found, PAGE);
}

static void never_takes_fresh_memory_for_a_mark(void **state) {
  (void)state;
  size_t found = 0;
  memset(memory, 0, sizeof memory);
  for (uint64_t id = 0; id < 10000; id++) assert_false(marks_verify(memory, 1, id, &found));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(covers_each_page_and_both_ends_and_nothing_outside),
      cmocka_unit_test(finds_the_marks_of_another_block),
      cmocka_unit_test(finds_a_misplaced_page),
      cmocka_unit_test(never_takes_fresh_memory_for_a_mark),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
