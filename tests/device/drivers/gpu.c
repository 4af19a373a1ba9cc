#include "gpu.h"

#include <stdio.h>
#include <stdlib.h>

const char *platform;
pond_device_t *gpu;
pond_pool_t *pool;
pond_stream_t *a, *b;

void choose_platform(int argc, char **argv) {
  if (argc != 2 || !vendor_load(argv[1])) {
    fprintf(stderr, "usage: with-double %s cuda|hip\n", argv[0]);
    exit(2);
  }
  platform = argv[1];
}

pond_device_t *open_ordinal(int ordinal) {
  char name[32];
  pond_device_t *device;
  snprintf(name, sizeof name, "%s:%d", platform, ordinal);
  assert_ok(pond_device_open(name, &device));
  return device;
}

int reset_driver(void **state) {
  (void)state;
  double_reset();
  double_settings.capacity = CAPACITY;
  gpu = NULL, pool = NULL, a = b = NULL;
  return 0;
}

int open_gpu(void **state) {
  if (state) reset_driver(state);
  gpu = open_ordinal(0);
  pool = new_pool(gpu, 0);
  a = new_stream(gpu);
  b = new_stream(gpu);
  return 0;
}

int close_gpu(void **state) {
  (void)state;
  vendor_select(-1);
  pond_stream_release(a);
  pond_stream_release(b);
  pond_pool_release(pool);
  pond_device_release(gpu);
  assert_heap_empties(); /* the polling thread may be the one that closes the device */
  assert_int_equal(double_objects(), 0);
  return 0;
}

void *alloc(size_t size, pond_stream_t *stream) {
  void *block;
  assert_ok(pond_pool_alloc(pool, size, stream, &block));
  return block;
}

void *new_native_stream(unsigned flags) {
  void *native;
  vendor_select(0);
  assert_int_equal(vendor.stream_create(&native, flags), 0);
  return native;
}

uint8_t first_byte(const void *block, pond_stream_t *stream) {
  uint8_t byte;
  assert_ok(pond_stream_copy(stream, &byte, block, 1));
  assert_ok(pond_stream_synchronize(stream));
  return byte;
}
