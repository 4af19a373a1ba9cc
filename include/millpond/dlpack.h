/* Sharing arrays with other runtimes through DLPack, without a copy.
 *
 * The two structs are those of DLPack's own header, which you need only to look inside them. The
 * legacy one is for consumers that know no other; it cannot say that memory is read-only.
 */
#ifndef MILLPOND_DLPACK_H
#define MILLPOND_DLPACK_H

#include <millpond/buffer.h>

struct DLManagedTensorVersioned;
struct DLManagedTensor;

/* Exports a defined array to a consumer that will use it on `stream`, which is made to wait for the
 * definition. NULL is the default stream, so on the host the call itself waits.
 *
 * Ownership: the consumer calls the tensor's deleter once, from any thread. Until then the buffer
 *   stays alive and cannot be donated. If `stream` is long-lived, the work queued on it by then
 *   counts as a use. If not, on a GPU all the device's work by then does, which is waited for
 *   when the memory is needed; elsewhere the consumer must have finished.
 * Errors: the definition's own, if it is known to have failed; POND_FAILED_PRECONDITION for a
 *   read-only buffer in the legacy form; POND_INVALID_ARGUMENT for a tuple.
 */
POND_API pond_status_t pond_buffer_export_dlpack(pond_buffer_t *buffer, pond_stream_t *stream,
                                                 struct DLManagedTensorVersioned **out_tensor);
POND_API pond_status_t pond_buffer_export_dlpack_legacy(pond_buffer_t *buffer,
                                                        pond_stream_t *stream,
                                                        struct DLManagedTensor **out_tensor);

/* Adopts a dense, row-major tensor that its producer has made ready for `stream`, or for the
 * default stream of the tensor's device if that is NULL. The producer may still share the memory,
 * so the buffer cannot be donated.
 *
 * Ownership: the buffer calls the tensor's deleter after its last use. After a failure the tensor
 *   is still the caller's.
 * Errors: POND_INVALID_ARGUMENT for another major version, layout, type, or device than the
 *   stream's; those of pond_device_open().
 */
POND_API pond_status_t pond_buffer_import_dlpack(struct DLManagedTensorVersioned *tensor,
                                                 pond_stream_t *stream, pond_buffer_t **out_buffer);
POND_API pond_status_t pond_buffer_import_dlpack_legacy(struct DLManagedTensor *tensor,
                                                        pond_stream_t *stream,
                                                        pond_buffer_t **out_buffer);

#endif
