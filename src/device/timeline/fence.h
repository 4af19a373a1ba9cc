/* Fences: waits for all the work of a device, on streams that we know or not.
 *
 * A hooked library does not say which streams use a block, and its programs count on cudaFree(),
 * which waits for the whole device. So such memory waits on a *fenced* timeline, whose positions no
 * event stands for: each is reached by the first fence that begins after it was noted. Noting one
 * never names a stream, which may be gone or capturing by then.
 *
 * No event can do this job. The driver's only one for a whole context ruins any capture that is
 * under way, as a fence does, and nobody tells of a capture on a stream that we have not met. So a
 * fence is made only where the library's own allocator would have waited too. */
#ifndef POND_DEVICE_TIMELINE_FENCE_H
#define POND_DEVICE_TIMELINE_FENCE_H

#include "device/core/device.h"

/* Gives a stream that stands for `native`, with a fenced timeline of its own, or NULL. `home` is
 * the native stream's timeline, if that is known. It is only for pools and captures. */
pond_stream_t *pond_stream_create_fenced(pond_device_t *device, void *native,
                                         pond_timeline_t *home);

/* Lends the fenced timeline for work on any stream at all, or gives NULL if there is no memory. */
pond_timeline_t *pond_device_any_stream(pond_device_t *device);

/* Makes a timeline fenced from now on. */
void pond_timeline_fence(pond_timeline_t *timeline);

/* False if a fence would ruin a capture that can be seen, or wait behind a closed gate. */
bool pond_fence_is_possible(pond_device_t *device);

/* Blocks until all the work now queued on the device and its peers has finished. A peer that is
 * capturing is left out, as cudaFree() leaves out every peer. Call it with no lock held.
 * POND_FAILED_PRECONDITION during a capture on the device, or if a gate stays closed for `patience`
 * nanoseconds. */
pond_status_t pond_fence(pond_device_t *device, uint64_t patience);

/* Starts a fence in the background if a watch is waiting for one. Call it with no lock held. */
void pond_fence_for_watches(pond_device_t *device);

#endif
