/* A GPU of the double, with a pool and two streams. Closing it checks that nothing is left. */
#ifndef POND_TESTS_GPU_GPU_H
#define POND_TESTS_GPU_GPU_H

#include <string.h>

#include "conformance/vendor.h"
#include "double/double.h"
#include "support/heap_spy.h"
#include "support/testing.h"

#define CAPACITY (64 * MIB)

extern const char *platform;
extern pond_device_t *gpu;
extern pond_pool_t *pool;
extern pond_stream_t *a, *b;

/* Takes the platform from the command line. */
void choose_platform(int argc, char **argv);

pond_device_t *open_ordinal(int ordinal);
int reset_driver(void **state);
int open_gpu(void **state);
int close_gpu(void **state);

void *alloc(size_t size, pond_stream_t *stream);
void *new_native_stream(unsigned flags);
uint8_t first_byte(const void *block, pond_stream_t *stream);

#define ON_GPU(test) cmocka_unit_test_setup_teardown(test, open_gpu, close_gpu)
#define BEFORE_OPENING(test) cmocka_unit_test_setup_teardown(test, reset_driver, close_gpu)

#endif
