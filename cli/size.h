/* Numbers of bytes, as people type and read them. */
#ifndef MILLPOND_CLI_SIZE_H
#define MILLPOND_CLI_SIZE_H

#include <stdint.h>

/* Reads "24GiB", "24 GB", "1.5g" or "1073741824", in any letter case. GB is 10^9; GiB, Gi and G are
 * 2^30. The result is exact, less any fraction of a byte.
 *
 * Returns NULL, or what is wrong as a phrase that follows the quoted text. */
const char *size_parse(const char *text, uint64_t *out_bytes);

/* Returned by value, so that several can be used in one printf(). */
typedef struct size_text_t {
  char text[32];
} size_text_t;

/* "512 B" or "6.81 GiB". */
size_text_t size_format(uint64_t bytes);

/* "7,316,418,568". */
size_text_t size_format_count(uint64_t count);

#endif
