/* The part of writing JSON that printf() cannot do. */
#ifndef MILLPOND_CLI_JSON_H
#define MILLPOND_CLI_JSON_H

#include <stdio.h>

/* Writes `text` quoted and escaped. JSON must be UTF-8 and a file's name need not be, so each byte
 * that is not part of a valid character becomes U+FFFD. */
void json_write_string(FILE *out, const char *text);

#endif
