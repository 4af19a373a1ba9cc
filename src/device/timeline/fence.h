/* Fences: waits for all the work of a device, on streams that we know or not.
 *
 * A hooked library does not say which streams use a block, and its programs count on cudaFree(),
 * which waits for the whole device. So such memory waits on a *fenced* timeline, whose positions no
 * event stands for: each is reached by the first fence that begins after it was noted. Noting one
 * never names a stream, which may be gone or capturing by then.
 *
 * A fence ruins any capture that is under way, and no driver tells of a capture on a stream that we
 * have not met. So a fence is made only where the library's own allocator would have waited too.
 * CUDA's event for a whole context ruins captures as well, so it would be no better. */
#ifndef POND_DEVICE_TIMELINE_FENCE_H
#define POND_DEVICE_TIMELINE_FENCE_H

#include "device/timeline/timeline.h"

/* Makes a fenced timeline, or returns NULL. `home` is the timeline of the native stream that it
 * stands for, or NULL. */
pond_timeline_t *pond_timeline_create_fenced(pond_device_t *device, pond_timeline_t *home);

/* Lends the fenced timeline for work on any stream at all, or gives NULL if there is no memory. */
pond_timeline_t *pond_device_any_stream(pond_device_t *device);

/* Makes a timeline fenced from now on. */
void pond_timeline_fence(pond_timeline_t *timeline);

/* False if a fence would ruin a capture that can be seen, or wait behind a closed gate. */
bool pond_fence_is_possible(pond_device_t *device);

/* Blocks until all the work now queued on the device and its peers has finished. A peer that is
 * capturing is left out, as cudaFree() leaves out every peer. Call it with no lock held.
 * POND_FAILED_PRECONDITION during a capture on the device, or if a gate stays closed for `timeout`
 * nanoseconds. */
pond_status_t pond_fence(pond_device_t *device, uint64_t timeout);

/* Starts a fence on a thread of its own, if one is possible now. Call it with no lock held. */
void pond_fence_in_background(pond_device_t *device);

#endif
