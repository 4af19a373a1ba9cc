/* The part of writing JSON that printf() cannot do. */
#ifndef MILLPOND_CLI_JSON_H
#define MILLPOND_CLI_JSON_H

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* Writes `text` quoted and escaped. JSON must be UTF-8 and a file's name need not be, so each byte
 * that is not part of a valid character becomes U+FFFD. */
void json_write_string(FILE *out, const char *text);

/* Each writes a member of an object that has one already. An absent number is null. */
void json_write_text(FILE *out, const char *key, const char *text);
void json_write_number(FILE *out, const char *key, uint64_t number);
void json_write_optional(FILE *out, const char *key, bool present, uint64_t number);

#endif
