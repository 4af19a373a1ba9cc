#include "device/core/loader.h"

#include <dlfcn.h>
#include <string.h>

#include "base/status.h"

static void *open_first(const pond_library_t *library, int flags) {
  void *handle = NULL;
  for (const char *const *file = library->files; *file && !handle; file++) {
    handle = dlopen(*file, RTLD_NOW | RTLD_LOCAL | flags);
  }
  return handle;
}

pond_status_t pond_library_load(const pond_library_t *library, void *table) {
  void *handle = open_first(library, RTLD_NOLOAD);
  if (!handle) handle = open_first(library, 0);
  if (!handle)
    return POND_FAIL(POND_UNAVAILABLE, "%s did not load: %s.", library->title, dlerror());
  for (const pond_symbol_t *symbol = library->symbols; symbol->name; symbol++) {
    void *function = dlsym(handle, symbol->name);
    if (!function && !symbol->optional) {
      return POND_FAIL(POND_UNAVAILABLE, "%s has no %s; millpond needs one for %s or later.",
                       library->title, symbol->name, library->oldest);
    }
    memcpy((char *)table + symbol->offset, &function, sizeof function);
  }
  return POND_OK;
}

const char *pond_library_symbol(const pond_library_t *library, size_t offset) {
  const pond_symbol_t *symbol = library->symbols;
  while (symbol->offset != offset) symbol++;
  return symbol->name;
}
