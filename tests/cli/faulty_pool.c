/* Stands between the command and pond_pool_alloc(), and misbehaves on two sizes of request. */
#include <millpond/pool.h>

enum {
  SIZE_THAT_SCRIBBLES = 666, /* on the second page of the block before it */
  SIZE_THAT_FAILS = 667,
};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
pond_status_t __real_pond_pool_alloc(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                                     void **out_ptr);
pond_status_t __wrap_pond_pool_alloc(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                                     void **out_ptr);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void scribble(void *block) { *(char *)(((uintptr_t)block | 4095) + 1) = 0; }

pond_status_t __wrap_pond_pool_alloc(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                                     void **out_ptr) {
  static void *previous;
  if (size == SIZE_THAT_FAILS) return __real_pond_pool_alloc(NULL, size, stream, out_ptr);
  if (size == SIZE_THAT_SCRIBBLES && !stream) scribble(previous);
  if (size == SIZE_THAT_SCRIBBLES && stream) pond_stream_launch(stream, scribble, previous);
  pond_status_t status = __real_pond_pool_alloc(pool, size, stream, out_ptr);
  previous = *out_ptr;
  return status;
}
