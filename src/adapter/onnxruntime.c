/* The default host pool as an allocator of ONNX Runtime's. */
#include <dlfcn.h>
#include <millpond/onnxruntime.h>
#include <millpond/scope.h>
#include <millpond/verdict.h>
#include <stdio.h>
#include <string.h>

#include "adapter/onnxruntime_abi.h"
#include "base/fork.h"
#include "base/status.h"

static pond_mutex_t setup_lock = POND_MUTEX(POND_RANK_ONNXRUNTIME);
POND_LOCK_AT_FORK(POND_RANK_ONNXRUNTIME, setup_lock)

static pond_pool_t *pool;
static pond_alloc_options_t options = {.struct_size = sizeof options};
static void *memory_info;

/* ONNX Runtime does not check for NULL; it expects a C++ exception. This borrows the function with
 * which its own standard library throws std::runtime_error. */
static void throw_failure(pond_status_t status, size_t size) {
  char text[4096];
  /* Programs know that the arena has run out of memory by these words. */
  size_t used = (size_t)snprintf(
      text, sizeof text, "Failed to allocate memory for requested buffer of size %zu. ", size);
  pond_verdict_t verdict = {.struct_size = sizeof verdict};
  bool has_verdict = status == POND_OUT_OF_MEMORY && pond_last_verdict(&verdict) == POND_OK;
  if (has_verdict) pond_verdict_print(&verdict, text + used, sizeof text - used);
  void *library = dlopen("libstdc++.so.6", RTLD_NOW | RTLD_NOLOAD);
  void *symbol = library ? dlsym(library, "_ZSt21__throw_runtime_errorPKc") : NULL;
  void (*throw_error)(const char *);
  memcpy(&throw_error, &symbol, sizeof symbol);
  if (symbol) throw_error(has_verdict ? text : pond_last_error());
}

static void *allocate(pond_ort_allocator_t *self, size_t size) {
  (void)self;
  void *ptr;
  pond_status_t status = pond_pool_alloc_with(pool, size, NULL, &options, &ptr);
  if (status != POND_OK) throw_failure(status, size);
  return ptr;
}

static void deallocate(pond_ort_allocator_t *self, void *ptr) {
  (void)self;
  pond_pool_free(pool, ptr, NULL);
}

static const void *describe(const pond_ort_allocator_t *self) {
  (void)self;
  return memory_info;
}

static pond_status_t check(const pond_ort_function_t *api, void *failure) {
  if (!failure) return POND_OK;
  pond_error_set("ONNX Runtime refused the pool: %s", POND_ORT(api, GetErrorMessage)(failure));
  POND_ORT(api, ReleaseStatus)(failure);
  return POND_FAILED_PRECONDITION;
}

static pond_status_t set_up(const pond_ort_function_t *api) {
  POND_ASSERT_HELD(&setup_lock);
  if (memory_info) return POND_OK;
  pond_device_t *host;
  POND_TRY(pond_tag_create_library("onnxruntime", &options.library));
  POND_TRY(pond_device_open("host", &host));
  pond_status_t status = pond_default_pool(host, &pool);
  pond_device_release(host);
  POND_TRY(status);
  return check(api, POND_ORT(api, CreateCpuMemoryInfo)(POND_ORT_DEVICE_ALLOCATOR,
                                                       POND_ORT_MEMORY_DEFAULT, &memory_info));
}

pond_status_t pond_onnxruntime_register(const struct OrtApiBase *base, struct OrtEnv *env) {
  static pond_ort_allocator_t allocator = {POND_ORT_VERSION, allocate, deallocate, describe, {0}};
  POND_REQUIRE(base);
  const pond_ort_function_t *api = ((const pond_ort_base_t *)base)->get_api(POND_ORT_VERSION);
  if (!api) return POND_FAIL(POND_UNAVAILABLE, "Millpond needs ONNX Runtime 1.9 or later.");
  pond_lock(&setup_lock);
  pond_status_t status = set_up(api);
  pond_unlock(&setup_lock);
  POND_TRY(status);
  /* A process has one environment, so "creating" it gives the one that there is. */
  void *its = env;
  if (!its) POND_TRY(check(api, POND_ORT(api, CreateEnv)(POND_ORT_LOG_WARNINGS, "millpond", &its)));
  return check(api, POND_ORT(api, RegisterAllocator)(its, &allocator));
}
