/* Prints the result of a replay that fitted or ran out of memory. */
#ifndef MILLPOND_CLI_SUMMARY_H
#define MILLPOND_CLI_SUMMARY_H

#include <stdio.h>

#include "what_if.h"

void summary_print_text(const what_if_t *what_if);
void summary_write_json(FILE *out, const what_if_t *what_if);

/* A further member of a JSON object: a list of the first `most` groups. */
void summary_write_groups(FILE *out, const char *key, const run_t *run, const groups_t *groups,
                          size_t most);

#endif
