/* Assertions of the library's own invariants. Only checked builds (MILLPOND_CHECKED) evaluate them,
 * so a release build never aborts. A caller's mistake is an error in every build, not an assertion.
 */
#ifndef POND_BASE_ASSERT_H
#define POND_BASE_ASSERT_H

#include "base/compiler.h"

#ifdef POND_CHECKED

/* Prints a line to standard error, and aborts. */
POND_PRINTF(1, 2) __attribute__((cold)) _Noreturn void pond_check_failed(const char *format, ...);

#define POND_ASSERT(condition) \
  (POND_LIKELY(condition)      \
       ? (void)0               \
       : pond_check_failed("%s:%d: %s: `%s` is false", __FILE__, __LINE__, __func__, #condition))

#else

#define POND_ASSERT(condition) ((void)sizeof(!(condition)))

#endif

#endif
