/* A thread that a stalled recording holds up, perhaps in the middle of another library's work. It
 * lets go of the GIL, so that the other threads run, and it gives the recording up at Ctrl-C. */
#include "core.h"

#include <dlfcn.h>
#include <sys/syscall.h>
#include <unistd.h>

static int (*holds_gil)(void); /* every CPython has it, though the stable ABI does not */

/* No handler may run here, so the signal stays pending for Python to raise afterwards. Only the
 * main thread gets signals, and so no other takes the GIL for this. */
static bool on_stall(void (*pause)(void)) {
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

void stall_prepare(void) {
  void *symbol = holds_gil ? NULL : dlsym(RTLD_DEFAULT, "PyGILState_Check");
  if (symbol) memcpy(&holds_gil, &symbol, sizeof symbol);
  pond_record_set_on_stall(on_stall);
}
