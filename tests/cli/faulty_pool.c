/* Stands between the command and pond_pool_alloc_with(), and misbehaves on two sizes of request. */
#include <millpond/pool.h>
#include <unistd.h>

enum {
  SIZE_THAT_SCRIBBLES = 666, /* on the second page of the block before it */
  SIZE_THAT_FAILS = 667,
};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
pond_status_t __real_pond_pool_alloc_with(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                                          const pond_alloc_options_t *options, void **out_ptr);
pond_status_t __wrap_pond_pool_alloc_with(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                                          const pond_alloc_options_t *options, void **out_ptr);
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void scribble(void *block) { *(char *)(((uintptr_t)block | 4095) + 1) = 0; }

pond_status_t __wrap_pond_pool_alloc_with(pond_pool_t *pool, size_t size, pond_stream_t *stream,
                                          const pond_alloc_options_t *options, void **out_ptr) {
  static void *previous;
  if (gettid() != getpid())
    return __real_pond_pool_alloc_with(pool, size, stream, options, out_ptr); /* a trial */
  if (size == SIZE_THAT_FAILS)
    return __real_pond_pool_alloc_with(NULL, size, stream, options, out_ptr);
  if (size == SIZE_THAT_SCRIBBLES && !stream) scribble(previous);
  if (size == SIZE_THAT_SCRIBBLES && stream) pond_stream_launch(stream, scribble, previous);
  pond_status_t status = __real_pond_pool_alloc_with(pool, size, stream, options, out_ptr);
  previous = *out_ptr;
  return status;
}
