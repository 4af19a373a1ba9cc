#include "record/outlet.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/bytes.h"
#include "base/thread.h"

enum { HIGH_DESCRIPTOR = 1000, FLAGS = O_WRONLY | O_APPEND };

/* Under a low limit on descriptors, it settles for less. */
static int move_up(int descriptor) {
  for (int least = HIGH_DESCRIPTOR; least > descriptor; least /= 2) {
    int higher = fcntl(descriptor, F_DUPFD_CLOEXEC, least);
    if (higher < 0) continue;
    close(descriptor);
    return higher;
  }
  return descriptor;
}

/* The program may have the same file open to read it. */
static bool is_ours(const pond_outlet_t *outlet, int descriptor, struct stat *out_status) {
  return (fcntl(descriptor, F_GETFL) & (O_ACCMODE | O_APPEND)) == FLAGS &&
         fstat(descriptor, out_status) == 0 && out_status->st_dev == outlet->device &&
         out_status->st_ino == outlet->inode;
}

static bool is_taken(int descriptor) {
  return flock(descriptor, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

bool pond_outlet_create(pond_outlet_t *outlet) {
  outlet->blocked_since = pond_time_now();
  int descriptor = open(outlet->path, FLAGS | O_CREAT | O_CLOEXEC, 0666);
  outlet->blocked_since = 0;
  if (descriptor < 0) return false;
  descriptor = move_up(descriptor);
  struct stat status;
  if (fstat(descriptor, &status) != 0 ||
      (S_ISREG(status.st_mode) && (is_taken(descriptor) || ftruncate(descriptor, 0) != 0))) {
    int error = errno;
    close(descriptor);
    errno = error;
    return false;
  }
  outlet->error = 0;
  outlet->device = status.st_dev;
  outlet->inode = status.st_ino;
  outlet->is_regular = S_ISREG(status.st_mode);
  outlet->size = 0;
  outlet->descriptor = descriptor;
  return true;
}

/* The path must still be the same file, and nobody else may have written it meanwhile. */
static bool reopen(pond_outlet_t *outlet) {
  struct stat status;
  if (stat(outlet->path, &status) != 0 || status.st_dev != outlet->device ||
      status.st_ino != outlet->inode || (outlet->is_regular && status.st_size != outlet->size)) {
    return false;
  }
  int descriptor = open(outlet->path, FLAGS | O_NONBLOCK | O_CLOEXEC);
  if (descriptor < 0) return false;
  /* If the program is still closing descriptors, the caller finds that out and comes back. */
  if (!is_ours(outlet, descriptor, &status)) return true;
  descriptor = move_up(descriptor);
  outlet->descriptor = descriptor;
  if (!is_ours(outlet, descriptor, &status)) return true;
  fcntl(descriptor, F_SETFL, FLAGS);
  if (outlet->is_regular) flock(descriptor, LOCK_EX | LOCK_NB);
  return true;
}

/* A pipe gets a little at a time, so that a slow reader is not taken for one that has stopped. */
void pond_outlet_write(pond_outlet_t *outlet, const void *bytes, size_t size) {
  enum { MOST_LOSSES = 100 };
  struct stat status;
  for (size_t done = 0, losses = 0; done < size && !outlet->error;) {
    outlet->blocked_since = pond_time_now();
    size_t part = outlet->is_regular ? size - done : pond_min(size - done, PIPE_BUF);
    if (!is_ours(outlet, outlet->descriptor, &status)) {
      if (++losses > MOST_LOSSES || !reopen(outlet)) outlet->error = EBADF;
      continue;
    }
    ssize_t count = write(outlet->descriptor, (const char *)bytes + done, part);
    if (count > 0) {
      done += (size_t)count;
      outlet->size += count;
    } else if (count == 0 || (errno != EINTR && (errno != EBADF || ++losses > MOST_LOSSES))) {
      outlet->error = count == 0 ? EIO : errno;
    }
  }
  outlet->blocked_since = 0;
}

void pond_outlet_close(pond_outlet_t *outlet) {
  struct stat status;
  outlet->blocked_since = pond_time_now();
  if (is_ours(outlet, outlet->descriptor, &status) && close(outlet->descriptor) != 0 &&
      !outlet->error) {
    outlet->error = errno;
  }
  outlet->descriptor = -1;
  outlet->blocked_since = 0;
}

uint64_t pond_outlet_stalled_for(const pond_outlet_t *outlet) {
  uint64_t since = outlet->blocked_since;
  return since ? pond_time_now() - since : 0;
}
