/* Numbers of bytes, as people read them. */
#ifndef MILLPOND_CLI_SIZE_H
#define MILLPOND_CLI_SIZE_H

#include <stdint.h>

/* Returned by value, so that several can be used in one printf(). */
typedef struct size_text_t {
  char text[32];
} size_text_t;

/* "512 B" or "6.81 GiB". */
size_text_t size_format(uint64_t bytes);

/* "7,316,418,568". */
size_text_t size_format_count(uint64_t count);

#endif
