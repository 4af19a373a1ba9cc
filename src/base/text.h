/* Users' text, which may hold any bytes, on its way to a terminal or a file. */
#ifndef POND_BASE_TEXT_H
#define POND_BASE_TEXT_H

#include <millpond/tag.h>

/* The length of the character at `text` if it is UTF-8 that only shows itself, and otherwise 0. */
size_t pond_text_plain_length(const char *text);

/* Writes a byte as the four characters \xNN, and returns their end. */
char *pond_text_put_byte(char *at, char byte);

#endif
