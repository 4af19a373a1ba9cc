/* ONNX Runtime's Python module has no way to register an allocator, and shares no environment with
 * the C library beside it. But it hands its own API to a library of execution providers. This is
 * such a library, with none in it. */
#include <millpond/onnxruntime.h>

static const struct OrtApiBase *their_base;

POND_API void *CreateEpFactories(const char *name, const struct OrtApiBase *base,
                                 const void *logger, void **factories, size_t room,
                                 size_t *out_count);
POND_API void *ReleaseEpFactory(void *factory);
/* Returns NULL, or why it failed. */
POND_API const char *millpond_register(void);

void *CreateEpFactories(const char *name, const struct OrtApiBase *base, const void *logger,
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

const char *millpond_register(void) {
  return pond_onnxruntime_register(their_base, NULL) == POND_OK ? NULL : pond_last_error();
}
