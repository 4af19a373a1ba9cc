/* Steps on the tracker. Its model is a list of the buffers that it knows. */
#include <stdio.h>
#include <string.h>

#include "model.h"

/* ---- Entries ---- */

/* An empty view is never at the same address as anything. */
static const void *key_of(const node_t *node) {
  pond_shape_info_t shape = {.struct_size = sizeof shape};
  assert_ok(pond_shape_get_info(node->shape, &shape));
  return node->parent && shape.bytes == 0 ? NULL : node->address;
}

static entry_t *entry_at(run_t *run, const void *address) {
  for (entry_t *entry = run->entries; address && entry; entry = entry->next) {
    if (entry->node->address != address || entry->shadowed || !key_of(entry->node)) continue;
    if (!entry->node->donated) return entry;
    run->tally->retired_addresses++;
  }
  return NULL;
}

static entry_t *entry_of(const run_t *run, pond_handle_t handle) {
  entry_t *entry = run->entries;
  while (entry && !(entry->registrations && entry->handle == handle)) entry = entry->next;
  return entry;
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_INVOLVED bounds it */
static entry_t *enter(run_t *run, node_t *node) {
  entry_t *known = entry_at(run, key_of(node));
  if (known && pond_shape_equal(known->node->shape, node->shape)) {
    known->references++;
    return known;
  }
  entry_t *entry = keep(run, sizeof *entry);
  *entry = (entry_t){node, .references = 1, .shadowed = known != NULL, .next = run->entries};
  run->entries = entry;
  node->references++;
  for (size_t i = 0; i < node->count; i++) entry->elements[i] = enter(run, node->elements[i]);
  return entry;
}

/* NOLINTNEXTLINE(misc-no-recursion): MAX_INVOLVED bounds it */
static void leave(run_t *run, entry_t *entry) {
  if (--entry->references > 0) return;
  entry_t **link = &run->entries;
  while (*link != entry) link = &(*link)->next;
  *link = entry->next;
  for (size_t i = 0; i < entry->node->count; i++) leave(run, entry->elements[i]);
  node_release(run, entry->node);
}

static bool was_issued(const run_t *run, pond_handle_t handle) {
  for (size_t i = 0; i < run->issued_count; i++) {
    if (run->issued[i] == handle) return true;
  }
  return false;
}

static void count_registration(run_t *run, entry_t *entry, const char *tag, pond_handle_t handle) {
  if (entry->registrations++ > 0) {
    assert_int_equal(handle, entry->handle);
    run->tally->same_handles++;
    return;
  }
  assert_int_not_equal(handle, 0);
  assert_false(was_issued(run, handle));
  assert_true(run->issued_count < COUNT_OF(run->issued));
  entry->handle = run->issued[run->issued_count++] = handle;
  entry->references++;
  assert_true(snprintf(entry->tag, sizeof entry->tag, "%s", tag) < (int)sizeof entry->tag);
  run->tally->new_handles++;
}

static void model_register(run_t *run, node_t *node, const char *tag, pond_handle_t handle) {
  entry_t *entry = enter(run, node);
  count_registration(run, entry, tag, handle);
  leave(run, entry);
}

/* Mostly a live handle, of a tuple if that is asked for; sometimes a dead or a made-up one. */
static pond_handle_t pick_handle(run_t *run, bool of_tuple) {
  uint64_t way = rng_below(&run->rng, 20);
  if (way == 0) return rng_percent(&run->rng, 30) ? 0 : rng_next(&run->rng);
  size_t start = rng_below(&run->rng, run->issued_count);
  for (size_t i = 0; way > 3 && i < run->issued_count; i++) {
    const entry_t *entry = entry_of(run, run->issued[(start + i) % run->issued_count]);
    if (entry && (!of_tuple || entry->node->is_tuple)) return entry->handle;
  }
  return run->issued[start];
}

static unsigned errors_of_absent(run_t *run, pond_handle_t handle) {
  bool issued = was_issued(run, handle);
  ++*(issued ? &run->tally->already_released : &run->tally->never_issued);
  return issued ? REFUSED : UNKNOWN;
}

/* ---- Steps ---- */

void step_register(run_t *run) {
  node_t *node = pick_node(run, is_usable);
  if (!node) return;
  const entry_t *known = entry_at(run, key_of(node));
  bool conflicts = !node->donated && known && !pond_shape_equal(known->node->shape, node->shape);
  run->tally->shape_conflicts += conflicts;
  char tag[16];
  snprintf(tag, sizeof tag, "t%u", (unsigned)rng_below(&run->rng, 1000));
  pond_handle_t handle;
  if (as_predicted(pond_tracker_register(run->tracker, node->buffer, tag, &handle),
                   (node->donated ? REFUSED : 0) | (conflicts ? TAKEN : 0))) {
    model_register(run, node, tag, handle);
  }
}

/* The handle is left in the first unused place of `issued`. */
static pond_buffer_t *register_and_resolve(run_t *run, const pond_memory_t *memory,
                                           pond_shape_t *shape) {
  pond_handle_t *handle = &run->issued[run->issued_count];
  pond_buffer_t *buffer;
  assert_null(entry_at(run, memory->address));
  assert_ok(pond_tracker_register_memory(run->tracker, memory, shape, "raw", handle));
  assert_ok(pond_tracker_resolve(run->tracker, *handle, &buffer));
  return buffer;
}

void step_register_memory(run_t *run) {
  assert_true(run->issued_count < COUNT_OF(run->issued));
  node_t *node = adopt_through(run, register_and_resolve);
  pond_handle_t handle = run->issued[run->issued_count];
  model_register(run, node, "raw", handle);
  run->tally->raw_handles++;
  store(run, node);
}

void step_unregister(run_t *run) {
  pond_handle_t handle = pick_handle(run, false);
  entry_t *entry = entry_of(run, handle);
  if (entry && --entry->registrations == 0) {
    leave(run, entry);
    run->tally->released_handles++;
  }
  as_predicted(pond_tracker_unregister(run->tracker, handle),
               entry ? 0 : errors_of_absent(run, handle));
}

void step_resolve(run_t *run) {
  pond_handle_t handle = pick_handle(run, false);
  const entry_t *entry = entry_of(run, handle);
  pond_buffer_t *buffer;
  pond_status_t status = pond_tracker_resolve(run->tracker, handle, &buffer);
  if (!entry) {
    as_predicted(status, errors_of_absent(run, handle));
  } else if (as_predicted(status, entry->node->donated ? REFUSED : 0)) {
    assert_ptr_equal(buffer, entry->node->buffer);
    entry->node->references++;
    store(run, entry->node);
    run->tally->resolved++;
  } else {
    run->tally->resolved_donated++;
  }
}

void step_deconstruct(run_t *run) {
  pond_handle_t handle = pick_handle(run, true), elements[MAX_ELEMENTS];
  const entry_t *entry = entry_of(run, handle);
  size_t capacity = rng_percent(&run->rng, 10) ? 1 : MAX_ELEMENTS, count;
  pond_status_t status = pond_tracker_deconstruct(run->tracker, handle, capacity, elements, &count);
  if (!entry) {
    as_predicted(status, errors_of_absent(run, handle));
    return;
  }
  const node_t *node = entry->node;
  if (!as_predicted(status, (node->donated ? REFUSED : 0) |
                                (!node->is_tuple || node->count > capacity ? INVALID : 0))) {
    return;
  }
  assert_int_equal(count, node->count);
  for (size_t i = 0; i < count; i++) {
    char tag[sizeof entry->tag + 32];
    snprintf(tag, sizeof tag, "%s.element_%zu", entry->tag, i);
    count_registration(run, entry->elements[i], tag, elements[i]);
  }
  ++*(strchr(entry->tag, '.') ? &run->tally->deconstructed_in_turn : &run->tally->deconstructed);
}

typedef struct {
  run_t *run;
  size_t next; /* in `issued` */
} listing_t;

static const entry_t *next_live(listing_t *listing) {
  const entry_t *entry = NULL;
  while (!entry && listing->next < listing->run->issued_count) {
    entry = entry_of(listing->run, listing->run->issued[listing->next++]);
  }
  return entry;
}

static void check_listed(const pond_handle_info_t *info, void *arg) {
  listing_t *listing = arg;
  const entry_t *entry = next_live(listing);
  if (!HOLDS(RULE_API, entry, "A dead handle is listed.")) return;
  pond_shape_info_t shape = {.struct_size = sizeof shape};
  EXPECT_OK(pond_shape_get_info(entry->node->shape, &shape));
  EXPECT(RULE_API,
         info->handle == entry->handle && strcmp(info->tag, entry->tag) == 0 &&
             info->registrations == entry->registrations && info->device == listing->run->device &&
             pond_shape_equal(info->shape, entry->node->shape) &&
             info->bytes == (entry->node->donated ? 0 : shape.total_bytes),
         "Handle %" PRIu64 " (%s) is listed wrongly.", entry->handle, entry->tag);
  listing->run->tally->listed++;
}

void step_list(run_t *run) {
  listing_t listing = {run, 0};
  assert_ok(pond_tracker_list(run->tracker, check_listed, &listing));
  assert_null(next_live(&listing));
}

void release_tracker(run_t *run) {
  for (size_t i = 0; i < run->issued_count; i++) {
    entry_t *entry = entry_of(run, run->issued[i]);
    if (!entry) continue;
    entry->registrations = 0;
    leave(run, entry);
  }
  assert_null(run->entries);
  pond_tracker_release(run->tracker);
}
