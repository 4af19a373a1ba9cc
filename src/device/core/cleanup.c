#include "device/core/cleanup.h"

/* Runs each clean-up of a list, and returns those that are left. */
static pond_cleanup_t *run_cleanups(pond_device_t *device, pond_cleanup_t *list, bool closing) {
  for (pond_cleanup_t **link = &list; *link;) {
    pond_cleanup_t *next = (*link)->next;
    if ((*link)->run(*link, closing)) {
      *link = next;
      atomic_fetch_sub(&device->cleanup_count, 1);
    } else {
      link = &(*link)->next;
    }
  }
  return list;
}

void pond_device_defer(pond_device_t *device, pond_cleanup_t *cleanup) {
  pond_lock(&device->lock);
  cleanup->next = device->cleanups;
  device->cleanups = cleanup;
  atomic_fetch_add(&device->cleanup_count, 1);
  pond_unlock(&device->lock);
  pond_device_clean_up(device);
}

/* One thread cleans at a time. Another that arrives may know of newly finished work, so it asks
 * the first for one more round. */
void pond_device_clean_up(pond_device_t *device) {
  POND_ASSERT_NO_LOCKS_FROM(POND_RANK_POOL);
  if (atomic_load(&device->cleanup_count) == 0) return;
  pond_lock(&device->lock);
  device->clean_again = true;
  while (device->clean_again && !device->cleaning) {
    pond_cleanup_t *left = device->cleanups;
    device->cleanups = NULL;
    device->clean_again = false;
    device->cleaning = true;
    pond_unlock(&device->lock);
    left = run_cleanups(device, left, false);
    pond_lock(&device->lock);
    device->cleaning = false;
    pond_cleanup_t **end = &device->cleanups;
    while (*end) end = &(*end)->next;
    *end = left;
  }
  pond_unlock(&device->lock);
}

void pond_device_finish_cleanups(pond_device_t *device) {
  device->cleaning = true; /* for good, so that the work which they wait for starts no round */
  run_cleanups(device, device->cleanups, true);
}
