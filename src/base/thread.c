#include "base/thread.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/plugin.h"
#include "base/status.h"

/* ---- Starting ---- */

/* Returns an error number. */
static int create_thread(const pthread_attr_t *attributes, void *(*function)(void *), void *arg) {
  /* Faults stay deliverable: blocked, they would kill the process without running its handlers. */
  static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
  sigset_t blocked, before;
  sigfillset(&blocked);
  for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) sigdelset(&blocked, faults[i]);

  pthread_t thread;
  pthread_sigmask(SIG_SETMASK, &blocked, &before);
  int error = pthread_create(&thread, attributes, function, arg);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!error) pthread_detach(thread);
  return error;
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

static int start_thread(const pthread_attr_t *attributes, void *(*function)(void *), void *arg) {
  POND_ASSERT_NO_LOCKS_FROM(POND_RANK_POOL);
  void *reference = pond_plugin_retain();
  if (!reference) return create_thread(attributes, function, arg);
  start_t *start = pond_heap_alloc(sizeof *start);
  if (start) *start = (start_t){function, arg, reference};
  int error = start ? create_thread(attributes, run_in_plugin, start) : ENOMEM;
  if (error) {
    pond_heap_free(start);
    pond_plugin_release(reference);
  }
  return error;
}

pond_status_t pond_thread_start(void *(*function)(void *), void *arg) {
  int error = start_thread(NULL, function, arg);
  if (!error) return POND_OK;
  return POND_FAIL(POND_OUT_OF_MEMORY, "Cannot start a thread: %s.", pond_errno_text(error));
}

/* The stack is as large as glibc's own under `ulimit -s unlimited`, so programs can live with it.
 */
bool pond_thread_start_optional(void *(*function)(void *), void *arg) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, 2 << 20);
  int error = start_thread(&attributes, function, arg);
  pthread_attr_destroy(&attributes);
  return !error;
}

/* ---- Ending ---- */

pid_t pond_thread_id(void) { return (pid_t)syscall(SYS_gettid); }

/* pthread_join() would return too soon: the kernel wakes it before it stops counting the thread.
 * The wait has an end, since libc may need a lock of the caller's to end the thread. */
void pond_thread_wait_until_gone(pid_t id) {
  uint64_t deadline = pond_time_now() + UINT64_C(1000000000);
  for (uint64_t pause = POND_SHORTEST_PAUSE;
       syscall(SYS_tgkill, getpid(), id, 0) == 0 && pond_time_now() < deadline;
       pause = pond_longer_pause(pause)) {
    pond_sleep(pause);
  }
}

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
