#include "device/core/driver.h"

#include <stdlib.h>

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/status.h"

/* Under the lock of the list of open devices. */
static struct {
  bool started;
  unsigned forks;    /* pond_forks when it started */
  uint64_t ordinals; /* a bit for each that has been opened */
} drivers[POND_PLATFORM_COUNT];

static atomic_bool exiting;
static atomic_size_t driver_calls; /* in progress */

static bool has_driver(pond_platform_t platform) {
  return platform != POND_PLATFORM_HOST && platform != POND_PLATFORM_SIM;
}

/* Calls that other threads have begun get a moment to end. One that blocks cannot be helped. */
static void leave_drivers_alone(void) {
  if (atomic_exchange(&exiting, true)) return;
  for (int i = 0; i < 100 && atomic_load(&driver_calls); i++) pond_sleep(POND_LONGEST_PAUSE);
}

static void forget_calls(void) { atomic_store(&driver_calls, 0); }

POND_IN_FORKED_CHILD(forget_calls)

static pond_status_t refuse_at_exit(pond_platform_t platform) {
  return POND_FAIL(POND_FAILED_PRECONDITION,
                   "The process is exiting, so the %s driver may have shut down.",
                   pond_platform_name(platform));
}

pond_status_t pond_driver_open(pond_platform_t platform, pond_backend_open_t *open,
                               unsigned ordinal, pond_device_t **out_device) {
  POND_ASSERT_HELD(&pond_open_devices.lock);
  if (!has_driver(platform)) return open(ordinal, out_device);
  if (atomic_load(&exiting)) return refuse_at_exit(platform);
  if (drivers[platform].started && drivers[platform].forks != pond_forks) {
    return pond_refuse_inherited(pond_platform_name(platform));
  }
  pond_status_t status = open(ordinal, out_device);
  if (status == POND_UNAVAILABLE) return status;
  drivers[platform].started = true;
  drivers[platform].forks = pond_forks;

  /* Exit handlers run in reverse, so ours comes before any that the driver has just added. */
  uint64_t bit = UINT64_C(1) << (ordinal % 64);
  if (status == POND_OK && !(drivers[platform].ordinals & bit) && !atexit(leave_drivers_alone)) {
    drivers[platform].ordinals |= bit;
  }
  return status;
}

bool pond_driver_has_exited(const pond_device_t *device) {
  return atomic_load(&exiting) && has_driver(device->traits.platform);
}

pond_status_t pond_driver_enter(pond_device_t *device) {
  POND_ASSERT_NOT_HOLDING(POND_RANK_POOL);
  if (pond_device_is(device, POND_DEVICE_INHERITED)) {
    return pond_refuse_inherited(device->traits.name);
  }
  atomic_fetch_add(&driver_calls, 1);
  if (!atomic_load(&exiting)) return POND_OK;
  pond_driver_leave();
  return refuse_at_exit(device->traits.platform);
}

void pond_driver_leave(void) { atomic_fetch_sub(&driver_calls, 1); }

pond_status_t pond_device_poll_event(pond_device_t *device, void *event, uint64_t deadline) {
  for (uint64_t began = pond_time_now();;) {
    bool done = false;
    POND_TRY(device->ops->event_query(device, event, &done));
    if (done) return POND_OK;
    POND_TRY(pond_wait_to_poll(began, device, deadline));
  }
}
