/* Defines a function that a contestant looks up when it loads, and that no replay should call. */
#ifndef MILLPOND_BENCH_REFEREE_STANDIN_UNUSED_H
#define MILLPOND_BENCH_REFEREE_STANDIN_UNUSED_H

#include <stdio.h>
#include <stdlib.h>

#define UNUSED(name)                                           \
  void name(void);                                             \
  void name(void) {                                            \
    fputs("The stand-in does not model " #name ".\n", stderr); \
    abort();                                                   \
  }

#endif
