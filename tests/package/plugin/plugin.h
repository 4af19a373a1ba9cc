/* A plugin that links the static library. Each of its functions returns whether it failed. */
#ifndef POND_TESTS_PACKAGE_PLUGIN_PLUGIN_H
#define POND_TESTS_PACKAGE_PLUGIN_PLUGIN_H

#include <stdbool.h>

typedef struct {
  /* Makes a pool with an idle time and a stream, uses them, and releases all. */
  bool (*use_and_release)(void);
  /* Releases a stream on which `function(arg)` is queued. */
  bool (*leave_work)(void (*function)(void *), void *arg);
  /* Leaves a stream, the default pool's idle-time thread and a recording to `path` running. */
  bool (*leave_everything)(const char *path);
  /* Has two threads use a pool until each has a cache of it, and releases all. The calling
   * thread is one of them. */
  bool (*use_caches)(void);
  bool (*make_many_records)(void); /* and release them, on two threads */
} plugin_t;

__attribute__((visibility("default"))) extern const plugin_t plugin;

#endif
