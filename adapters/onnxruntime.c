/* ONNX Runtime's Python module has no way to register an allocator, and shares no environment with
 * the C library beside it. But it hands its own API to a library of execution providers. This is
 * such a library, with none in it. */
#include <millpond/onnxruntime.h>

#include "runtime/onnxruntime_abi.h"

enum { LOG_WARNINGS = 2 };

static const pond_ort_base_t *their_base;

POND_API void *CreateEpFactories(const char *name, const pond_ort_base_t *base, const void *logger,
                                 void **factories, size_t room, size_t *out_count);
POND_API void *ReleaseEpFactory(void *factory);
/* Returns NULL, or why it failed. */
POND_API const char *millpond_register(void);

void *CreateEpFactories(const char *name, const pond_ort_base_t *base, const void *logger,
                        void **factories, size_t room, size_t *out_count) {
  (void)name, (void)logger, (void)factories, (void)room;
  their_base = base;
  *out_count = 0;
  return NULL;
}

void *ReleaseEpFactory(void *factory) {
  (void)factory;
  return NULL;
}

/* There is one environment, so "creating" it gives Python's. */
const char *millpond_register(void) {
  const pond_ort_function_t *api = their_base ? their_base->get_api(POND_ORT_VERSION) : NULL;
  void *env = NULL;
  if (!api || POND_ORT(api, CreateEnv)(LOG_WARNINGS, "millpond", &env))
    return "it did not share its API";
  return pond_onnxruntime_register((const void *)their_base, env) == POND_OK ? NULL
                                                                             : pond_last_error();
}
