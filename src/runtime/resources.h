/* What the cache needs to know of a resource, beyond its value. */
#ifndef POND_RUNTIME_RESOURCES_H
#define POND_RUNTIME_RESOURCES_H

#include <millpond/resources.h>
#include <stdbool.h>

/* Anyone can create a resource of any type; a private destructor proves who did. */
bool pond_resource_has_destructor(const pond_resource_t *resource, void (*destroy)(void *value));

#endif
