#include "runtime/size.h"

#include <ctype.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/status.h"

#define DIGITS "0123456789"
#define SPACES " \t\r\n"

static bool is_word(const char *text, const char *word) {
  size_t length = strlen(word);
  return strncasecmp(text, word, length) == 0 && !text[length + strspn(text + length, SPACES)];
}

bool pond_text_is_word(const char *text, const char *word) {
  return is_word(text + strspn(text, SPACES), word);
}

bool pond_number_parse(const char *text, const char *suffix, double *out_number) {
  locale_t locale = newlocale(LC_ALL_MASK, "C", NULL); /* a static object, which takes no heap */
  char *end;
  *out_number = strtod_l(text, &end, locale);
  freelocale(locale);
  return end != text && pond_text_is_word(end, suffix);
}

/* The bytes in a unit, or 0 if it is not one. */
static uint64_t unit_bytes(const char *unit) {
  if (is_word(unit, "") || is_word(unit, "b") || is_word(unit, "bytes")) return 1;
  uint64_t binary = 1;
  uint64_t decimal = 1;
  for (const char *prefix = "kmgtp"; *prefix; prefix++) {
    binary *= 1024;
    decimal *= 1000;
    if (tolower((unsigned char)unit[0]) != *prefix) continue;
    const char *rest = unit + 1;
    if (is_word(rest, "b")) return decimal;
    if (is_word(rest, "") || is_word(rest, "i") || is_word(rest, "ib")) return binary;
  }
  return 0;
}

/* `unit` times 0.DIGITS, rounded down. Long multiplication from the last digit keeps only the
 * carry, which stays below `unit`, so any number of digits is exact. */
static uint64_t scale_fraction(const char *digits, size_t count, uint64_t unit) {
  uint64_t carry = 0;
  while (count-- > 0) carry = ((uint64_t)(digits[count] - '0') * unit + carry) / 10;
  return carry;
}

/* Returns NULL, or what is wrong as a phrase that follows the quoted text. */
static const char *parse_bytes(const char *text, uint64_t *out_bytes) {
  const char *whole = text + strspn(text, SPACES);
  size_t whole_digits = strspn(whole, DIGITS);
  const char *fraction = whole + whole_digits;
  if (*fraction == '.') fraction++;
  size_t fraction_digits = strspn(fraction, DIGITS);
  const char *suffix = fraction + fraction_digits;

  if (*whole == '-') return "is negative";
  if (whole_digits + fraction_digits == 0) return "is not a size such as 24GiB or 1073741824";
  if (*suffix == ',') return "has a comma; use a point for decimals, and do not group digits";
  uint64_t unit = unit_bytes(suffix + strspn(suffix, SPACES));
  if (unit == 0) return "has an unknown unit; use KiB, MiB, GiB, TiB or PiB, or kB, MB and so on";
  if (unit == 1 && fraction_digits > 0) return "has decimals but no unit such as GiB";

  uint64_t bytes = 0;
  bool overflow = false;
  for (size_t i = 0; i < whole_digits; i++) {
    overflow |= __builtin_mul_overflow(bytes, 10, &bytes);
    overflow |= __builtin_add_overflow(bytes, whole[i] - '0', &bytes);
  }
  overflow |= __builtin_mul_overflow(bytes, unit, &bytes);
  overflow |=
      __builtin_add_overflow(bytes, scale_fraction(fraction, fraction_digits, unit), &bytes);
  if (overflow) return "is too large: the bytes do not fit in 64 bits";
  *out_bytes = bytes;
  return NULL;
}

static const char *parse_percentage(const char *text, uint64_t whole, uint64_t *out_bytes) {
  double percent;
  if (!pond_number_parse(text, "%", &percent) || !(percent >= 0 && percent <= 100))
    return "is not a percentage from 0 to 100";
  double bytes = (double)whole * percent / 100;
  *out_bytes = bytes < (double)whole ? (uint64_t)bytes : whole;
  return NULL;
}

pond_status_t pond_size_parse(const char *text, uint64_t whole_bytes, uint64_t *out_bytes) {
  POND_REQUIRE_OUT(out_bytes);
  POND_REQUIRE(text);
  const char *problem = whole_bytes && strchr(text, '%')
                            ? parse_percentage(text, whole_bytes, out_bytes)
                            : parse_bytes(text, out_bytes);
  return problem ? POND_FAIL(POND_INVALID_ARGUMENT, "'%.200s' %s", text, problem) : POND_OK;
}
