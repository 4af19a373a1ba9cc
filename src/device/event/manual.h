/* Manual events, which the program completes by hand. */
#ifndef POND_DEVICE_EVENT_MANUAL_H
#define POND_DEVICE_EVENT_MANUAL_H

#include "device/event/event.h"
#include "device/timeline/watch.h"

/* Blocks until the event has been completed. POND_TIMED_OUT, with no message, at `deadline`. */
pond_status_t pond_manual_await(pond_event_t *leaf, uint64_t deadline);

/* Has the thread that completes the event run `watch`, before the usual ones if it `is_early`.
 * Returns false, and adds nothing, if the event has been completed already. */
bool pond_manual_watch(pond_event_t *leaf, pond_watch_t *watch, bool is_early);

#endif
