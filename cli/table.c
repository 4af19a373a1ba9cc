#include "table.h"

#include <string.h>
#include <strings.h>

#define EXPECTED_HEADER "expected the header op,id,bytes,stream"

static const char *const column_names[COLUMN_COUNT] = {"op", "id", "bytes", "stream"};

static bool is_padding(char c) { return c == ' ' || c == '\t'; }

/* Makes a string, in place, of the text from `start` to `end` less its padding and quotes. */
static const char *unwrap(char *start, char *end) {
  for (;;) {
    while (start < end && is_padding(*start)) start++;
    while (start < end && is_padding(end[-1])) end--;
    if (end - start < 2 || *start != '"' || end[-1] != '"') break;
    start++;
    end--;
  }
  *end = '\0';
  return start;
}

/* Returns how many fields there are. No valid field holds a separator, so one between quotes splits
 * like any other, and the halves are refused for their stray quote. */
static size_t split(table_t *table, char *line) {
  table->surplus = NULL;
  for (size_t count = 0;; count++) {
    char *end = line;
    while (*end && *end != table->separator) end++;
    bool is_last = *end == '\0';
    const char *field = unwrap(line, end);
    if (count < COLUMN_COUNT) {
      table->fields[count] = field;
    } else if (*field && !table->surplus) {
      table->surplus = field;
    }
    if (is_last) return count + 1;
    line = end + 1;
  }
}

/* Skips blank rows, which spreadsheets save as ",,,". */
static char *next_filled_line(lines_t *lines) {
  char *line = lines_next(lines);
  while (line && line[strspn(line, " \t,;\"")] == '\0') line = lines_next(lines);
  return line;
}

/* Tabs come last because they can also be padding. */
static char separator_of(const char *header) {
  if (strchr(header, ',')) return ',';
  if (strchr(header, ';')) return ';';
  return '\t';
}

static bool locate_column(table_t *table, column_t column) {
  for (size_t position = 0; position < COLUMN_COUNT; position++) {
    if (strcasecmp(table->fields[position], column_names[column]) == 0) {
      table->positions[column] = position;
      return true;
    }
  }
  return lines_fail(table->lines, EXPECTED_HEADER ", but no column is named '%s'",
                    column_names[column]);
}

bool table_start(table_t *table, lines_t *lines) {
  table->lines = lines;
  char *header = next_filled_line(lines);
  if (!header) return lines_fail(lines, "the file is empty; " EXPECTED_HEADER);
  table->separator = separator_of(header);
  table->width = split(table, header);
  if (table->width < COLUMN_COUNT) {
    return lines_fail(lines, EXPECTED_HEADER ", but found %zu column%s", table->width,
                      table->width == 1 ? "" : "s");
  }
  if (table->surplus) {
    return lines_fail(lines, EXPECTED_HEADER ", but found more columns, from '%.40s' on",
                      table->surplus);
  }
  for (column_t column = COLUMN_OP; column < COLUMN_COUNT; column++) {
    if (!locate_column(table, column)) return false;
  }
  return true;
}

bool table_next(table_t *table) {
  char *line = next_filled_line(table->lines);
  if (!line) return false;
  size_t count = split(table, line);
  if (count != table->width) {
    return lines_fail(table->lines, "expected %zu fields, but found %zu", table->width, count);
  }
  return !table->surplus ||
         lines_fail(table->lines, "'%.40s' is in a column with no name", table->surplus);
}

const char *table_text(const table_t *table, column_t column) {
  return table->fields[table->positions[column]];
}

static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static bool refuse_number(const table_t *table, column_t column, const char *problem) {
  return lines_fail(table->lines, "%s '%.40s' %s", column_names[column], table_text(table, column),
                    problem);
}

bool table_number(const table_t *table, column_t column, uint64_t *out_number) {
  const char *text = table_text(table, column);
  if (text[0] == '-' && is_digit(text[1])) return refuse_number(table, column, "is negative");
  uint64_t number = 0;
  const char *c = text;
  for (; is_digit(*c); c++) {
    if (__builtin_mul_overflow(number, 10, &number) ||
        __builtin_add_overflow(number, *c - '0', &number)) {
      return refuse_number(table, column, "does not fit in 64 bits");
    }
  }
  if (c == text || *c) return refuse_number(table, column, "is not a whole number in plain digits");
  *out_number = number;
  return true;
}
