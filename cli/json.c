#include "json.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdint.h>

/* The length of the UTF-8 character at `text`, or 0 if there is no valid one. */
static size_t character_length(const unsigned char *text) {
  if (text[0] < 0x80) return 1;
  if (text[0] < 0xc0 || text[0] >= 0xf8) return 0;
  size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
  uint32_t code = text[0] & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3fU);
  }
  static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= least_code[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

void json_write_string(FILE *out, const char *text) {
  fputc('"', out);
  for (const unsigned char *c = (const unsigned char *)text; *c;) {
    size_t length = character_length(c);
    if (length == 0) {
      fputs("\\ufffd", out);
    } else if (*c == '"' || *c == '\\') {
      fprintf(out, "\\%c", *c);
    } else if (*c < ' ') {
      fprintf(out, "\\u%04x", *c);
    } else {
      fwrite(c, 1, length, out);
    }
    c += length ? length : 1;
  }
  fputc('"', out);
}

void json_write_text(FILE *out, const char *key, const char *text) {
  fprintf(out, ", \"%s\": ", key);
  json_write_string(out, text);
}

void json_write_number(FILE *out, const char *key, uint64_t number) {
  fprintf(out, ", \"%s\": %" PRIu64, key, number);
}

void json_write_optional(FILE *out, const char *key, bool present, uint64_t number) {
  if (present) json_write_number(out, key, number);
  if (!present) fprintf(out, ", \"%s\": null", key);
}
