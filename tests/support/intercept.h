/* Standing between the library and one of its own functions. */
#ifndef POND_TESTS_SUPPORT_INTERCEPT_H
#define POND_TESTS_SUPPORT_INTERCEPT_H

/* With --wrap=pond_NAME, the linker sends the library's calls of pond_NAME to spy_NAME, and
 * real_NAME is the original. Calls from within the file that defines it are not sent. */
#define INTERCEPT(name)                                              \
  __typeof__(pond_##name) real_##name __asm__("__real_pond_" #name); \
  __typeof__(pond_##name) spy_##name __asm__("__wrap_pond_" #name)

#endif
