/* Surviving fork(). A lock that another thread holds at that moment would stay locked in the child
 * for good, so the forking thread takes every shared lock beforehand.
 *
 * The library has one fork handler, which walks a table in the order of ranks. A file enters its
 * own locks in the table with one of the macros below. */
#ifndef POND_BASE_FORK_H
#define POND_BASE_FORK_H

#include <pthread.h>

#include "base/thread.h"

typedef struct pond_fork_entry_t {
  pond_mutex_t *mutex; /* held across the fork, if not NULL */
  void (*prepare)(void), (*in_parent)(void), (*in_child)(void); /* each may be NULL */
  struct pond_fork_entry_t *next;
} pond_fork_entry_t;

/* Only while the library is being loaded. */
void pond_fork_table_add(pond_rank_t rank, pond_fork_entry_t *entry);

#define POND_FORK_NAME(line) enter_in_fork_table_##line
#define POND_FORK_ENTRY(line, rank, ...)                  \
  POND_AT_LOAD static void POND_FORK_NAME(line)(void) {   \
    static pond_fork_entry_t entry = {__VA_ARGS__, NULL}; \
    pond_fork_table_add(rank, &entry);                    \
  }

/* Holds a static mutex across the fork. */
#define POND_LOCK_AT_FORK(rank, mutex) POND_FORK_ENTRY(__LINE__, rank, &(mutex), NULL, NULL, NULL)

/* The same, and runs `in_child` while it is still held, to forget the threads that are gone. */
#define POND_LOCK_AT_FORK_AND_RESET(rank, mutex, in_child) \
  POND_FORK_ENTRY(__LINE__, rank, &(mutex), NULL, NULL, in_child)

/* For the locks of many objects. `prepare` may take mutexes of `rank` or later ones in any order,
 * and the other two release them. Earlier ranks prepare first, and resume last. */
#define POND_AT_FORK(rank, prepare, in_parent, in_child) \
  POND_FORK_ENTRY(__LINE__, rank, NULL, prepare, in_parent, in_child)

/* Runs a function before the fork takes any lock, so it may do all that a public call may. */
#define POND_BEFORE_FORK(function) POND_AT_FORK(POND_RANK_NONE, function, NULL, NULL)

/* Runs a function that takes no lock, before any of the child's other handlers. */
#define POND_IN_FORKED_CHILD(function) POND_AT_FORK(POND_RANK_COUNT, NULL, NULL, function)

/* How many forks lie between the program's start and this process. An object that notes it can
 * tell later that it is inherited, and that the threads which it knew are gone. */
extern unsigned pond_forks;

#endif
