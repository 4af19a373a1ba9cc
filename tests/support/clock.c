#include "support/clock.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/thread.h"
#include "support/intercept.h"

/* A thread that the library has started. */
typedef struct thread_t {
  struct thread_t *next;
  void *(*function)(void *);
  void *arg;
  const pond_cond_t *sleeps_on; /* NULL while it runs */
  uint64_t deadline;
} thread_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static thread_t *threads;
static _Atomic uint64_t now = 1;
static _Thread_local thread_t *self; /* NULL in the test's own threads */

bool clock_refuses_threads;

/* ---- What the library calls ---- */

INTERCEPT(time_now);
uint64_t spy_time_now(void) { return now; }

static void remove_thread(thread_t *thread) {
  pthread_mutex_lock(&lock);
  thread_t **link = &threads;
  while (*link != thread) link = &(*link)->next;
  *link = thread->next;
  free(thread);
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
}

static void *run_thread(void *thread) {
  self = thread;
  self->function(self->arg);
  remove_thread(self);
  return NULL;
}

INTERCEPT(thread_start_optional);
bool spy_thread_start_optional(void *(*function)(void *), void *arg) {
  if (clock_refuses_threads) return false;
  thread_t *thread = malloc(sizeof *thread);
  if (!thread) abort();
  pthread_mutex_lock(&lock);
  *thread = (thread_t){.next = threads, .function = function, .arg = arg};
  threads = thread;
  pthread_mutex_unlock(&lock);
  bool has_started = real_thread_start_optional(run_thread, thread);
  if (!has_started) remove_thread(thread);
  return has_started;
}

INTERCEPT(cond_wait_until);
bool spy_cond_wait_until(pond_cond_t *cond, pond_mutex_t *mutex, uint64_t deadline) {
  if (!self) return real_cond_wait_until(cond, mutex, deadline);
  if (now >= deadline) return false;
  pthread_mutex_lock(&lock);
  self->sleeps_on = cond;
  self->deadline = deadline;
  pond_unlock(mutex);
  pthread_cond_broadcast(&changed);
  while (self->sleeps_on) pthread_cond_wait(&changed, &lock);
  pthread_mutex_unlock(&lock);
  pond_lock(mutex);
  return true;
}

INTERCEPT(cond_wake);
void spy_cond_wake(pond_cond_t *cond) {
  real_cond_wake(cond);
  pthread_mutex_lock(&lock);
  for (thread_t *thread = threads; thread; thread = thread->next) {
    if (thread->sleeps_on == cond) thread->sleeps_on = NULL;
  }
  pthread_cond_broadcast(&changed);
  pthread_mutex_unlock(&lock);
}

static void forget_the_parents_threads(void) {
  lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
  changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
  threads = NULL;
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(NULL, NULL, forget_the_parents_threads);
}

/* ---- What the test calls ---- */

static bool any_runs(void) {
  for (const thread_t *thread = threads; thread; thread = thread->next) {
    if (!thread->sleeps_on) return true;
  }
  return false;
}

static void wait_until_none_runs(void) {
  while (any_runs()) pthread_cond_wait(&changed, &lock);
}

/* Moves the clock to the first deadline, or to `end` if that is sooner, and wakes who is due. */
static void step_toward(uint64_t end) {
  for (const thread_t *thread = threads; thread; thread = thread->next) {
    if (thread->deadline < end) end = thread->deadline;
  }
  now = end;
  for (thread_t *thread = threads; thread; thread = thread->next) {
    if (thread->deadline == end) thread->sleeps_on = NULL;
  }
  pthread_cond_broadcast(&changed);
}

void clock_advance(uint64_t milliseconds) {
  uint64_t end = now + milliseconds * 1000000;
  pthread_mutex_lock(&lock);
  for (wait_until_none_runs(); now < end; wait_until_none_runs()) step_toward(end);
  pthread_mutex_unlock(&lock);
}

unsigned clock_count_threads(void) {
  unsigned count = 0;
  pthread_mutex_lock(&lock);
  wait_until_none_runs();
  for (const thread_t *thread = threads; thread; thread = thread->next) count++;
  pthread_mutex_unlock(&lock);
  return count;
}
