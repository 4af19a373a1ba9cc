/* Gates: how a stream waits for what its driver knows nothing of, such as an event that the program
 * completes by hand.
 *
 * A pool must never wait for work behind a closed gate, since the program may mean to open it only
 * after the allocation returns. So each timeline knows the first of its positions that is gated,
 * and a stream that waits for such a position becomes gated in its turn. */
#ifndef POND_DEVICE_STREAM_GATE_H
#define POND_DEVICE_STREAM_GATE_H

#include "device/event/event.h"

/* Makes later work on `native`, whose timeline this is, wait for `leaf`. */
pond_status_t pond_gate_add(pond_timeline_t *timeline, void *native, pond_event_t *leaf);

/* Call it before `native` is made to wait for `point` by the driver's own means. */
pond_status_t pond_gates_inherit(pond_timeline_t *timeline, void *native, pond_point_t point);

/* Brackets a driver call that may wait for the whole device, and for those of its platform whose
 * ordinals are bits of `others`. False, with no end to follow, if a gate holds up one of them. */
bool pond_device_try_begin_wait(const pond_device_t *device, uint64_t others);
void pond_device_end_wait(const pond_device_t *device);

/* ---- For the watchdog ---- */

/* Gives a reference to the GPU with the lowest address above `after` that a gate holds up. */
pond_device_t *pond_gates_next_gpu(uintptr_t after);

/* Gives references to up to `room` events that the program has yet to complete, and that hold up
 * the device at this address. Returns how many. */
size_t pond_gates_list_causes(uintptr_t device, pond_event_t **events, size_t room);

/* Opens the gates whose events are done, but whose turn among the callbacks has not come. */
void pond_gates_open_overdue(void);

#endif
