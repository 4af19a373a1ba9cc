/* What a shared object exports to take part. It gets its memory from libcuda.so.1, which in the
 * referee is the stand-in. It is loaded once and each replay is a fork, so it must start up in
 * contestant_create(). All calls come from one thread. */
#ifndef MILLPOND_BENCH_REFEREE_CONTESTANT_H
#define MILLPOND_BENCH_REFEREE_CONTESTANT_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Device 0's primary context is current, and holds `capacity` bytes. Returns 0 on success. */
int contestant_create(size_t capacity);

/* Returns a device address aligned to 256 bytes, or NULL when out of memory. `bytes` is never 0.
 * `stream` is a CUstream; NULL is the default stream. */
void *contestant_alloc(size_t bytes, void *stream);

/* `bytes` is the size that was asked for. */
void contestant_free(void *ptr, size_t bytes, void *stream);

/* Gives all memory back, once every block has been freed. A process may also end without it. */
void contestant_destroy(void);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
