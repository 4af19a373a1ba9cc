/* How much RAM this process may use, on a machine or in a container. */
#ifndef MILLPOND_CLI_HOST_MEMORY_H
#define MILLPOND_CLI_HOST_MEMORY_H

#include <stdint.h>

typedef struct host_memory_t {
  /* The machine's RAM, or the lowest limit of the control groups that this process is in. */
  uint64_t total_bytes;
  /* What more the kernel can give now without killing anything. */
  uint64_t available_bytes;
} host_memory_t;

/* Reads control groups of both versions. Files that cannot be read set no limit. The arguments
 * stand in for /proc/self/cgroup and /sys/fs/cgroup, unless they are NULL. */
host_memory_t host_memory_read(const char *groups, const char *root);

#endif
