/* Bundles: many manual events as one leaf.
 *
 * Joins are flat, so work that depends on thousands of events that have yet to be completed would
 * copy them all at each step. Instead a join puts them in a bundle once there are more than a few,
 * and does the same with bundles of each level. So it has a few leaves for each digit of their
 * number. Nothing completes a bundle: whoever looks at one finds out how far its leaves have got.
 */
#ifndef POND_DEVICE_EVENT_BUNDLE_H
#define POND_DEVICE_EVENT_BUNDLE_H

#include "device/event/event.h"

/* Bundles those of the pending leaves that are many, and returns how many leaves are left. It takes
 * over their references. Without memory, they stay as they are. */
size_t pond_bundle_leaves(pond_event_t **leaves, size_t count);

/* A manual event that a bundle is waiting for, or NULL if it is done. */
pond_event_t *pond_bundle_next_pending(pond_event_t *bundle);

/* The same, but the one at the other end. */
pond_event_t *pond_bundle_last_pending(pond_event_t *bundle);

/* Calls `visit` with a leaf, or with the manual events that matter in a bundle, some perhaps more
 * than once. It stops when that returns false, and says whether it got to the end. */
bool pond_leaf_visit(pond_event_t *leaf, bool (*visit)(pond_event_t *leaf, void *arg), void *arg);

/* The leaf whose failure a done leaf stands for: itself, or a bundle's oldest failed event. */
static inline pond_event_t *pond_leaf_culprit(pond_event_t *leaf) {
  return leaf->kind == POND_EVENT_BUNDLE ? atomic_load(&leaf->join.culprit) : leaf;
}

#endif
