/* The beginnings and ends of threads. */
#ifndef POND_BASE_THREAD_H
#define POND_BASE_THREAD_H

#include <millpond/status.h>
#include <sys/types.h>

#include "base/lock.h"
#include "base/thread_state.h"

/* Starts a detached thread that receives none of the program's asynchronous signals. A plugin
 * that the library is part of stays loaded until it has ended. Hold no pool's lock, nor an inner
 * one, since libc calls malloc(). */
pond_status_t pond_thread_start(void *(*function)(void *), void *arg);

/* The same for a thread that the caller can do without. It has a small stack, and a refusal is not
 * an error. */
bool pond_thread_start_optional(void *(*function)(void *), void *arg);

/* The kernel's number for the calling thread. */
pid_t pond_thread_id(void);

/* Waits until a thread that is ending no longer counts among the process's, or for a second. */
void pond_thread_wait_until_gone(pid_t id);

/* Has `function` run once when the calling thread ends, however often it is asked for. A plugin
 * that the library is part of stays loaded until then. Returns false if it would not run, as when
 * the thread is ending already. Hold no pool's lock, since libc may call malloc(). */
bool pond_thread_at_end(void (*function)(void));

#endif
