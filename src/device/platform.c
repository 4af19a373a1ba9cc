#include "device/core/platform.h"

#include <stdlib.h>
#include <string.h>

#include "base/fork.h"
#include "base/status.h"
#include "device/core/device.h"

static const struct {
  const char *name;
  pond_status_t (*open)(unsigned ordinal, pond_device_t **out_device);
  bool has_driver;
} platforms[POND_PLATFORM_COUNT] = {
    [POND_PLATFORM_HOST] = {"host", pond_host_open, false},
    [POND_PLATFORM_SIM] = {"sim", pond_sim_open, false},
    [POND_PLATFORM_CUDA] = {"cuda", pond_cuda_open, true},
    [POND_PLATFORM_HIP] = {"hip", pond_hip_open, true},
    [POND_PLATFORM_OPENCL] = {"opencl", pond_opencl_open, true},
};

/* Under the lock of the list of devices. */
static struct {
  bool started;
  unsigned forks;    /* pond_forks when it started */
  uint64_t ordinals; /* a bit for each that has been opened */
} drivers[POND_PLATFORM_COUNT];

static atomic_bool exiting;
static atomic_size_t driver_calls; /* in progress */

const char *pond_platform_name(pond_platform_t platform) { return platforms[platform].name; }

pond_platform_t pond_platform_find(const char *name, size_t length) {
  pond_platform_t platform = 0;
  while (platform < POND_PLATFORM_COUNT && (strlen(platforms[platform].name) != length ||
                                            memcmp(platforms[platform].name, name, length) != 0)) {
    platform++;
  }
  return platform;
}

/* Calls that other threads have begun get a moment to end. One that blocks cannot be helped. */
static void leave_drivers_alone(void) {
  if (atomic_exchange(&exiting, true)) return;
  for (int i = 0; i < 100 && atomic_load(&driver_calls); i++) pond_sleep(POND_LONGEST_PAUSE);
}

static void forget_calls(void) { atomic_store(&driver_calls, 0); }

POND_AT_FORK(POND_RANK_LEAF, NULL, NULL, forget_calls)

static pond_status_t refuse_at_exit(pond_platform_t platform) {
  return POND_FAIL(POND_FAILED_PRECONDITION,
                   "The process is exiting, so the %s driver may have shut down.",
                   platforms[platform].name);
}

pond_status_t pond_platform_open(pond_platform_t platform, unsigned ordinal,
                                 pond_device_t **out_device) {
  if (!platforms[platform].has_driver) return platforms[platform].open(ordinal, out_device);
  if (atomic_load(&exiting)) return refuse_at_exit(platform);
  if (drivers[platform].started && drivers[platform].forks != pond_forks) {
    return pond_refuse_inherited(platforms[platform].name);
  }
  pond_status_t status = platforms[platform].open(ordinal, out_device);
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
  return atomic_load(&exiting) && platforms[device->traits.platform].has_driver;
}

pond_status_t pond_driver_enter(pond_device_t *device) {
  if (pond_device_is(device, POND_DEVICE_INHERITED)) {
    return pond_refuse_inherited(device->traits.name);
  }
  atomic_fetch_add(&driver_calls, 1);
  if (!atomic_load(&exiting)) return POND_OK;
  pond_driver_leave();
  return refuse_at_exit(device->traits.platform);
}

void pond_driver_leave(void) { atomic_fetch_sub(&driver_calls, 1); }
