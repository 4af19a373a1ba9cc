/* Tests that need a process of their own. */
#ifndef POND_TESTS_SUPPORT_CHILD_H
#define POND_TESTS_SUPPORT_CHILD_H

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/testing.h"

#define child_check(claim)                                                      \
  do {                                                                          \
    if (claim) break;                                                           \
    fprintf(stderr, "%s:%d: %s (last error: %s)\n", __FILE__, __LINE__, #claim, \
            pond_last_error());                                                 \
    _exit(1);                                                                   \
  } while (0)

#if defined(UNDER_TSAN) && !defined(WANTS_TSANS_LOCK_ORDER)
/* TSan's search for deadlocks takes a lock of its own before each of ours, and does not hold that
 * around a fork. A child could inherit it taken. The ranks check the order of locks all the same.
 */
const char *__tsan_default_options(void);
__attribute__((weak, visibility("default"))) const char *__tsan_default_options(void) {
  return "detect_deadlocks=0";
}
#endif

#ifdef UNDER_GCOV
void save_coverage(void) __asm__("__gcov_dump"); /* which _exit() would not */
#else
static inline void save_coverage(void) {}
#endif

/* Runs `function` in a forked child, which must end with status 0, and must not hang. */
#define assert_child_succeeds(function) assert_true(child_succeeds(function))
static inline bool child_succeeds(void (*function)(void)) {
  fflush(NULL);
#ifdef UNDER_ASAN
  /* ASan does not lock its allocator around a fork, and a thread that is starting is inside it. */
  wait_until_other_threads_have_started();
#endif
  pid_t child = fork();
  if (child == 0) {
    for (int fault = SIGILL; fault <= SIGSEGV; fault++) signal(fault, SIG_DFL); /* not cmocka's */
    alarm(60);
    function();
    save_coverage();
    _exit(0);
  }
  int status;
  return waitpid(child, &status, 0) == child && status == 0;
}

#endif
