/* A set of events, kept as leaves, for building joins and for remembering the uses of a buffer.
 *
 * It keeps only the latest point of each timeline, so a million reads on one stream are one leaf.
 * Leaves that have succeeded are dropped whenever it would otherwise grow, and of those that have
 * failed only the oldest stays. All zeros is an empty set. The caller does the locking; no call
 * here runs the program's code. */
#ifndef POND_DEVICE_EVENT_EVENT_SET_H
#define POND_DEVICE_EVENT_EVENT_SET_H

#include "device/event/event.h"

enum { POND_EVENT_SET_INLINE = 4 };

typedef struct {
  uint32_t count, points; /* the points come first */
  uint32_t capacity;      /* of `spilled` */
  pond_event_t **spilled;
  pond_event_t *embedded[POND_EVENT_SET_INLINE];
} pond_event_set_t;

static inline pond_event_t **pond_event_set_items(pond_event_set_t *set) {
  return set->spilled ? set->spilled : set->embedded;
}

/* Each returns false if there is no memory; some of the leaves may then have been added. */
bool pond_event_set_add(pond_event_set_t *set, pond_event_t *event);
bool pond_event_set_add_all(pond_event_set_t *set, pond_event_set_t *others);

/* Whether a leaf has failed, or may yet fail while `device` itself carries on. */
bool pond_leaf_is_fallible(pond_event_t *leaf, const pond_device_t *device);

/* Adds only the event's fallible leaves. */
bool pond_event_set_add_fallible(pond_event_set_t *set, pond_event_t *event,
                                 const pond_device_t *device);

/* May remove `earlier`, if it is a point and `later` is a point in the set that follows it. */
void pond_event_set_forget(pond_event_set_t *set, const pond_event_t *earlier,
                           const pond_event_t *later);

/* Makes sure that `extra` more leaves fit. */
bool pond_event_set_reserve(pond_event_set_t *set, size_t extra);

void pond_event_set_clear(pond_event_set_t *set);

/* Returns the set's join, after the point `recorded` if that is not NULL, or NULL if there is no
 * memory. The result is never a manual event, so it is fit to give to the program. */
pond_event_t *pond_event_set_join(pond_event_set_t *set, pond_event_t *recorded);

#endif
