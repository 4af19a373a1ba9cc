/* Learning of Python's signals where no Python code may run.
 *
 * Python tells no thread of a signal but by running its handler. A broken sleep is no sure sign
 * either, since a signal may come between two sleeps, or to another thread. So a counter is put in
 * front of the one C function through which Python takes all its signals. It stays there until the
 * program next sets that signal's handler. */
#include "signals.h"

#include <signal.h>
#include <stdatomic.h>

static void (*_Atomic pythons_handler)(int);
static atomic_uint all_count, ctrl_c_count;

static void count_signal(int number) {
  pythons_handler(number);
  all_count++;
  if (number == SIGINT) ctrl_c_count++;
}

signal_counts_t signals_count(void) {
  for (int number = 1; pythons_handler && number < NSIG; number++) {
    struct sigaction action, old;
    if (sigaction(number, NULL, &action) != 0 || action.sa_handler != pythons_handler) continue;
    action.sa_handler = count_signal;
    /* Another thread may have set a handler meanwhile. */
    if (sigaction(number, &action, &old) == 0 && old.sa_handler != pythons_handler)
      sigaction(number, &old, NULL);
  }
  return (signal_counts_t){all_count, ctrl_c_count};
}

/* Python shows its function only by installing it, so it does that for a signal that nobody uses.
 */
static int find_pythons_handler(void *unused) {
  (void)unused;
  struct sigaction action;
  int number = SIGRTMIN;
  while (sigaction(number, NULL, &action) == 0 && action.sa_handler != SIG_DFL) number++;
  if (number > SIGRTMAX) return 0;
  PyObject *signals = PyImport_ImportModule("_signal");
  PyObject *handler = signals ? PyObject_GetAttrString(signals, "default_int_handler") : NULL;
  PyObject *old = handler ? PyObject_CallMethod(signals, "signal", "iO", number, handler) : NULL;
  if (old && sigaction(number, NULL, &action) == 0) pythons_handler = action.sa_handler;
  PyObject *restored = old ? PyObject_CallMethod(signals, "signal", "ii", number, 0) : NULL;
  int result = restored ? 0 : -1;
  Py_XDECREF(restored);
  Py_XDECREF(old);
  Py_XDECREF(handler);
  Py_XDECREF(signals);
  return result;
}

/* A pending call runs on the main thread, which alone may set a handler. */
bool signals_prepare(void) {
  if (Py_AddPendingCall(find_pythons_handler, NULL) == 0) return true;
  PyErr_NoMemory();
  return false;
}
