#include "chrome.h"

#include <ctype.h>
#include <inttypes.h>

#include "grow.h"

#define SPACES " \t\r\n"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

enum { LOOK_AHEAD = 256 };

typedef struct {
  document_t *document;
  lines_t *lines;
  bool (*take)(void *arg, value_t event);
  void *arg;
  bool after_cr;
  char *text; /* the string or word being read */
  size_t length, room;
  uint64_t broken_events, first_broken_line;
} parser_t;

static const char *after_mark(const char *text) {
  size_t length = strlen(BYTE_ORDER_MARK);
  return strncmp(text, BYTE_ORDER_MARK, length) == 0 ? text + length : text;
}

static const char *after_spaces(const char *text) { return text + strspn(text, SPACES); }

bool chrome_is_json(lines_t *lines) {
  const char *first = after_spaces(after_mark(lines_ahead(lines, LINES_MAX_LENGTH)));
  const char *seconds = *first == '{' ? "\"}" : *first == '[' ? "{[]" : NULL;
  return seconds && strchr(seconds, *after_spaces(first + 1));
}

/* ---- Characters. The end of the file is -1, and means that it was cut off. ---- */

static int peek(parser_t *p) {
  lines_t *lines = p->lines;
  int c = lines->next < lines->end ? (unsigned char)*lines->next : lines_peek(lines);
  p->document->cut_off = c < 0;
  return c;
}

static int next(parser_t *p) {
  int c = peek(p);
  p->lines->next += c >= 0;
  p->lines->number += c == '\r' || (c == '\n' && !p->after_cr);
  p->after_cr = c == '\r';
  return c;
}

static int peek_past_spaces(parser_t *p) {
  int c;
  while ((c = peek(p)) == ' ' || c == '\n' || c == '\r' || c == '\t') next(p);
  return c;
}

static bool accept(parser_t *p, int c) { return peek_past_spaces(p) == c && next(p) == c; }

static bool keep(parser_t *p, int c) {
  if (p->length > DOCUMENT_LONGEST_TEXT)
    return lines_fail(p->lines, "the JSON has a string of more than 16 MiB");
  if (!GROW(p->text, p->room, p->length + 1)) return lines_lack_memory(p->lines);
  p->text[p->length++] = (char)c;
  return true;
}

/* ---- Values. Each returns false after a fault, at the end of the file, or on bad syntax. ---- */

/* Reads `prefix` and four hexadecimal digits, if they come next. */
static bool accept_code(parser_t *p, const char *prefix, uint32_t *out_code) {
  size_t length = strlen(prefix);
  const char *at = lines_ahead(p->lines, length + 4);
  if (strncmp(at, prefix, length) != 0) return false;
  char digits[5] = "";
  for (size_t i = 0; i < 4; i++) {
    if (!isxdigit((unsigned char)(digits[i] = at[length + i]))) return false;
  }
  *out_code = (uint32_t)strtoul(digits, NULL, 16);
  p->lines->next += length + 4;
  return true;
}

static bool keep_code(parser_t *p, uint32_t code) {
  uint32_t low;
  if (code >> 10 == 0xd800 >> 10 && accept_code(p, "\\u", &low))
    code = 0x10000 + ((code & 0x3ff) << 10 | (low & 0x3ff));
  if (code < 0x80) return keep(p, (int)code);
  int more = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  bool kept = keep(p, (int)((0xff80U >> more & 0xff) | code >> 6 * more));
  while (kept && more-- > 0) kept = keep(p, (int)(0x80 | (code >> 6 * more & 0x3f)));
  return kept;
}

/* After a backslash. One that escapes nothing, as in a path on Windows, stands for itself. */
static bool keep_escape(parser_t *p) {
  static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
  uint32_t code;
  if (accept_code(p, "u", &code)) return keep_code(p, code);
  const char *letter = peek(p) > 0 ? strchr(letters, peek(p)) : NULL;
  if (letter) next(p);
  return keep(p, letter ? meanings[letter - letters] : '\\');
}

static bool read_string(parser_t *p, value_t *out_value) {
  if (!accept(p, '"')) return false;
  p->length = 0;
  for (int c; (c = next(p)) != '"';) {
    if (c < 0 || !(c == '\\' ? keep_escape(p) : keep(p, c))) return false;
  }
  object_t *object = document_create(p->document, p->length);
  if (!object) return false;
  if (p->length) memcpy(object->text, p->text, p->length);
  *out_value = (value_t){VALUE_TEXT, .object = object};
  return true;
}

/* A long double holds any address, and any time in microseconds to the nanosecond. */
static bool read_word(parser_t *p, value_t *out_value) {
  p->length = 0;
  for (int c; (c = peek(p)) > 0 && (isalnum(c) || strchr("+-./_", c));) {
    if (!keep(p, next(p))) return false;
  }
  if (p->length == 0 || peek(p) < 0 || !keep(p, '\0')) return false;
  if (strcmp(p->text, "true") == 0) *out_value = (value_t){VALUE_NUMBER, .number = 1};
  bool negative = p->text[0] == '-';
  char *digits = p->text + negative, *end;
  if (!isdigit((unsigned char)*digits)) return true;
  long double number = strtold(digits, &end);
  if (*end || number >= 0x1p64L) return true;
  uint64_t whole = (uint64_t)number;
  *out_value = (value_t){VALUE_NUMBER, negative && whole,
                         (uint16_t)((number - (long double)whole) * 1000 + 0.5L), .number = whole};
  return true;
}

static bool read_value(parser_t *p, unsigned depth, bool has_events, value_t *out_value);

static bool append(parser_t *p, object_t *object, const value_t *values, size_t count) {
  p->document->value_count += count;
  return document_spend(p->document, count * sizeof *values) &&
         document_append(p->document, object, values, count);
}

/* NOLINTBEGIN(misc-no-recursion): the depth is bounded */

/* What a cut leaves of a container is kept, and so a value is added even if it is not whole. */
static bool read_members(parser_t *p, unsigned depth, object_t *dict) {
  if (accept(p, '}')) return true;
  do {
    value_t pair[2] = {0};
    if (!read_string(p, &pair[0]) || !accept(p, ':')) return false;
    bool has_events = depth == 0 && strcmp(value_text(pair[0]), "traceEvents") == 0;
    bool whole = read_value(p, depth + 1, has_events, &pair[1]);
    if (!append(p, dict, pair, 2) || !whole) return false;
  } while (accept(p, ','));
  return accept(p, '}');
}

static bool read_items(parser_t *p, unsigned depth, object_t *list) {
  if (accept(p, ']')) return true;
  do {
    value_t item;
    bool whole = read_value(p, depth + 1, false, &item);
    if (((whole || item.type >= VALUE_LIST) && !append(p, list, &item, 1)) || !whole) return false;
  } while (accept(p, ','));
  return accept(p, ']');
}

/* Moves on to the next event, which the profiler always starts with its "ph". */
static bool pass_over_event(parser_t *p) {
  uint64_t line = p->lines->number;
  for (int c; (c = peek(p)) >= 0; next(p)) {
    if (c != '{' || strncmp(after_spaces(lines_ahead(p->lines, LOOK_AHEAD) + 1), "\"ph\"", 4) != 0)
      continue;
    if (p->broken_events++ == 0) p->first_broken_line = line;
    return true;
  }
  p->document->cut_off = false;
  p->lines->number = line;
  return false;
}

/* The profiler has at times left a comma after the last event. */
static bool read_events(parser_t *p, unsigned depth, object_t *list) {
  document_t *document = p->document;
  while (!accept(p, ']')) {
    const document_t before = *document;
    value_t item;
    bool whole = read_value(p, depth + 1, false, &item);
    bool is_event = value_at(item, "ph").type == VALUE_TEXT;
    if (whole && !(is_event ? p->take(p->arg, item) : append(p, list, &item, 1))) return false;
    if (!whole || is_event) {
      document_free_after(document, before.newest);
      document->memory = before.memory;
    }
    if (whole && (accept(p, ',') || peek(p) == ']')) continue;
    if (p->lines->error[0] || document->cut_off || !pass_over_event(p)) return false;
  }
  return true;
}

static bool read_value(parser_t *p, unsigned depth, bool has_events, value_t *out_value) {
  *out_value = (value_t){0};
  int c = peek_past_spaces(p);
  if (c == '"') return read_string(p, out_value);
  if (c != '{' && c != '[') return read_word(p, out_value);
  if (depth == DOCUMENT_MOST_DEPTH)
    return lines_fail(p->lines, "the JSON nests more than %d deep", DOCUMENT_MOST_DEPTH);
  object_t *object = document_create(p->document, 0);
  if (!object) return false;
  *out_value = (value_t){next(p) == '{' ? VALUE_DICT : VALUE_LIST, .object = object};
  return (c == '{' ? read_members : has_events ? read_events : read_items)(p, depth, object);
}

/* NOLINTEND(misc-no-recursion) */

bool chrome_read(document_t *document, bool (*take)(void *arg, value_t event), void *arg) {
  lines_t *lines = document->lines;
  parser_t p = {.document = document, .lines = lines, .take = take, .arg = arg};
  lines->number = 1;
  lines->next += after_mark(lines->next) - lines->next;
  if (read_value(&p, 0, true, &document->root)) {
    if (peek_past_spaces(&p) >= 0) lines_fail(lines, "there is more after the end of the JSON");
    document->cut_off = false;
  } else if (!document->cut_off) {
    lines_fail(lines, "the JSON is damaged here");
  }
  if (p.broken_events) {
    lines->number = p.first_broken_line;
    lines_warn(lines, "events that are not valid JSON were left out: %" PRIu64 ", from here on",
               p.broken_events);
  }
  lines->number = 0;
  free(p.text);
  return !lines->error[0];
}
