/* Compiles C with $CC, or else `cc`, and loads the result into this process. */
#ifndef MINIRT_COMPILER_H
#define MINIRT_COMPILER_H

#include <millpond/resources.h>

typedef struct {
  void *library;
  void (*kernel)(void *arguments);
} program_t;

/* A pond_creator_t that makes a program_t of the string `source`. It leaves no files behind. */
pond_status_t compiler_compile(void *source, pond_creation_t *creation);

#endif
