/* The descriptor that a recording is written through.
 *
 * Programs close descriptors that are not theirs, as daemons do, and the number then goes to a file
 * of their own. So ours has a high number, which is among the last to be used again; it is checked
 * before each use; and if it has gone, the file is opened anew. */
#ifndef POND_RECORD_OUTLET_H
#define POND_RECORD_OUTLET_H

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
  char path[PATH_MAX]; /* absolute; the caller sets it */
  int error;           /* the errno of the first failure; nothing is written after it */
  _Atomic int descriptor;
  dev_t device;
  ino_t inode;
  atomic_bool is_regular;
  off_t size;
  _Atomic uint64_t blocked_since; /* when the system call in progress began, or 0 */
} pond_outlet_t;

/* Returns false with errno set, to EWOULDBLOCK if another process is writing the file. */
bool pond_outlet_create(pond_outlet_t *outlet);
void pond_outlet_write(pond_outlet_t *outlet, const void *bytes, size_t size);
void pond_outlet_close(pond_outlet_t *outlet);

/* For how many nanoseconds the file has taken nothing that it was given. Any thread may ask. */
uint64_t pond_outlet_stalled_for(const pond_outlet_t *outlet);

#endif
