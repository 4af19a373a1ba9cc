#include "base/thread.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "base/heap.h"
#include "base/plugin.h"
#include "base/status.h"

enum { SECOND = 1000000000 };

_Thread_local bool pond_signalled;

static struct timespec as_timespec(uint64_t nanoseconds) {
  return (struct timespec){(time_t)(nanoseconds / SECOND), (long)(nanoseconds % SECOND)};
}

uint64_t pond_time_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (uint64_t)now.tv_sec * SECOND + (uint64_t)now.tv_nsec;
}

void pond_sleep(uint64_t nanoseconds) {
  struct timespec duration = as_timespec(nanoseconds);
  if (nanosleep(&duration, NULL) != 0 && errno == EINTR) pond_signalled = true;
}

static void sleep_while(_Atomic uint32_t *word, uint32_t value, uint64_t deadline) {
  struct timespec until = as_timespec(deadline);
  long result = syscall(SYS_futex, word, FUTEX_WAIT_BITSET_PRIVATE, value,
                        deadline == POND_NEVER ? NULL : &until, NULL, FUTEX_BITSET_MATCH_ANY);
  if (result != 0 && errno == EINTR) pond_signalled = true;
}

static void wake(_Atomic uint32_t *word, int threads) {
  syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, threads);
}

void pond_lock_contended(pond_mutex_t *mutex) {
  while (atomic_exchange_explicit(&mutex->state, POND_CONTENDED, memory_order_acquire)) {
    sleep_while(&mutex->state, POND_CONTENDED, POND_NEVER);
  }
}

/* The mutex may have been freed by now. At worst that wakes someone for nothing. */
void pond_unlock_contended(pond_mutex_t *mutex) { wake(&mutex->state, 1); }

bool pond_cond_wait_until(pond_cond_t *cond, pond_mutex_t *mutex, uint64_t deadline) {
  if (deadline != POND_NEVER && pond_time_now() >= deadline) return false;
  uint32_t generation = atomic_load_explicit(&cond->generation, memory_order_relaxed);
  cond->sleepers++;
  pond_unlock(mutex);
  sleep_while(&cond->generation, generation, deadline);
  pond_lock(mutex);
  if (generation == atomic_load_explicit(&cond->generation, memory_order_relaxed)) cond->sleepers--;
  return true;
}

void pond_cond_wake(pond_cond_t *cond) {
  if (cond->sleepers == 0) return;
  cond->sleepers = 0;
  atomic_fetch_add_explicit(&cond->generation, 1, memory_order_relaxed);
  wake(&cond->generation, INT_MAX);
}

uint64_t pond_thread_serial(void) {
  static _Atomic uint64_t last;
  static _Thread_local uint64_t serial;
  if (!serial) serial = atomic_fetch_add(&last, 1) + 1;
  return serial;
}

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
  if (error) return POND_FAIL(POND_OUT_OF_MEMORY, "Cannot start a thread: %s.", strerror(error));
  pthread_detach(thread);
  return POND_OK;
}

typedef struct {
  void *(*function)(void *);
  void *arg, *hold;
} start_t;

static void *run_in_plugin(void *arg) {
  start_t start = *(start_t *)arg;
  pond_heap_free(arg);
  pond_plugin_let_go_at_thread_end(start.hold);
  return start.function(start.arg);
}

pond_status_t pond_thread_start(void *(*function)(void *), void *arg) {
  void *hold = pond_plugin_hold();
  if (!hold) return create_thread(function, arg);
  start_t *start = pond_heap_alloc(sizeof *start);
  if (start) *start = (start_t){function, arg, hold};
  pond_status_t status = start ? create_thread(run_in_plugin, start) : POND_OUT_OF_MEMORY;
  if (status != POND_OK) {
    pond_heap_free(start);
    pond_plugin_let_go(hold);
  }
  return status;
}
