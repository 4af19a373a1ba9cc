/* Tests that need a process of their own. */
#ifndef POND_TESTS_SUPPORT_CHILD_H
#define POND_TESTS_SUPPORT_CHILD_H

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

/* Runs `function` in a forked child, which must end with status 0, and must not hang. */
static inline void assert_child_succeeds(void (*function)(void)) {
  fflush(NULL);
  pid_t child = fork();
  if (child == 0) {
    alarm(60);
    function();
    _exit(0);
  }
  int status;
  assert_int_equal(waitpid(child, &status, 0), child);
  assert_int_equal(status, 0);
}

#endif
