/* cmocka, after the headers that it needs and does not include. */
#ifndef MILLPOND_TESTS_CLI_TESTING_H
#define MILLPOND_TESTS_CLI_TESTING_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#endif
