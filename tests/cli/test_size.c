#include "size.h"
#include "testing.h"

#define GIB (UINT64_C(1) << 30)

static void formats_sizes_and_counts(void **state) {
  (void)state;
  assert_string_equal(size_format(1023).text, "1023 B");
  assert_string_equal(size_format(1024).text, "1.00 KiB");
  assert_string_equal(size_format(GIB - 1).text, "1.00 GiB");
  assert_string_equal(size_format(7316418568).text, "6.81 GiB");
  assert_string_equal(size_format(UINT64_MAX).text, "16.00 EiB");
  assert_string_equal(size_format_count(0).text, "0");
  assert_string_equal(size_format_count(999).text, "999");
  assert_string_equal(size_format_count(1000).text, "1,000");
  assert_string_equal(size_format_count(UINT64_MAX).text, "18,446,744,073,709,551,615");
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(formats_sizes_and_counts),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
