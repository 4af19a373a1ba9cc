/* Streams: queues of work that run in order, and apart from each other.
 *
 * Where a call names a pool, a NULL stream is the default stream of the pool's device; on the host
 * that is the calling thread. The calls in this header know no device but their stream's, so they
 * refuse NULL. To use the default stream with them, import the native handle NULL.
 */
#ifndef MILLPOND_STREAM_H
#define MILLPOND_STREAM_H

#include <millpond/device.h>

typedef struct pond_stream_t pond_stream_t;

/* Creates a long-lived stream that is unordered with every other, the default stream included. */
POND_API pond_status_t pond_stream_create(pond_device_t *device, pond_stream_t **out_stream);

/* A promise that the native stream outlives the pond_stream_t that imports it. Pools can then
 * leave recording an event until they need one, so allocating and freeing call no driver. */
#define POND_STREAM_LONG_LIVED UINT32_C(1)

/* Borrows a native stream, such as a CUstream. `flags` is 0 or POND_STREAM_LONG_LIVED.
 *
 * Without the flag, the native stream may be destroyed at any time between calls. Millpond names
 * it to the driver only during a call that is given this object, and each time asks which stream
 * the handle now stands for. The default stream is always long-lived, and the per-thread default
 * handle never is, whatever the flag says.
 *
 * Errors: POND_INVALID_ARGUMENT for unknown flags, or a stream of another device.
 */
POND_API pond_status_t pond_stream_import(pond_device_t *device, void *native, uint32_t flags,
                                          pond_stream_t **out_stream);

/* Returns at once; queued work still runs, and memory freed behind it stays protected. */
POND_API void pond_stream_release(pond_stream_t *stream);

/* Lends the native handle, for launching one's own kernels. That of a default stream is NULL. */
POND_API void *pond_stream_native(pond_stream_t *stream);

/* Queues `function(arg)`. On `host` and `sim` the function may call millpond; on a GPU it may call
 * neither millpond nor the driver. */
POND_API pond_status_t pond_stream_launch(pond_stream_t *stream, void (*function)(void *),
                                          void *arg);

/* Queues a copy between two ranges that do not overlap, each on the stream's device or the host.
 * Both must stay valid until it has run. */
POND_API pond_status_t pond_stream_copy(pond_stream_t *stream, void *to, const void *from,
                                        size_t size);

/* Queues the setting of `size` bytes of the device's memory to `value`. */
POND_API pond_status_t pond_stream_fill(pond_stream_t *stream, void *to, uint8_t value,
                                        size_t size);

/* Makes later work on `stream` wait for the work now queued on `other`, a stream of the same
 * device. Blocks only if `stream` is the host's default stream, which is the caller. */
POND_API pond_status_t pond_stream_wait_stream(pond_stream_t *stream, pond_stream_t *other);

/* Blocks until the work now queued has run. On `sim` it runs that work.
 *
 * Errors: POND_FAILED_PRECONDITION, instead of a deadlock, if the caller is a launched function
 *   that the work is itself waiting for; or, once, that of a failed event that the stream waited
 * for.
 */
POND_API pond_status_t pond_stream_synchronize(pond_stream_t *stream);

#endif
