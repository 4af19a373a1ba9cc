/* Blocking the calling thread until an event is done. */
#ifndef POND_DEVICE_EVENT_WAIT_H
#define POND_DEVICE_EVENT_WAIT_H

#include "device/event/event.h"

/* Blocks until every leaf is done, whatever their outcomes. */
pond_status_t pond_event_await(pond_event_t *event, uint64_t deadline);

/* pond_event_wait() for a caller that cannot give up: it has no timeout and is not interrupted. */
pond_status_t pond_event_wait_uninterrupted(pond_event_t *event);

#endif
