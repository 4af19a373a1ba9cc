/* Tags, as pools use them. */
#ifndef POND_BASE_TAG_H
#define POND_BASE_TAG_H

#include <millpond/tag.h>
#include <stdatomic.h>
#include <stdbool.h>

#include "base/compiler.h"
#include "base/thread.h"

enum { POND_MOST_LIBRARIES = 255 }; /* the tags up to this number are libraries */

extern __attribute__((visibility("hidden"))) _Atomic pond_tag_t pond_fallback_tag;

POND_INLINE pond_tag_t pond_tag_of(const pond_thread_t *thread) {
  pond_tag_t own = thread->tag;
  pond_tag_t fallback = atomic_load_explicit(&pond_fallback_tag, memory_order_relaxed);
  return own ? own : fallback;
}

POND_INLINE pond_tag_t pond_tag_here(void) { return pond_tag_of(pond_thread()); }

bool pond_tag_exists(pond_tag_t tag);

/* Room beside each tag, so that blocks can be summed by tag without allocating. Hold the lock while
 * using it, and leave it zero. */
typedef struct {
  uint64_t bytes, count;
} pond_tally_t;

extern pond_mutex_t pond_tags_lock;
pond_tally_t *pond_tag_tally(pond_tag_t tag);

#endif
