#include "device/core/cleanup.h"

#include "base/thread_state.h"

/* A clean-up may run the program's code, which may need what the waiting thread holds. So a thread
 * waits for another's round for at most this many nanoseconds. */
#define LONGEST_WAIT UINT64_C(1000000000)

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
    device->cleaner = pond_thread_serial();
    pond_unlock(&device->lock);
    left = run_cleanups(device, left, false);
    pond_lock(&device->lock);
    device->cleaning = false;
    device->clean_rounds++;
    pond_cond_wake(&device->round_ended);
    pond_cleanup_t **end = &device->cleanups;
    while (*end) end = &(*end)->next;
    *end = left;
  }
  pond_unlock(&device->lock);
}

/* A round that is under way may have begun too early, so it is the one after it that counts. */
void pond_device_await_clean_up(pond_device_t *device) {
  pond_device_clean_up(device);
  pond_lock(&device->lock);
  uint64_t goal = device->clean_rounds + 2, deadline = pond_time_now() + LONGEST_WAIT;
  while (device->cleaning && device->cleaner != pond_thread_serial() &&
         device->clean_rounds < goal &&
         pond_cond_wait_until(&device->round_ended, &device->lock, deadline)) {
  }
  pond_unlock(&device->lock);
}

void pond_device_finish_cleanups(pond_device_t *device) {
  device->cleaning = true; /* for good, so that the work which they wait for starts no round */
  run_cleanups(device, device->cleanups, true);
}
