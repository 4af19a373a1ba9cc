#include <string.h>

#include "size.h"
#include "testing.h"

#define GIB (UINT64_C(1) << 30)

static void reads_sizes_as_people_type_them(void **state) {
  (void)state;
  static const struct {
    const char *text;
    uint64_t bytes;
  } cases[] = {
      {"1073741824", GIB},
      {"24GiB", 24 * GIB},
      {"24 GB", 24000000000},
      {"24gb", 24000000000},
      {"24G", 24 * GIB},
      {"24Gi", 24 * GIB},
      {" 24 gIb ", 24 * GIB},
      {"1.5g", 3 * GIB / 2},
      {".5k", 512},
      {"010", 10},
      {"512 B", 512},
      {"512 bytes", 512},
      {"2kB", 2000},
      {"3MiB", 3 << 20},
      {"1TB", 1000000000000},
      {"1p", GIB << 20},
      {"0", 0},
      {"0.1g", 107374182},
      {"8.2GB", 8200000000}, /* a double gives one less */
      {"0.99999999999999999999999999999k", 1023},
      {"18446744073709551615", UINT64_MAX},
      {"16383.99999999999999999999PiB", UINT64_MAX},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    uint64_t bytes = 1;
    const char *problem = size_parse(cases[i].text, &bytes);
    if (problem) fail_msg("'%s' %s", cases[i].text, problem);
    assert_int_equal(bytes, cases[i].bytes);
  }
}

static void says_what_is_wrong_with_other_text(void **state) {
  (void)state;
  static const struct {
    const char *text, *problem;
  } cases[] = {
      {"", "not a size"},
      {".", "not a size"},
      {"GiB", "not a size"},
      {"inf", "not a size"},
      {"-1g", "negative"},
      {"1,5g", "comma"},
      {"1.5", "no unit"},
      {"1e9", "unknown unit"},
      {"0x10", "unknown unit"},
      {"1.2.3g", "unknown unit"},
      {"1 000", "unknown unit"},
      {"24GiBs", "unknown unit"},
      {"24 G B", "unknown unit"},
      {"18446744073709551616", "too large"},
      {"184467440737095516160", "too large"},
      {"16384PiB", "too large"},
      {"18446.8PB", "too large"},
  };
  for (size_t i = 0; i < COUNT_OF(cases); i++) {
    uint64_t bytes = 0;
    const char *problem = size_parse(cases[i].text, &bytes);
    if (!problem || !strstr(problem, cases[i].problem)) {
      fail_msg("'%s' %s", cases[i].text, problem ? problem : "was accepted");
    }
  }
}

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
      cmocka_unit_test(reads_sizes_as_people_type_them),
      cmocka_unit_test(says_what_is_wrong_with_other_text),
      cmocka_unit_test(formats_sizes_and_counts),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
