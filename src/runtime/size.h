/* Numbers as people write them. */
#ifndef POND_RUNTIME_SIZE_H
#define POND_RUNTIME_SIZE_H

#include <millpond/size.h>
#include <stdbool.h>

/* Whether the text is that word, in any letter case and with any spaces around it. */
bool pond_text_is_word(const char *text, const char *word);

/* Reads a number such as "0.5", with a point in every locale, that only `suffix` may follow. */
bool pond_number_parse(const char *text, const char *suffix, double *out_number);

#endif
