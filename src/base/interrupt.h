/* Waits that the thread's interrupt check can end. `device` is only passed on to the check. */
#ifndef POND_BASE_INTERRUPT_H
#define POND_BASE_INTERRUPT_H

#include <millpond/interrupt.h>

#include "base/thread.h"

/* Whether this thread has a check. If so it must poll a driver, whose own waits cannot be ended. */
bool pond_is_interruptible(void);

/* For a call that goes on after a wait that failed: note pond_thread()->interruptions at its start,
 * and before failing ask whether there has been another `since`. */
pond_status_t pond_interrupted_since(uint64_t since);

/* Each is one round of a loop that waits. POND_OK means "look again", POND_TIMED_OUT comes with no
 * message once `deadline` has passed, and POND_INTERRUPTED comes from the check. */

/* Waits on a condition. The mutex is dropped meanwhile, and held again whatever the outcome. */
pond_status_t pond_wait_on(pond_cond_t *cond, pond_mutex_t *mutex, pond_device_t *device,
                           uint64_t deadline);

/* Pauses between two polls of a driver, for a small part of the time since the first `began`. */
pond_status_t pond_wait_to_poll(uint64_t began, pond_device_t *device, uint64_t deadline);

#endif
