/* Any failure ends minirt with its cause. A real service would send that to its client instead. */
#ifndef MINIRT_MUST_H
#define MINIRT_MUST_H

#include <millpond/status.h>
#include <stdio.h>
#include <stdlib.h>

static inline _Noreturn void die(const char *cause) {
  fprintf(stderr, "minirt: %s\n", cause);
  exit(EXIT_FAILURE);
}

static inline void must(pond_status_t status) {
  if (status != POND_OK) die(pond_last_error());
}

static inline void *must_have(void *memory) {
  if (!memory) die("Out of memory.");
  return memory;
}

#endif
