/* A thread that a stalled recording holds up, perhaps in the middle of another library's work. It
 * lets go of the GIL, so that the other threads run, and it gives the recording up at any signal
 * that has a handler in Python.
 *
 * No handler may run here, and Python tells no thread of a signal but by running its handler. So a
 * counter is put in front of the one C function through which Python takes all its signals. It
 * stays there until the program next sets that signal's handler. */
#include "core.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

static int (*holds_gil)(void); /* every CPython has it, though the stable ABI does not */
static void (*_Atomic pythons_handler)(int);
static atomic_uint signal_count;

static void count_signal(int number) {
  pythons_handler(number);
  signal_count++;
}

static void count_pythons_signals(void) {
  for (int number = 1; pythons_handler && number < NSIG; number++) {
    struct sigaction action, old;
    if (sigaction(number, NULL, &action) != 0 || action.sa_handler != pythons_handler) continue;
    action.sa_handler = count_signal;
    /* Another thread may have set a handler meanwhile. */
    if (sigaction(number, &action, &old) == 0 && old.sa_handler != pythons_handler)
      sigaction(number, &old, NULL);
  }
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

/* Returns whether a Ctrl-C is pending, which may be from before the wait. Only the main thread is
 * told that, and so no other takes the GIL for this. */
static bool pause_without_gil(void (*pause)(void)) {
  bool is_pythons = Py_IsInitialized() && PyGILState_GetThisThreadState();
  if (!is_pythons || !(syscall(SYS_gettid) == getpid() || (holds_gil && holds_gil()))) {
    pause();
    return false;
  }
  PyGILState_STATE state = PyGILState_Ensure();
  PyThreadState *thread = PyEval_SaveThread();
  pause();
  PyEval_RestoreThread(thread);
  bool is_interrupted = PyOS_InterruptOccurred();
  if (is_interrupted) PyErr_SetInterrupt(); /* asking has cleared it */
  PyGILState_Release(state);
  return is_interrupted;
}

static bool on_stall(void (*pause)(void)) {
  static _Thread_local unsigned count_before_wait;
  if (!pause) count_before_wait = signal_count;
  count_pythons_signals();
  return pause && (pause_without_gil(pause) || signal_count != count_before_wait);
}

/* A pending call runs on the main thread, which alone may set a handler. */
bool stalls_prepare(void) {
  void *symbol = dlsym(RTLD_DEFAULT, "PyGILState_Check");
  memcpy(&holds_gil, &symbol, sizeof symbol);
  pond_record_set_on_stall(on_stall);
  if (Py_AddPendingCall(find_pythons_handler, NULL) == 0) return true;
  PyErr_NoMemory();
  return false;
}
