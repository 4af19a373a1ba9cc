#include "device/event/bundle.h"

enum { MOST_OF_A_LEVEL = 16, HIGHEST_LEVEL = 6 };

/* Recursion in this file goes down a level at each step. */
/* NOLINTBEGIN(misc-no-recursion) */

/* Threads that do this at once come to the same outcome. */
static void settle(pond_event_t *bundle) {
  pond_event_t *oldest = NULL;
  for (size_t i = 0; i < bundle->join.count; i++) {
    pond_event_t *leaf = bundle->join.leaves[i];
    if (atomic_load(&leaf->outcome) == POND_OK) continue;
    leaf = pond_leaf_culprit(leaf);
    if (!oldest || leaf->serial < oldest->serial) oldest = leaf;
  }
  atomic_store(&bundle->join.culprit, oldest);
  atomic_store(&bundle->outcome, oldest ? atomic_load(&oldest->outcome) : POND_OK);
}

pond_event_t *pond_bundle_next_pending(pond_event_t *bundle) {
  if (atomic_load(&bundle->outcome) != POND_PENDING) return NULL;
  for (size_t i = atomic_load(&bundle->join.done); i < bundle->join.count; i++) {
    pond_event_t *leaf = bundle->join.leaves[i];
    if (leaf->kind == POND_EVENT_BUNDLE) {
      pond_event_t *pending = pond_bundle_next_pending(leaf);
      if (pending) return pending;
    } else if (atomic_load(&leaf->outcome) == POND_PENDING) {
      return leaf;
    }
    atomic_store(&bundle->join.done, i + 1);
  }
  settle(bundle);
  return NULL;
}

pond_event_t *pond_bundle_last_pending(pond_event_t *bundle) {
  if (atomic_load(&bundle->outcome) != POND_PENDING) return NULL;
  for (size_t i = bundle->join.count; i-- > 0;) {
    pond_event_t *leaf = bundle->join.leaves[i];
    if (leaf->kind == POND_EVENT_BUNDLE) leaf = pond_bundle_last_pending(leaf);
    if (leaf && atomic_load(&leaf->outcome) == POND_PENDING) return leaf;
  }
  return NULL;
}

int pond_bundle_peek(pond_event_t *bundle) {
  return pond_bundle_next_pending(bundle) ? POND_PENDING : atomic_load(&bundle->outcome);
}

bool pond_leaf_visit(pond_event_t *leaf, bool (*visit)(pond_event_t *leaf, void *arg), void *arg) {
  if (leaf->kind != POND_EVENT_BUNDLE) return visit(leaf, arg);
  int outcome = pond_bundle_peek(leaf);
  if (outcome != POND_PENDING) return outcome == POND_OK || visit(pond_leaf_culprit(leaf), arg);
  for (size_t i = 0; i < leaf->join.count; i++) {
    if (!pond_leaf_visit(leaf->join.leaves[i], visit, arg)) return false;
  }
  return true;
}

/* NOLINTEND(misc-no-recursion) */

/* ---- Making them ---- */

static bool is_of_level(const pond_event_t *leaf, unsigned level) {
  if (leaf->kind == POND_EVENT_BUNDLE) return leaf->join.level == level;
  return leaf->kind == POND_EVENT_MANUAL && level == 0;
}

static size_t bundle_level(pond_event_t **leaves, size_t count, unsigned level) {
  size_t members = 0, kept = 0;
  for (size_t i = 0; i < count; i++) members += is_of_level(leaves[i], level) ? 1 : 0;
  if (members <= MOST_OF_A_LEVEL) return count;
  pond_event_t *bundle = pond_join_create(POND_EVENT_BUNDLE, members);
  if (!bundle) return count;
  bundle->serial = pond_event_next_serial();
  bundle->join.level = (uint8_t)(level + 1);
  for (size_t i = 0; i < count; i++) {
    if (is_of_level(leaves[i], level)) {
      bundle->join.leaves[bundle->join.count++] = leaves[i];
    } else {
      leaves[kept++] = leaves[i];
    }
  }
  leaves[kept] = bundle;
  return kept + 1;
}

size_t pond_bundle_leaves(pond_event_t **leaves, size_t count) {
  for (unsigned level = 0; level < HIGHEST_LEVEL && count > MOST_OF_A_LEVEL; level++)
    count = bundle_level(leaves, count, level);
  return count;
}
