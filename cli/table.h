/* The syntax of a trace: a header that names the columns, then records of as many fields.
 *
 * The header decides the separator and the order of the columns. Padding, quotes, letter case and
 * blank rows mean nothing. Faults are reported through lines_fail().
 */
#ifndef MILLPOND_CLI_TABLE_H
#define MILLPOND_CLI_TABLE_H

#include "lines.h"

typedef enum { COLUMN_OP, COLUMN_ID, COLUMN_BYTES, COLUMN_STREAM, COLUMN_COUNT } column_t;

typedef struct table_t {
  lines_t *lines;
  char separator;
  size_t width; /* the header's fields, with any empty ones that a spreadsheet left at its end */
  size_t positions[COLUMN_COUNT];   /* of each column in a record */
  const char *fields[COLUMN_COUNT]; /* of the current record, in the file's order */
  const char *surplus;              /* the first field after those that is not empty, if any */
} table_t;

/* Reads the header. Borrows `lines`. */
bool table_start(table_t *table, lines_t *lines);

/* Moves to the next record. Returns false at the end, or on a fault. */
bool table_next(table_t *table);

const char *table_text(const table_t *table, column_t column);

/* Accepts decimal digits only: what a spreadsheet wrote as 1.2E+09 has lost its value. */
bool table_number(const table_t *table, column_t column, uint64_t *out_number);

#endif
