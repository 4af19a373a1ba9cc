#include "host_memory.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The number after `key` at the start of a line of `file`; or 0, as for "max". */
typedef struct {
  const char *file, *key;
} figure_t;

typedef struct {
  const char *top; /* under the root */
  figure_t limits[2], used, cached[2];
} version_t;

/* A hidden parent's limit shows in `stat`. */
static const version_t version_1 = {
    "/memory",
    {{"memory.limit_in_bytes", ""}, {"memory.stat", "hierarchical_memory_limit "}},
    {"memory.usage_in_bytes", ""},
    {{"memory.stat", "total_active_file "}, {"memory.stat", "total_inactive_file "}}};

/* Above `high` the kernel all but stops the process. */
static const version_t version_2 = {
    "",
    {{"memory.max", ""}, {"memory.high", ""}},
    {"memory.current", ""},
    {{"memory.stat", "active_file "}, {"memory.stat", "inactive_file "}}};

static uint64_t read_figure(const char *folder, figure_t figure) {
  char path[PATH_MAX];
  if (snprintf(path, sizeof path, "%s/%s", folder, figure.file) >= PATH_MAX) return 0;
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  uint64_t number = 0;
  size_t length = strlen(figure.key);
  for (char line[128]; !number && fgets(line, sizeof line, file);) {
    if (strncmp(line, figure.key, length) == 0) number = strtoull(line + length, NULL, 10);
  }
  fclose(file);
  return number;
}

static uint64_t least(uint64_t a, uint64_t b) { return a < b ? a : b; }

/* The kernel drops cached files before it kills, so they do not count as used. */
static void heed_group(host_memory_t *memory, const version_t *version, const char *folder) {
  uint64_t used = read_figure(folder, version->used);
  for (int i = 0; i < 2; i++) used -= least(used, read_figure(folder, version->cached[i]));
  for (int i = 0; i < 2; i++) {
    uint64_t limit = read_figure(folder, version->limits[i]);
    if (!limit) continue;
    memory->total_bytes = least(memory->total_bytes, limit);
    memory->available_bytes = least(memory->available_bytes, limit - least(limit, used));
  }
}

/* A container may see only the end of its group's path, or just the top folder. */
static void heed_group_and_parents(host_memory_t *memory, const version_t *version,
                                   const char *root, const char *group) {
  char folder[PATH_MAX];
  for (struct stat status;; group += 1 + strcspn(group + 1, "/")) {
    if (snprintf(folder, sizeof folder, "%s%s%s", root, version->top, group) >= PATH_MAX) return;
    if (!*group || (stat(folder, &status) == 0 && S_ISDIR(status.st_mode))) break;
  }
  char *below_top = folder + strlen(root) + strlen(version->top);
  for (char *end = strchr(folder, '\0'); end; end = strrchr(below_top, '/')) {
    *end = '\0';
    heed_group(memory, version, folder);
  }
}

/* The line is NUMBER:CONTROLLERS:GROUP. Version 2 lists no controllers. */
static void heed_line(host_memory_t *memory, const char *root, char *line) {
  strsep(&line, ":");
  char *controllers = strsep(&line, ":"), *group = strsep(&line, "\n");
  if (!group) return;
  if (!*controllers) heed_group_and_parents(memory, &version_2, root, group);
  while (controllers) {
    if (strcmp(strsep(&controllers, ","), "memory") == 0)
      heed_group_and_parents(memory, &version_1, root, group);
  }
}

host_memory_t host_memory_read(const char *groups, const char *root) {
  uint64_t ram = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
  uint64_t available = read_figure("/proc", (figure_t){"meminfo", "MemAvailable:"}) << 10;
  host_memory_t memory = {ram, available ? least(available, ram) : ram};
  FILE *file = fopen(groups ? groups : "/proc/self/cgroup", "re");
  if (!file) return memory;
  for (char line[PATH_MAX]; fgets(line, sizeof line, file);)
    heed_line(&memory, root ? root : "/sys/fs/cgroup", line);
  fclose(file);
  return memory;
}
