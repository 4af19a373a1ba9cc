/* The parts of ONNX Runtime's C API that we use. A test checks them. */
#ifndef POND_ADAPTER_ONNXRUNTIME_ABI_H
#define POND_ADAPTER_ONNXRUNTIME_ABI_H

#include <stddef.h>
#include <stdint.h>

enum {
  POND_ORT_VERSION = 9,
  POND_ORT_DEVICE_ALLOCATOR = 0,
  POND_ORT_MEMORY_DEFAULT = 0,
  POND_ORT_LOG_WARNINGS = 2
};

/* An OrtApi is a table of functions that only ever grows. X(name, index, result, parameters) */
#define POND_ORT_FUNCTIONS(X)                             \
  X(GetErrorMessage, 2, const char *, (const void *))     \
  X(CreateEnv, 3, void *, (int, const char *, void **))   \
  X(CreateCpuMemoryInfo, 69, void *, (int, int, void **)) \
  X(ReleaseStatus, 93, void, (void *))                    \
  X(RegisterAllocator, 176, void *, (void *, void *))

typedef void (*pond_ort_function_t)(void);

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define POND_ORT_DECLARE(name, index, result, parameters) \
  enum { POND_ORT_##name = index };                       \
  typedef result(*pond_ort_##name##_t) parameters;
/* NOLINTEND(bugprone-macro-parentheses) */
POND_ORT_FUNCTIONS(POND_ORT_DECLARE)
#define POND_ORT(api, name) ((pond_ort_##name##_t)(api)[POND_ORT_##name])

typedef struct {
  const pond_ort_function_t *(*get_api)(uint32_t version);
} pond_ort_base_t;

typedef struct pond_ort_allocator_t {
  uint32_t version; /* which says that later fields are absent */
  void *(*alloc)(struct pond_ort_allocator_t *self, size_t size);
  void (*free)(struct pond_ort_allocator_t *self, void *ptr);
  const void *(*info)(const struct pond_ort_allocator_t *self);
  void *later[8];
} pond_ort_allocator_t;

#endif
