/* Modules, and the loading and launching of kernels. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#include "queue.h"

static char opaque; /* stands for any other module, and for its kernels */

static int put(void *out, const void *pointer) {
  return DONE(memcpy(out, &pointer, sizeof pointer));
}

int module_load(const void *image, void *out_module) {
  static const char prefix[] = "double-module:";
  if (strncmp(image, prefix, strlen(prefix)) != 0) return put(out_module, &opaque);
  void *library = dlopen((const char *)image + strlen(prefix), RTLD_NOW);
  return library ? put(out_module, library) : E_IMAGE;
}

int module_unload(void *module) { return module == &opaque ? 0 : dlclose(module); }

int module_function(void *module, const char *name, void *out_function) {
  void *function = module == &opaque ? module : dlsym(module, name);
  return function ? put(out_function, function) : E_NOT_FOUND;
}

int module_launch(int device, void *function, void *handle, void **parameters) {
  if (function == &opaque) return work_nothing(device, handle);
  op_t op = {.kind = OP_KERNEL};
  memcpy(&op.function, &function, sizeof function);
  memcpy(op.words, parameters[0], sizeof op.words);
  return stream_submit(device, handle, op);
}

typedef struct loaded_t {
  const void *kernel;
  struct loaded_t *next;
} loaded_t;

int kernel_load(int device, const void *kernel) {
  static loaded_t *loaded[DOUBLE_DEVICES];
  if (!double_settings.waits) return 0;
  TRY(model_check_device(device));
  for (const loaded_t *each = loaded[device]; each; each = each->next) {
    if (each->kernel == kernel) return 0;
  }
  loaded_t *entry = model_new(sizeof *entry);
  *entry = (loaded_t){kernel, loaded[device]};
  loaded[device] = entry;
  const char *mode = getenv("CUDA_MODULE_LOADING");
  return mode && strcmp(mode, "EAGER") == 0 ? 0 : model_may_wait_to_load(device, 0);
}

int kernel_launch(int device, const void *kernel, void *handle) {
  TRY(kernel_load(device, kernel));
  return work_nothing(device, handle);
}
