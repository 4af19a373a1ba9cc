/* Tags are never freed, and their table only grows, so a name can be read without a lock. */
#include "base/tag.h"

#include <stdio.h>

#include "base/fork.h"
#include "base/heap.h"
#include "base/map.h"
#include "base/status.h"

enum { CHUNK = 1024, CHUNKS = 1024, LONGEST_NAME = 1000 };

typedef struct {
  pond_map_node_t node;
  pond_tag_t tag;
  pond_tally_t tally;
  char name[];
} entry_t;

typedef _Atomic(entry_t *) slot_t;

pond_mutex_t pond_tags_lock = POND_MUTEX(POND_RANK_TAGS);
POND_LOCK_AT_FORK(POND_RANK_TAGS, pond_tags_lock)

static _Atomic(slot_t *) chunks[CHUNKS];
static pond_map_t by_name;
static pond_tag_t last_library, last_tag = POND_MOST_LIBRARIES;

_Atomic pond_tag_t pond_fallback_tag;

static entry_t *entry_of(pond_tag_t tag) {
  slot_t *chunk = tag / CHUNK < CHUNKS ? atomic_load(&chunks[tag / CHUNK]) : NULL;
  return chunk ? atomic_load(&chunk[tag % CHUNK]) : NULL;
}

bool pond_tag_exists(pond_tag_t tag) { return entry_of(tag) != NULL; }

const char *pond_tag_name(pond_tag_t tag) {
  const entry_t *entry = entry_of(tag);
  return entry ? entry->name : "";
}

pond_tally_t *pond_tag_tally(pond_tag_t tag) {
  static pond_tally_t untagged;
  POND_ASSERT_HELD(&pond_tags_lock);
  entry_t *entry = entry_of(tag);
  return entry ? &entry->tally : &untagged;
}

/* `last` is the newest tag of one kind, libraries or others, and `most` is the highest allowed. */
static pond_status_t intern(const char *name, pond_tag_t *last, pond_tag_t most,
                            pond_tag_t *out_tag) {
  POND_ASSERT_HELD(&pond_tags_lock);
  uint64_t hash = most;
  for (const char *at = name; *at; at++) hash = pond_hash_number(hash + (unsigned char)*at);
  for (pond_map_node_t *node = NULL; (node = pond_map_find(&by_name, hash, node));) {
    const entry_t *entry = POND_CONTAINER(node, entry_t, node);
    if (strcmp(entry->name, name) != 0) continue;
    *out_tag = entry->tag;
    return POND_OK;
  }
  if (*last == most) return POND_FAIL(POND_OUT_OF_MEMORY, "There is no room for another such tag.");
  pond_tag_t tag = *last + 1;
  if (!atomic_load(&chunks[tag / CHUNK])) {
    atomic_store(&chunks[tag / CHUNK], pond_heap_alloc(CHUNK * sizeof(slot_t)));
  }
  slot_t *chunk = atomic_load(&chunks[tag / CHUNK]);
  size_t size = strlen(name) + 1;
  entry_t *entry =
      chunk && pond_map_reserve(&by_name, 1) ? pond_heap_alloc(sizeof *entry + size) : NULL;
  if (!entry) return POND_OUT_OF_MEMORY;
  entry->node.hash = hash;
  entry->tag = *out_tag = *last = tag;
  memcpy(entry->name, name, size);
  pond_map_insert(&by_name, &entry->node);
  atomic_store(&chunk[tag % CHUNK], entry);
  return POND_OK;
}

static pond_status_t create(pond_tag_t parent, const char *name, pond_tag_t *last, pond_tag_t most,
                            pond_tag_t *out_tag) {
  if (parent && !pond_tag_exists(parent))
    return POND_FAIL(POND_INVALID_ARGUMENT, "%u is not a tag.", parent);
  char whole[LONGEST_NAME + 1];
  int length =
      snprintf(whole, sizeof whole, "%s%s%s", pond_tag_name(parent), parent ? "/" : "", name);
  if (!*name || length > LONGEST_NAME) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "A tag's name, with its parents', has 1 to %d bytes.",
                     LONGEST_NAME);
  }
  pond_lock(&pond_tags_lock);
  pond_status_t status = intern(whole, last, most, out_tag);
  pond_unlock(&pond_tags_lock);
  return status;
}

pond_status_t pond_tag_create(pond_tag_t parent, const char *name, pond_tag_t *out_tag) {
  POND_REQUIRE_OUT(out_tag);
  POND_REQUIRE(name);
  return create(parent, name, &last_tag, CHUNK * CHUNKS - 1, out_tag);
}

pond_status_t pond_tag_create_library(const char *name, pond_tag_t *out_tag) {
  POND_REQUIRE_OUT(out_tag);
  POND_REQUIRE(name);
  return create(0, name, &last_library, POND_MOST_LIBRARIES, out_tag);
}

pond_tag_t pond_tag_current(void) { return pond_tag_here(); }

pond_tag_t pond_tag_swap(pond_tag_t tag) {
  pond_tag_t old = pond_thread()->tag;
  pond_thread()->tag = tag;
  return old;
}

pond_tag_t pond_tag_swap_fallback(pond_tag_t tag) {
  return atomic_exchange(&pond_fallback_tag, tag);
}
