#include "base/interrupt.h"

#include "base/bytes.h"
#include "base/status.h"

enum {
  CHECK_EVERY = 50000000,
  /* The shortest sleep takes some 60 microseconds, which would show in a shorter wait than this.
   * A wait with a deadline never spins, since its caller may well repeat it. */
  LONGEST_SPIN = 1000000,
  PAUSES_PER_WAIT = 64,
};

pond_interrupt_check_t pond_interrupt_check_swap(pond_interrupt_check_t check) {
  pond_interrupt_check_t old = pond_thread()->interrupt_check;
  pond_thread()->interrupt_check = check;
  return old;
}

bool pond_is_interruptible(void) { return pond_thread()->interrupt_check != NULL; }

pond_status_t pond_interrupted_since(uint64_t since) {
  if (since == pond_thread()->interruptions) return POND_OK;
  return POND_FAIL(POND_INTERRUPTED, "The wait was interrupted.");
}

static bool is_check_due(const pond_thread_t *thread, uint64_t now) {
  return thread->interrupt_check && (thread->signalled || now >= thread->next_interrupt_check);
}

/* After an interruption the check stays due, so that the call's further waits end at once. */
static pond_status_t run_check(pond_thread_t *thread, pond_device_t *device) {
  bool signalled = thread->signalled;
  thread->signalled = false;
  if (thread->interrupt_check(device, signalled)) {
    thread->next_interrupt_check = 0;
    return pond_interrupted_since(thread->interruptions++);
  }
  thread->next_interrupt_check = pond_time_now() + CHECK_EVERY;
  return POND_OK;
}

pond_status_t pond_wait_on(pond_cond_t *cond, pond_mutex_t *mutex, pond_device_t *device,
                           uint64_t deadline) {
  POND_ASSERT_HELD(mutex);
  pond_thread_t *thread = pond_thread();
  if (!thread->interrupt_check)
    return pond_cond_wait_until(cond, mutex, deadline) ? POND_OK : POND_TIMED_OUT;
  uint64_t now = pond_time_now();
  if (now >= deadline) return POND_TIMED_OUT;
  if (!is_check_due(thread, now)) {
    pond_cond_wait_until(cond, mutex, pond_min(deadline, thread->next_interrupt_check));
    return POND_OK;
  }
  pond_unlock(mutex);
  pond_status_t status = run_check(thread, device);
  pond_lock(mutex);
  return status;
}

pond_status_t pond_wait_to_poll(uint64_t began, pond_device_t *device, uint64_t deadline) {
  POND_ASSERT_NOT_HOLDING(POND_RANK_POOL);
  uint64_t now = pond_time_now();
  if (now >= deadline) return POND_TIMED_OUT;
  if (is_check_due(pond_thread(), now)) return run_check(pond_thread(), device);
  if (deadline == POND_NEVER && now - began < LONGEST_SPIN) return POND_OK;
  uint64_t pause = pond_min((now - began) / PAUSES_PER_WAIT, POND_LONGEST_PAUSE);
  pond_sleep(pond_min(pause, deadline - now));
  return POND_OK;
}
