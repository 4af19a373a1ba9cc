#include "device/core/cleanup.h"

#include "base/thread_state.h"

/* A clean-up may run the program's code, which may need what the waiting thread holds. So a thread
 * waits for another's round for at most this many nanoseconds. */
#define LONGEST_WAIT UINT64_C(1000000000)

enum { FEW_FAILURES = 8 };

static void push(pond_device_t *device, pond_cleanup_t *cleanup) {
  cleanup->next = atomic_load(&device->cleanups);
  while (!atomic_compare_exchange_weak(&device->cleanups, &cleanup->next, cleanup)) continue;
}

static void enqueue(pond_device_t *device, pond_cleanup_t *cleanup) {
  cleanup->next = NULL;
  *(device->first_patient ? &device->last_patient->next : &device->first_patient) = cleanup;
  device->last_patient = cleanup;
}

/* Runs a clean-up that is in no list, and puts it back in one unless it finishes. */
static bool try_to_finish(pond_device_t *device, pond_cleanup_t *cleanup, bool closing) {
  bool is_done = cleanup->run(cleanup, closing);
  if (is_done) {
    atomic_fetch_sub(&device->cleanup_count, 1);
  } else if (cleanup->is_patient) {
    enqueue(device, cleanup);
  } else {
    push(device, cleanup);
  }
  return is_done;
}

static void run_round(pond_device_t *device, size_t failures_left, bool closing) {
  const pond_cleanup_t *last = device->first_patient ? device->last_patient : NULL;
  for (pond_cleanup_t *each = atomic_exchange(&device->cleanups, NULL), *next; each; each = next) {
    next = each->next;
    try_to_finish(device, each, closing);
  }
  for (bool has_more = last != NULL; has_more && device->first_patient && failures_left > 0;) {
    pond_cleanup_t *cleanup = device->first_patient;
    device->first_patient = cleanup->next;
    has_more = cleanup != last;
    if (!try_to_finish(device, cleanup, closing)) failures_left--;
  }
}

void pond_device_defer_quietly(pond_device_t *device, pond_cleanup_t *cleanup) {
  atomic_fetch_add(&device->cleanup_count, 1);
  push(device, cleanup);
}

void pond_device_defer(pond_device_t *device, pond_cleanup_t *cleanup) {
  pond_device_defer_quietly(device, cleanup);
  pond_device_clean_up(device);
}

/* One thread cleans at a time. Another that arrives may know of newly finished work, so it asks
 * the first for one more round. */
static void clean_up(pond_device_t *device, bool all) {
  POND_ASSERT_NO_LOCKS_FROM(POND_RANK_POOL);
  if (atomic_load(&device->cleanup_count) == 0) return;
  pond_lock(&device->lock);
  device->clean_again = true;
  if (all) device->clean_all = true;
  while (device->clean_again && !device->cleaning) {
    size_t failures = device->clean_all ? SIZE_MAX : FEW_FAILURES;
    device->clean_again = device->clean_all = false;
    device->cleaning = true;
    device->cleaner = pond_thread_serial();
    pond_unlock(&device->lock);
    run_round(device, failures, false);
    pond_lock(&device->lock);
    device->cleaning = false;
    device->clean_rounds++;
    pond_cond_wake(&device->round_ended);
  }
  pond_unlock(&device->lock);
}

void pond_device_clean_up(pond_device_t *device) { clean_up(device, false); }
void pond_device_clean_up_all(pond_device_t *device) { clean_up(device, true); }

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
  run_round(device, SIZE_MAX, true);
}
