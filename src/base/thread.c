#include "base/thread.h"

#include <signal.h>
#include <string.h>

#include "base/status.h"

pond_status_t pond_thread_start(void *(*function)(void *), void *arg) {
  /* Faults stay deliverable: blocked, they would kill the process without running its handlers. */
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);

  pthread_t thread;
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int error = pthread_create(&thread, NULL, function, arg);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error) return POND_FAIL(POND_OUT_OF_MEMORY, "Cannot start a thread: %s.", strerror(error));
  pthread_detach(thread);
  return POND_OK;
}
