#include "json.h"
#include "testing.h"

static void assert_written_as(const char *text, const char *expected) {
  char written[128] = "";
  FILE *out = fmemopen(written, sizeof written, "w");
  assert_non_null(out);
  json_write_string(out, text);
  fclose(out);
  assert_string_equal(written, expected);
}

static void escapes_quotes_and_control_codes(void **state) {
  (void)state;
  assert_written_as("", "\"\"");
  assert_written_as("a\"b\\c", "\"a\\\"b\\\\c\"");
  assert_written_as("\n\x1f ", "\"\\u000a\\u001f \"");
}

static void keeps_valid_utf8(void **state) {
  (void)state;
  assert_written_as("\xc3\xa9\xe6\xb1\xa0\xf0\x9f\xa6\x86",
                    "\"\xc3\xa9\xe6\xb1\xa0\xf0\x9f\xa6\x86\"");
}

static void replaces_invalid_utf8(void **state) {
  (void)state;
  assert_written_as("caf\xe9.csv", "\"caf\\ufffd.csv\"");                    /* Latin-1 */
  assert_written_as("\xe6\xb1", "\"\\ufffd\\ufffd\"");                       /* cut off */
  assert_written_as("\xc0\xaf", "\"\\ufffd\\ufffd\"");                       /* overlong */
  assert_written_as("\xed\xa0\x80", "\"\\ufffd\\ufffd\\ufffd\"");            /* a surrogate */
  assert_written_as("\xf4\x90\x80\x80", "\"\\ufffd\\ufffd\\ufffd\\ufffd\""); /* past U+10FFFF */
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(escapes_quotes_and_control_codes),
      cmocka_unit_test(keeps_valid_utf8),
      cmocka_unit_test(replaces_invalid_utf8),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
