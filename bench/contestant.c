/* Millpond as a contestant for the referee: the public API, with streams imported as long-lived and
 * no pool option but the build's POOL_FLAGS. */
#include <millpond/millpond.h>
#include <stdlib.h>

#include "referee/contestant.h"

typedef struct import_t {
  void *native;
  pond_stream_t *stream;
  struct import_t *next;
} import_t;

static pond_device_t *device;
static pond_pool_t *pool;
static import_t *imports;

/* The referee has no way to hear of an error other than running out of memory. */
static __attribute__((noinline)) pond_stream_t *add_import(void *native) {
  import_t *import = malloc(sizeof *import);
  if (!import || pond_stream_import(device, native, POND_STREAM_LONG_LIVED, &import->stream))
    abort();
  import->native = native;
  import->next = imports;
  imports = import;
  return import->stream;
}

static inline pond_stream_t *stream_of(void *native) {
  if (!native) return NULL;
  for (const import_t *import = imports; import; import = import->next) {
    if (import->native == native) return import->stream;
  }
  return add_import(native);
}

int contestant_create(size_t capacity) {
  (void)capacity;
  if (pond_device_open("cuda:0", &device) != POND_OK) return -1;
  const pond_pool_options_t options = {.struct_size = sizeof options, .flags = POOL_FLAGS};
  return pond_pool_create(device, &options, &pool) == POND_OK ? 0 : -1;
}

void *contestant_alloc(size_t bytes, void *stream) {
  void *ptr;
  pond_pool_alloc(pool, bytes, stream_of(stream), &ptr);
  return ptr;
}

void contestant_free(void *ptr, size_t bytes, void *stream) {
  (void)bytes;
  if (pond_pool_free(pool, ptr, stream_of(stream)) != POND_OK) abort();
}

void contestant_destroy(void) {
  for (import_t *next; imports; imports = next) {
    next = imports->next;
    pond_stream_release(imports->stream);
    free(imports);
  }
  pond_pool_release(pool);
  pond_device_release(device);
}
