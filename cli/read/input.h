/* The bytes of a file or a pipe, decompressed if they turn out to be gzip. */
#ifndef MILLPOND_CLI_INPUT_H
#define MILLPOND_CLI_INPUT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct input_t input_t;

/* "-" is standard input. Returns NULL and sets errno on failure. */
input_t *input_open(const char *path);
void input_close(input_t *input);

/* Reads up to `size` bytes. Returns 0 at the end, or once the bytes before a fault are used up. */
size_t input_read(input_t *input, char *buffer, size_t size);

/* After a read of 0 bytes: what went wrong, or NULL if the input ended properly. */
const char *input_error(const input_t *input);

/* Whether that error was a full heap. */
bool input_lacks_memory(const input_t *input);

/* After such a read: whether the data was gzip that ended too soon. That is no error. */
bool input_is_cut_off(const input_t *input);

/* How much of the file itself has been read. */
uint64_t input_raw_bytes(const input_t *input);

#endif
