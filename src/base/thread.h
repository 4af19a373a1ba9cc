/* Locks and threads. On Linux these locks hold no resource, so they need no teardown. */
#ifndef POND_BASE_THREAD_H
#define POND_BASE_THREAD_H

#include <millpond/status.h>
#include <pthread.h>

typedef pthread_mutex_t pond_mutex_t;
#define POND_MUTEX_INIT PTHREAD_MUTEX_INITIALIZER

static inline void pond_mutex_init(pond_mutex_t *mutex) { pthread_mutex_init(mutex, NULL); }
static inline void pond_lock(pond_mutex_t *mutex) { pthread_mutex_lock(mutex); }
static inline void pond_unlock(pond_mutex_t *mutex) { pthread_mutex_unlock(mutex); }

typedef pthread_cond_t pond_cond_t;

static inline void pond_cond_init(pond_cond_t *cond) { pthread_cond_init(cond, NULL); }
static inline void pond_cond_wake(pond_cond_t *cond) { pthread_cond_broadcast(cond); }
static inline void pond_cond_wait(pond_cond_t *cond, pond_mutex_t *mutex) {
  pthread_cond_wait(cond, mutex);
}

/* Starts a detached thread that receives none of the program's asynchronous signals. */
pond_status_t pond_thread_start(void *(*function)(void *), void *arg);

#endif
