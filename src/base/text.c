#include "base/text.h"

#include <stdbool.h>
#include <string.h>

/* Control codes, the separators of lines, and the marks that turn the rest of a line around. */
static bool is_control(uint32_t code) {
  return code < 0x20 || (code >= 0x7f && code <= 0x9f) || (code >= 0x2028 && code <= 0x202e) ||
         (code >= 0x2066 && code <= 0x2069);
}

size_t pond_text_plain_length(const char *text) {
  const unsigned char *bytes = (const unsigned char *)text;
  if (bytes[0] < 0x80) return is_control(bytes[0]) ? 0 : 1;
  if (bytes[0] < 0xc0 || bytes[0] >= 0xf8) return 0;
  size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
  uint32_t code = bytes[0] & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((bytes[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (bytes[i] & 0x3fU);
  }
  static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  bool is_valid = code >= least_code[length] && code <= 0x10ffff && code >> 11 != 0xd800 >> 11;
  return is_valid && !is_control(code) ? length : 0;
}

char *pond_text_put_byte(char *at, char byte) {
  static const char digits[] = "0123456789abcdef";
  *at++ = '\\';
  *at++ = 'x';
  *at++ = digits[(unsigned char)byte >> 4];
  *at++ = digits[byte & 15];
  return at;
}

size_t pond_text_escape(const char *name, char *text, size_t size) {
  if (!text) size = 0;
  size_t length = 0, written = 0;
  while (name && *name) {
    char escape[4];
    size_t plain = pond_text_plain_length(name), part = plain ? plain : sizeof escape;
    if (!plain) pond_text_put_byte(escape, *name);
    if (length + part < size) {
      memcpy(text + length, plain ? name : escape, part);
      written += part;
    }
    length += part;
    name += plain ? plain : 1;
  }
  if (size) text[written] = '\0';
  return length;
}
