/* The line of Python that is about to allocate, for a recording.
 *
 * No Python code is run, since a signal's handler would run in it and lose its exception. And a
 * thread that has let go of the GIL never waits for it here: it may hold a lock of its library's,
 * for which the GIL's holder is waiting. It asks a clerk to look instead, and waits only so long.
 */
#include "core.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { PATIENCE_NANOSECONDS = 100000000, LONGEST_PATH = 200 };

static PyObject *libraries;    /* a tuple of the prefixes of files that are not the program's */
static int (*holds_gil)(void); /* every CPython has it, though the stable ABI does not */

/* ---- Looking, with the GIL ---- */

static PyObject *text_of(PyFrameObject *frame, const char *attribute) {
  PyObject *code = (PyObject *)PyFrame_GetCode(frame);
  PyObject *text = PyObject_GetAttrString(code, attribute);
  PyObject *bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "replace") : NULL;
  Py_XDECREF(text);
  Py_DECREF(code);
  return bytes;
}

static bool is_programs(PyFrameObject *frame) {
  PyObject *file = text_of(frame, "co_filename");
  const char *path = file ? PyBytes_AsString(file) : NULL;
  bool is = path && !strstr(path, "-packages/");
  for (Py_ssize_t i = 0; is && i < PyTuple_Size(libraries); i++) {
    const char *prefix = PyBytes_AsString(PyTuple_GetItem(libraries, i));
    is = strncmp(path, prefix, strlen(prefix)) != 0;
  }
  Py_XDECREF(file);
  return is;
}

static pond_tag_t name(PyFrameObject *frame) {
  PyObject *file = text_of(frame, "co_filename"), *function = text_of(frame, "co_name");
  pond_tag_t tag = 0;
  if (file && function) {
    const char *path = PyBytes_AsString(file);
    if (strlen(path) > LONGEST_PATH) path += strlen(path) - LONGEST_PATH;
    while ((*path & 0xC0) == 0x80) path++; /* the rest of a character */
    char place[1000];
    snprintf(place, sizeof place, "%s:%d (%.700s)", path, PyFrame_GetLineNumber(frame),
             PyBytes_AsString(function));
    pond_tag_create(0, place, &tag);
  }
  Py_XDECREF(file);
  Py_XDECREF(function);
  return tag;
}

/* The innermost line of the program's own, or failing that of any library. */
static pond_tag_t look(PyThreadState *thread) {
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  bool collects = PyGC_Disable(); /* a collection would run finalizers */
  PyObject *innermost = (PyObject *)PyThreadState_GetFrame(thread), *frame = Py_XNewRef(innermost);
  while (frame && frame != Py_None && !is_programs((PyFrameObject *)frame)) {
    PyObject *outer = PyObject_GetAttrString(frame, "f_back");
    Py_DECREF(frame);
    frame = outer;
  }
  PyObject *found = frame && frame != Py_None ? frame : innermost;
  pond_tag_t tag = found ? name((PyFrameObject *)found) : 0;
  Py_XDECREF(frame);
  Py_XDECREF(innermost);
  if (collects) PyGC_Enable();
  PyErr_Restore(type, value, traceback);
  return tag;
}

/* ---- Asking the clerk ---- */

typedef struct question_t {
  PyThreadState *thread; /* NULL once answered */
  pond_tag_t answer;
  struct question_t *next;
} question_t;

static struct desk_t {
  pthread_mutex_t lock; /* taken after the GIL */
  pthread_cond_t asked, answered;
  question_t *questions;
  bool has_clerk;
} desk;

static void clear_desk(void) {
  desk = (struct desk_t){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER,
                         PTHREAD_COND_INITIALIZER, NULL, false};
}

static void *answer_questions(void *unused) {
  PyGILState_Ensure();
  for (PyThreadState *self = PyEval_SaveThread();;) {
    pthread_mutex_lock(&desk.lock);
    while (!desk.questions) pthread_cond_wait(&desk.asked, &desk.lock);
    pthread_mutex_unlock(&desk.lock);
    PyEval_RestoreThread(self);
    pthread_mutex_lock(&desk.lock);
    for (; desk.questions; desk.questions = desk.questions->next) {
      desk.questions->answer = look(desk.questions->thread);
      desk.questions->thread = NULL;
    }
    pthread_mutex_unlock(&desk.lock);
    PyEval_SaveThread();
    pthread_cond_broadcast(&desk.answered);
  }
  return unused;
}

static pond_tag_t ask(PyThreadState *thread) {
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += (deadline.tv_nsec + PATIENCE_NANOSECONDS) / 1000000000;
  deadline.tv_nsec = (deadline.tv_nsec + PATIENCE_NANOSECONDS) % 1000000000;

  pthread_mutex_lock(&desk.lock);
  pthread_t clerk;
  if (!desk.has_clerk) desk.has_clerk = pthread_create(&clerk, NULL, answer_questions, NULL) == 0;
  question_t question = {thread, 0, desk.questions};
  desk.questions = &question;
  pthread_cond_signal(&desk.asked);
  while (desk.has_clerk && question.thread &&
         pthread_cond_timedwait(&desk.answered, &desk.lock, &deadline) == 0) {
  }
  question_t **link = &desk.questions;
  while (*link && *link != &question) link = &(*link)->next;
  if (*link) *link = question.next;
  pthread_mutex_unlock(&desk.lock);
  return question.answer;
}

pond_tag_t origin_find(void) {
  PyThreadState *thread = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
  if (!thread) return 0;
  if (!holds_gil || !holds_gil()) return ask(thread);
  PyGILState_STATE state = PyGILState_Ensure(); /* with several interpreters, it always says so */
  pond_tag_t tag = look(thread);
  PyGILState_Release(state);
  return tag;
}

/* Never undone, since a pool may ask just after the recording stops. */
void origin_prepare(PyObject *prefixes) {
  if (libraries) return;
  libraries = Py_NewRef(prefixes);
  void *symbol = dlsym(RTLD_DEFAULT, "PyGILState_Check");
  memcpy(&holds_gil, &symbol, sizeof symbol);
  clear_desk();
  pthread_atfork(NULL, NULL, clear_desk);
}
