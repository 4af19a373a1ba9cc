/* Surviving fork(). A lock that another thread holds at that moment would stay locked in the child
 * for good, so each layer takes its shared locks beforehand. */
#ifndef POND_BASE_FORK_H
#define POND_BASE_FORK_H

#include <pthread.h>

#include "base/thread.h"

/* The order of locks: a thread that holds one takes only those of lower ranks. */
#define POND_RANK_LEAF 201
#define POND_RANK_DEVICE 202
#define POND_RANK_POOL 203
#define POND_RANK_BUFFER 204
#define POND_RANK_RUNTIME 205

/* Registers a file's handlers. Those registered last prepare first, and resume last. */
#define POND_AT_FORK(rank, prepare, in_parent, in_child)               \
  __attribute__((constructor(rank))) static void register_fork(void) { \
    pthread_atfork(prepare, in_parent, in_child);                      \
  }

/* The same for a file that only has one lock to hold. */
#define POND_LOCK_AT_FORK(rank, mutex)                           \
  static void lock_for_fork(void) { pond_lock(&(mutex)); }       \
  static void unlock_after_fork(void) { pond_unlock(&(mutex)); } \
  POND_AT_FORK(rank, lock_for_fork, unlock_after_fork, unlock_after_fork)

/* How many forks lie between the program's start and this process. An object that notes it can
 * tell later that it is inherited, and that the threads which it knew are gone. */
extern unsigned pond_forks;

#endif
