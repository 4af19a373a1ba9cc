#include "base/thread.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>

#include "base/heap.h"
#include "base/plugin.h"
#include "base/status.h"

/* ---- Starting ---- */

static pond_status_t create_thread(void *(*function)(void *), void *arg) {
  /* Faults stay deliverable: blocked, they would kill the process without running its handlers. */
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);

  pthread_t thread;
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int error = pthread_create(&thread, NULL, function, arg);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (error)
    return POND_FAIL(POND_OUT_OF_MEMORY, "Cannot start a thread: %s.", pond_errno_text(error));
  pthread_detach(thread);
  return POND_OK;
}

typedef struct {
  void *(*function)(void *);
  void *arg, *reference;
} start_t;

static void *run_in_plugin(void *arg) {
  start_t start = *(start_t *)arg;
  pond_heap_free(arg);
  pond_plugin_release_at_thread_end(start.reference);
  return start.function(start.arg);
}

pond_status_t pond_thread_start(void *(*function)(void *), void *arg) {
  POND_ASSERT_NO_LOCKS_FROM(POND_RANK_POOL);
  void *reference = pond_plugin_retain();
  if (!reference) return create_thread(function, arg);
  start_t *start = pond_heap_alloc(sizeof *start);
  if (start) *start = (start_t){function, arg, reference};
  pond_status_t status = start ? create_thread(run_in_plugin, start) : POND_OUT_OF_MEMORY;
  if (status != POND_OK) {
    pond_heap_free(start);
    pond_plugin_release(reference);
  }
  return status;
}

/* ---- Ending ---- */

static pthread_key_t end_key;
static bool has_end_key;

static void end_thread(void *state) {
  pond_thread_t *thread = state;
  thread->has_ended = true;
  for (size_t i = 0; i < POND_MOST_AT_THREAD_END && thread->at_end[i]; i++) thread->at_end[i]();
  pond_plugin_release_at_thread_end(thread->plugin_reference);
}

POND_AT_LOAD static void create_end_key(void) {
  has_end_key = pthread_key_create(&end_key, end_thread) == 0;
}

POND_AT_UNLOAD static void delete_end_key(void) {
  if (has_end_key && pond_plugin_can_be_unloaded()) pthread_key_delete(end_key);
}

bool pond_thread_at_end(void (*function)(void)) {
  POND_ASSERT_NO_LOCKS_FROM(POND_RANK_POOL);
  pond_thread_t *thread = pond_thread();
  if (thread->has_ended || !has_end_key) return false;
  if (!thread->at_end[0]) {
    if (pthread_setspecific(end_key, thread) != 0) return false;
    thread->plugin_reference = pond_plugin_retain();
  }
  size_t i = 0;
  while (i < POND_MOST_AT_THREAD_END && thread->at_end[i] && thread->at_end[i] != function) i++;
  POND_ASSERT(i < POND_MOST_AT_THREAD_END);
  thread->at_end[i] = function;
  return true;
}
