/* Finding or creating a cache, as a resource. */
#include <inttypes.h>
#include <stdio.h>

#include "base/abi.h"
#include "base/status.h"
#include "runtime/cache.h"
#include "runtime/resources.h"

enum { DEFAULT_MAX_ENTRIES = 1024 };

typedef struct {
  char text[80];
} limits_text_t;

static limits_text_t describe(const pond_cache_options_t *limits) {
  char bytes[24] = "any number of";
  if (limits->max_bytes) snprintf(bytes, sizeof bytes, "%" PRIu64, limits->max_bytes);
  limits_text_t result;
  snprintf(result.text, sizeof result.text, "%" PRIu64 " entries and %s bytes", limits->max_entries,
           bytes);
  return result;
}

static void release(void *cache) { pond_cache_release(cache); }

static pond_status_t create(void *limits, pond_creation_t *creation) {
  creation->value = pond_cache_create(limits);
  creation->destroy = release;
  return creation->value ? POND_OK : POND_OUT_OF_MEMORY;
}

/* `wanted` is NULL if any limits will do. */
static pond_status_t check(const pond_resource_t *resource, const char *name,
                           const pond_cache_options_t *wanted) {
  if (!pond_resource_has_destructor(resource, release)) {
    return POND_FAIL(POND_FAILED_PRECONDITION,
                     "The resource \"%.128s\" has a cache's container and type, but is not one.",
                     name);
  }
  const pond_cache_options_t *limits = pond_cache_limits(pond_resource_value(resource));
  if (wanted &&
      (wanted->max_entries != limits->max_entries || wanted->max_bytes != limits->max_bytes)) {
    return POND_FAIL(POND_FAILED_PRECONDITION, "The cache \"%.128s\" exists for %s, not for %s.",
                     name, describe(limits).text, describe(wanted).text);
  }
  return POND_OK;
}

pond_status_t pond_cache_open(pond_resource_manager_t *manager, const char *name,
                              const pond_cache_options_t *options, pond_cache_t **out_cache) {
  POND_REQUIRE_OUT(out_cache);
  POND_REQUIRE(manager);
  POND_REQUIRE(name);
  pond_cache_options_t limits;
  POND_TRY(POND_OPTIONS_READ(&limits, options, max_bytes));
  bool given = limits.max_entries || limits.max_bytes;
  if (!limits.max_entries) limits.max_entries = DEFAULT_MAX_ENTRIES;

  pond_resource_t *resource;
  POND_TRY(pond_resource_lookup_or_create(manager, POND_CACHE_CONTAINER, POND_CACHE_TYPE, name,
                                          create, &limits, &resource));
  pond_status_t status = check(resource, name, given ? &limits : NULL);
  if (status == POND_OK) *out_cache = pond_cache_retain(pond_resource_value(resource));
  pond_resource_release(resource);
  return status;
}
