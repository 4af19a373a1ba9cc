#include "lines.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "shown.h"

bool lines_open(lines_t *lines, const char *path) {
  memset(lines, 0, sizeof *lines);
  lines->name = strcmp(path, "-") == 0 ? "<stdin>" : path;
  lines->next = lines->end = lines->buffer;
  lines->input = input_open(path);
  return lines->input != NULL;
}

void lines_close(lines_t *lines) { input_close(lines->input); }

__attribute__((format(printf, 5, 0))) static void compose(const lines_t *lines, char *text,
                                                          size_t size, bool warning,
                                                          const char *format, va_list args) {
  char cause[240], place[32] = "";
  vsnprintf(cause, sizeof cause, format, args);
  /* A cause may quote the file, whose bytes must not reach a terminal as control codes. */
  for (char *c = cause; *c; c++) {
    if (*c < ' ' || *c > '~') *c = '?';
  }
  if (lines->number) snprintf(place, sizeof place, ":%" PRIu64, lines->number);
  snprintf(text, size, warning ? "%s%s: warning: %s\n" : "%s%s: %s", shown(lines->name).text, place,
           cause);
}

bool lines_fail(lines_t *lines, const char *format, ...) {
  va_list args;
  va_start(args, format);
  if (!lines->error[0]) compose(lines, lines->error, sizeof lines->error, false, format, args);
  va_end(args);
  return false;
}

bool lines_lack_memory(lines_t *lines) {
  if (!lines->error[0]) lines->lacks_memory = true;
  return lines_fail(lines, "the reader is short of memory");
}

void lines_warn(lines_t *lines, const char *format, ...) {
  char text[sizeof lines->warnings];
  va_list args;
  va_start(args, format);
  compose(lines, text, sizeof text, true, format, args);
  va_end(args);
  size_t used = strlen(lines->warnings), size = strlen(text) + 1;
  if (used + size <= sizeof text) memcpy(lines->warnings + used, text, size);
}

/* Moves the unread bytes to the front and reads more after them. Returns whether any came. */
static bool fill(lines_t *lines) {
  size_t kept = (size_t)(lines->end - lines->next);
  memmove(lines->buffer, lines->next, kept);
  size_t added = input_read(lines->input, lines->buffer + kept, LINES_BUFFER_BYTES - kept);
  lines->next = lines->buffer;
  lines->end = lines->buffer + kept + added;
  *lines->end = '\0';
  return added > 0;
}

/* The same, but if none came because of a fault, it reports that. */
static bool refill(lines_t *lines) {
  if (fill(lines)) return true;
  if (input_lacks_memory(lines->input)) return lines_lack_memory(lines);
  const char *error = input_error(lines->input);
  return error && lines_fail(lines, "cannot read: %s", error);
}

int lines_peek(lines_t *lines) {
  return lines->next < lines->end || refill(lines) ? (unsigned char)*lines->next : -1;
}

const char *lines_ahead(lines_t *lines, size_t size) {
  while ((size_t)(lines->end - lines->next) < size && fill(lines)) continue;
  return lines->next;
}

size_t lines_read(lines_t *lines, void *to, size_t size) {
  size_t done = 0;
  while (done < size && lines_peek(lines) >= 0) {
    size_t ready = (size_t)(lines->end - lines->next),
           part = size - done < ready ? size - done : ready;
    memcpy((char *)to + done, lines->next, part);
    lines->next += part;
    done += part;
  }
  return done;
}

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Reads on until the whole of the next line is in the buffer, or a fault is found. */
static size_t measure_line(lines_t *lines) {
  size_t length = 0;
  do {
    length += strcspn(lines->next + length, "\r\n");
  } while (lines->next + length == lines->end && length <= LINES_MAX_LENGTH && refill(lines));

  const char *stop = lines->next + length;
  if (length > LINES_MAX_LENGTH) {
    lines_fail(lines, "the line is longer than %d bytes", LINES_MAX_LENGTH);
  } else if (stop < lines->end && *stop == '\0') {
    bool is_utf16 = starts_with(lines->next, "\xff\xfe") || starts_with(lines->next, "\xfe\xff");
    lines_fail(lines, is_utf16 ? "the file is in UTF-16; save it as UTF-8"
                               : "the line has a NUL byte, so this is not a text file");
  }
  return length;
}

char *lines_next(lines_t *lines) {
  if (lines->error[0]) return NULL;
  lines->number++;
  if (lines->next == lines->end && !refill(lines)) return NULL;
  if (lines->after_cr && *lines->next == '\n') lines->next++;

  size_t length = measure_line(lines);
  if (lines->error[0] || lines->next == lines->end) return NULL;
  char *line = lines->next;
  lines->unended = line[length] == '\0';
  if (lines->unended && input_is_cut_off(lines->input)) return NULL;
  lines->after_cr = line[length] == '\r';
  lines->next += line[length] ? length + 1 : length; /* the last line may have no ending */
  line[length] = '\0';

  static const char byte_order_mark[] = "\xef\xbb\xbf";
  if (lines->number == 1 && starts_with(line, byte_order_mark)) line += strlen(byte_order_mark);
  return line;
}
