/* Gates: how a stream waits for what its driver knows nothing of, such as an event that the program
 * completes by hand.
 *
 * A pool must never wait for work behind a closed gate, since the program may mean to open it only
 * after the allocation returns. So each timeline knows the first of its positions that is gated,
 * and a stream that waits for such a position becomes gated in its turn. */
#ifndef POND_DEVICE_GATE_H
#define POND_DEVICE_GATE_H

#include "device/event.h"

/* Makes later work on `native`, whose timeline this is, wait for `leaf`. */
pond_status_t pond_gate_add(pond_timeline_t *timeline, void *native, pond_event_t *leaf);

/* Call it before `native` is made to wait for `point` by the driver's own means. */
pond_status_t pond_gates_inherit(pond_timeline_t *timeline, void *native, pond_point_t point);

#endif
