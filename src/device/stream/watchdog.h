/* The watchdog ends a deadlock between a closed gate and a driver call that is not ours.
 *
 * CUDA loads a kernel at its first launch, and for that waits for the whole GPU, while it keeps
 * every other thread out. If the same thread was to complete the event behind a gate, it never
 * will. No library can load another's kernels beforehand, or learn of the launch. So while a gate
 * holds up a GPU, a thread nudges the driver once a tick. If one nudge stays blocked for many
 * ticks, in which the process does next to nothing, the events are failed with a message that says
 * why. */
#ifndef POND_DEVICE_STREAM_WATCHDOG_H
#define POND_DEVICE_STREAM_WATCHDOG_H

#include <stdatomic.h>
#include <stdint.h>

/* Call it after closing a gate on a GPU. It ends by itself when there are none. */
void pond_watchdog_start(void);

/* In nanoseconds: a second, unless a test shortens it. */
extern _Atomic uint64_t pond_watchdog_tick;

#endif
