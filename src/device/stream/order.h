/* Ordering streams and events after each other. */
#ifndef POND_DEVICE_STREAM_ORDER_H
#define POND_DEVICE_STREAM_ORDER_H

#include "device/event/event.h"
#include "device/stream/stream.h"

/* In these, `timeline` is that of the entered `stream`. */

/* Makes later work wait for each leaf, whatever its outcome. If the stream is the calling thread
 * that blocks, and may run callbacks, so hold no lock. */
pond_status_t pond_order_after(pond_stream_t *stream, pond_timeline_t *timeline,
                               pond_event_t *const *leaves, size_t count);

/* Gives an event, without the pending error, for the work now queued. That work cannot be taken
 * back, so this cannot fail: at worst it waits for the stream, or gives an event that has failed.
 */
pond_event_t *pond_stream_end_of_work(pond_stream_t *stream, pond_timeline_t *timeline);

/* pond_order_after() for a whole event and a stream that has not been entered. */
pond_status_t pond_stream_follow(pond_stream_t *stream, pond_event_t *event);

#endif
