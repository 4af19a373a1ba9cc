/* Ending a blocked call early, as for Ctrl-C. */
#ifndef MILLPOND_INTERRUPT_H
#define MILLPOND_INTERRUPT_H

#include <millpond/device.h>
#include <stdbool.h>

/* Says whether to give up a wait. It runs on the waiting thread with no lock held, and may call
 * millpond. `device` is the one whose work is awaited, or NULL for anything else. `signalled` says
 * that a signal's handler has broken the thread's sleep since the last check. */
typedef bool (*pond_interrupt_check_t)(pond_device_t *device, bool signalled);

/* Sets the calling thread's check, and returns the one that it had. NULL, the default, is none.
 *
 * While the thread waits for a stream, an event or a creator, its check runs every 50 ms, and after
 * each signal. If that returns true the call fails with POND_INTERRUPTED, and can be made again;
 * queued work stays queued. A call may wait more than once, so keep returning true until it ends.
 *
 * A call that cannot fail, such as a commit, does not run the check. Nor does a driver that blocks
 * inside a call of its own, such as a copy to pageable memory.
 */
POND_API pond_interrupt_check_t pond_interrupt_check_swap(pond_interrupt_check_t check);

#endif
