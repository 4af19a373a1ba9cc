/* A pool as ONNX Runtime's shared CPU allocator. It needs none of ONNX Runtime's headers. */
#ifndef MILLPOND_ONNXRUNTIME_H
#define MILLPOND_ONNXRUNTIME_H

#include <millpond/pool.h>

struct OrtApiBase;
struct OrtEnv;

/* Registers the host's default pool with an environment, for the life of the process. `base` is
 * OrtGetApiBase(), and a NULL `env` is the process's, which is created if need be.
 * A session uses it if its options set "session.use_env_allocators" to "1", and
 * then fails with the pool's verdict when memory runs out. ONNX Runtime refuses to shrink the
 * CPU arena of such a session, as it has none: call pond_pool_trim() in place of that run option.
 *
 * Errors: POND_UNAVAILABLE for an ONNX Runtime older than 1.9; POND_FAILED_PRECONDITION, with its
 *   message, if it refuses.
 */
POND_API pond_status_t pond_onnxruntime_register(const struct OrtApiBase *base, struct OrtEnv *env);

#endif
