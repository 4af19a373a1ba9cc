/* A cache's own life, apart from the manager through which it is found. */
#ifndef POND_RUNTIME_CACHE_H
#define POND_RUNTIME_CACHE_H

#include <millpond/cache.h>

/* `limits->max_entries` is not 0. Returns NULL if there is no memory. */
pond_cache_t *pond_cache_create(const pond_cache_options_t *limits);
pond_cache_t *pond_cache_retain(pond_cache_t *cache);
const pond_cache_options_t *pond_cache_limits(const pond_cache_t *cache);

#endif
