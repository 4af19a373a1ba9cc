/* Clean-ups that have to wait for queued work, such as returning a released pool's memory. */
#ifndef POND_DEVICE_CORE_CLEANUP_H
#define POND_DEVICE_CORE_CLEANUP_H

#include "device/core/device.h"

/* It holds no reference to the device, which runs it before closing at the latest. */
typedef struct pond_cleanup_t {
  /* Returns true once it is done, and may then have freed this record. It may block only if the
   * device is `closing`, and then it must finish whatever happens. */
  bool (*run)(struct pond_cleanup_t *cleanup, bool closing);
  /* No request needs it to have run. There may be thousands of such, so after their first try they
   * take turns: a round ends when a few of them could not finish. */
  bool is_patient;
  struct pond_cleanup_t *next;
} pond_cleanup_t;

/* Runs `cleanup` now if it can finish, and otherwise when pond_device_clean_up() finds it can. */
void pond_device_defer(pond_device_t *device, pond_cleanup_t *cleanup);

/* Only leaves it for the next round. It takes no lock, so a driver's callback may call it. */
void pond_device_defer_quietly(pond_device_t *device, pond_cleanup_t *cleanup);

/* Tries the deferred clean-ups. Call it, with no lock held, wherever work may
 * have finished or memory is short. */
void pond_device_clean_up(pond_device_t *device);

/* The same, but it tries every patient one too. */
void pond_device_clean_up_all(pond_device_t *device);

/* The same as the first, for a caller that needs the outcome. If another thread is cleaning, it
 * leaves the work to that one as well, but waits for it. */
void pond_device_await_clean_up(pond_device_t *device);

/* Finishes them all, for a device that is closing. */
void pond_device_finish_cleanups(pond_device_t *device);

#endif
