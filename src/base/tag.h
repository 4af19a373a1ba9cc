/* Tags, as pools use them. */
#ifndef POND_BASE_TAG_H
#define POND_BASE_TAG_H

#include <millpond/tag.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "base/thread.h"

enum { POND_MOST_LIBRARIES = 255 }; /* the tags up to this number are libraries */

extern atomic_bool pond_tags_are_used;

/* A program that sets no tag does not pay for reaching a thread's own. */
POND_INLINE pond_tag_t pond_tag_here(void) {
  bool used = atomic_load_explicit(&pond_tags_are_used, memory_order_relaxed);
  return POND_UNLIKELY(used) ? pond_tag_current() : 0;
}

bool pond_tag_exists(pond_tag_t tag);

/* Room beside each tag, so that blocks can be summed by tag without allocating. Hold the lock while
 * using it, and leave it zero. */
typedef struct {
  uint64_t bytes, count;
} pond_tally_t;

extern pond_mutex_t pond_tags_lock;
pond_tally_t *pond_tag_tally(pond_tag_t tag);

#endif
