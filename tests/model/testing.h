/* cmocka, after the headers that it needs and does not include. */
#ifndef TESTS_RANDOM_TESTING_H
#define TESTS_RANDOM_TESTING_H

#include <inttypes.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

/* A random test that never met a case proves nothing about it. */
#define ASSERT_REACHED(count)                           \
  do {                                                  \
    print_message("%14" PRIu64 " %s\n", count, #count); \
    assert_true((count) > 0);                           \
  } while (0)

#endif
