/* What the environment asks of the default pools; docs/options.md lists the variables. Nothing here
 * uses libc's heap, since the first caller may be malloc() itself. */
#ifndef POND_RUNTIME_DEFAULTS_H
#define POND_RUNTIME_DEFAULTS_H

#include <millpond/pool.h>
#include <stdbool.h>

/* Creates a pool with those settings. The message about a bad one starts with its name. */
pond_status_t pond_defaults_create_pool(pond_device_t *device, bool pinned, pond_pool_t **out_pool);

#endif
