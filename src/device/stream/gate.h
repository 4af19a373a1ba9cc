/* Gates: how a stream waits for what its driver knows nothing of, such as an event that the program
 * completes by hand. A gate holds up the stream's later work until that event is done. */
#ifndef POND_DEVICE_STREAM_GATE_H
#define POND_DEVICE_STREAM_GATE_H

#include "device/event/event.h"

/* Makes later work on `native`, whose timeline this is, wait for `leaf`. */
pond_status_t pond_gate_add(pond_timeline_t *timeline, void *native, pond_event_t *leaf);

/* Notes that `native` will be behind the gates that hold up `point`. Call it before that stream is
 * made to wait for the point by the driver's own means. */
pond_status_t pond_gates_inherit(pond_timeline_t *timeline, void *native, pond_point_t point);

#endif
