/* The tracker's state.
 *
 * It has an entry for each registered buffer and for everything nested in one, so that an address
 * is known before it has a handle and raw memory is never adopted twice. Nothing remains of a dead
 * handle: they are issued in order, so any in their range that is not live was released. */
#ifndef POND_RUNTIME_TRACKER_H
#define POND_RUNTIME_TRACKER_H

#include <millpond/tracker.h>

#include "base/fork_lock.h"
#include "base/map.h"
#include "buffer/buffer.h"

typedef struct pond_entry_t {
  pond_map_node_t by_handle;
  pond_buffer_t *buffer;
  pond_handle_t handle; /* 0 while it has no registration, and then it has no tag either */
  char *tag;
  uint64_t registrations;
  size_t references; /* one for its handle, each place in a tuple, and a call in progress */
  pond_map_node_t by_address;
  bool has_address;          /* it is in the map of addresses */
  struct pond_entry_t *next; /* among the dead, or among those that one call has just made */
  struct pond_entry_t *elements[];
} pond_entry_t;

struct pond_tracker_t {
  pond_fork_lock_t at_fork;
  pond_mutex_t lock;
  pond_map_t handles, addresses;
  pond_handle_t first_handle, next_handle;
  pond_entry_t *dead; /* to be freed by whoever unlocks, since that may run the program's code */
};

/* Unlocks, and then frees the entries that ended under the lock. */
void pond_tracker_unlock(pond_tracker_t *tracker);

/* ---- Entries. The caller holds the tracker's lock, and gets a reference with each entry. ---- */

/* Gives the entry of an address, or NULL. POND_ALREADY_EXISTS if it has another shape. */
pond_status_t pond_entry_find(pond_tracker_t *tracker, const pond_device_t *device,
                              const void *address, const pond_shape_t *shape,
                              pond_entry_t **out_entry);

/* Returns an entry with no elements yet, or NULL. */
pond_entry_t *pond_entry_create(pond_tracker_t *tracker, pond_buffer_t *buffer, bool has_address);
void pond_entry_release(pond_tracker_t *tracker, pond_entry_t *entry);

/* Counts a registration, and issues a handle with a copy of `tag` for the first. */
pond_status_t pond_entry_register(pond_tracker_t *tracker, pond_entry_t *entry, const char *tag,
                                  pond_handle_t *out_handle);

#endif
