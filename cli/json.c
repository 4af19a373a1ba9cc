#include "json.h"

#include <inttypes.h>
#include <millpond/tag.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Decodes the UTF-8 character at `text`. Returns its length, or 0 if there is no valid one. */
static size_t decode(const unsigned char *text, uint32_t *out_code) {
  *out_code = text[0];
  if (text[0] < 0x80) return 1;
  if (text[0] < 0xc0 || text[0] >= 0xf8) return 0;
  size_t length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
  uint32_t code = text[0] & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3fU);
  }
  *out_code = code;
  static const uint32_t least_code[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
  bool is_surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= least_code[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

/* JSON is often read on a terminal, so it escapes all that would act on one. */
static bool is_plain(const unsigned char *character, size_t length) {
  char alone[5] = "";
  memcpy(alone, character, length);
  return pond_text_escape(alone, NULL, 0) == length;
}

void json_write_string(FILE *out, const char *text) {
  fputc('"', out);
  for (const unsigned char *c = (const unsigned char *)text; *c;) {
    uint32_t code;
    size_t length = decode(c, &code);
    if (length == 0) {
      fputs("\\ufffd", out);
    } else if (*c == '"' || *c == '\\') {
      fprintf(out, "\\%c", *c);
    } else if (!is_plain(c, length)) {
      fprintf(out, "\\u%04" PRIx32, code);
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
