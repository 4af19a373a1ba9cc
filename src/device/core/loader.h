/* Loading a vendor's library at run time, so that one binary serves every machine. */
#ifndef POND_DEVICE_CORE_LOADER_H
#define POND_DEVICE_CORE_LOADER_H

#include <millpond/status.h>
#include <stdbool.h>
#include <stddef.h>

typedef struct {
  const char *name;
  size_t offset; /* of its pointer in the caller's table */
  bool optional; /* the pointer may be left NULL */
} pond_symbol_t;

typedef struct {
  const char *title;            /* "NVIDIA's driver" */
  const char *oldest;           /* version that has all the symbols */
  const char *files[4];         /* in order of preference, up to a NULL */
  const pond_symbol_t *symbols; /* up to one with no name */
} pond_library_t;

/* Fills a table of function pointers. A copy that the process has loaded already comes first. It is
 * never closed, since drivers start threads. POND_UNAVAILABLE says what is missing. */
pond_status_t pond_library_load(const pond_library_t *library, void *table);

/* The name of the function at `offset` in that table. */
const char *pond_library_symbol(const pond_library_t *library, size_t offset);

#endif
