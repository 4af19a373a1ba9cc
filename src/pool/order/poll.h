/* Polling: learning how far the streams have got, and passing on the ranges that they are done
 * with.
 */
#ifndef POND_POOL_ORDER_POLL_H
#define POND_POOL_ORDER_POLL_H

#include "pool/order/owner.h"

/* Asks the driver about each stream that memory waits for, and changes no range. A stream that
 * fails does not keep the others from being asked. */
pond_status_t pond_order_ask_may_unlock(pond_order_t *order);

/* Gives to nobody the ranges whose work is known to have finished, and removes the owners that are
 * not needed. `except`, if not NULL, keeps its own ranges, which it can use either way. It fails
 * only for want of heap, and then has done all the rest. */
pond_status_t pond_order_sweep(pond_order_t *order, const pond_owner_t *except);

/* Both of those, and then the chores. */
pond_status_t pond_order_poll_may_unlock(pond_order_t *order, const pond_owner_t *except);

enum { POND_BYTES_PER_DEBT = 8 << 10 }; /* of a request, that pay for reading one range */

/* Whether a request that has to find pages for `size` bytes should poll first.
 *
 * A poll reads every owner and every pending range. Where there are thousands and few have
 * finished, that costs more than the pages. So the work that gained nothing is a *debt*, of which
 * each request pays a part in proportion to its size, and none polls until it is paid. A few dozen
 * streams or a few hundred ranges are less than any request pays. */
bool pond_order_pay_for_poll(pond_order_t *order, uint64_t size);

/* The same for a pool that only waits for all its work to end. It polls sooner if a stream that was
 * busy at the last poll has finished, so it does not miss the end. */
bool pond_order_end_may_be_near_may_unlock(pond_order_t *order);

/* Lets the next request poll. */
static inline void pond_order_forgive_debt(pond_order_t *order) { order->poll_debt = 0; }

/* Call it where a timeline may be about to get an owner. Streams come and go, so if there is no
 * room for one, this sees who has gone before it makes more. */
pond_status_t pond_order_make_room_may_unlock(pond_order_t *order, const pond_timeline_t *timeline);

/* Waits for all the work on the device; see pond_fence(). */
pond_status_t pond_order_fence_may_unlock(pond_order_t *order, uint64_t gate_timeout);

#endif
