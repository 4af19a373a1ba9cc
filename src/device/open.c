/* Opening devices, closing them once the last reference has gone, and what a fork does to them. */
#include <millpond/sim.h>
#include <stdlib.h>
#include <string.h>

#include "base/abi.h"
#include "base/fork.h"
#include "base/status.h"
#include "device/backends/backends.h"
#include "device/core/cleanup.h"
#include "device/core/driver.h"
#include "device/stream/stream.h"

static pond_backend_open_t *const backends[POND_PLATFORM_COUNT] = {
    [POND_PLATFORM_HOST] = pond_host_open,     [POND_PLATFORM_SIM] = pond_sim_open,
    [POND_PLATFORM_CUDA] = pond_cuda_open,     [POND_PLATFORM_HIP] = pond_hip_open,
    [POND_PLATFORM_OPENCL] = pond_opencl_open,
};

static pond_status_t parse_name(const char *name, pond_platform_t *out_platform,
                                unsigned *out_ordinal) {
  size_t length = strcspn(name, ":");
  const char *digits = name[length] ? name + length + 1 : "0";
  size_t digit_count = strspn(digits, "0123456789");
  *out_platform = pond_platform_find(name, length);
  if (digit_count < 1 || digit_count > 9 || digits[digit_count] ||
      *out_platform == POND_PLATFORM_COUNT) {
    return POND_FAIL(POND_INVALID_ARGUMENT,
                     "\"%.64s\" is not a device's name; those look like host, sim, cuda:0, hip:0 "
                     "and opencl:0.",
                     name);
  }
  *out_ordinal = (unsigned)strtoul(digits, NULL, 10);
  return POND_OK;
}

static void destroy(pond_device_t *device) {
  pond_device_finish_cleanups(device);
  if (device->any_stream) pond_timeline_release(device->any_stream);
  pond_timeline_release(device->default_stream.timeline);
  pond_map_deinit(&device->timelines_by_id);
  device->ops->close(device);
}

/* Completes what a back end has made, and lists it with one reference. Closes it on failure. */
static pond_status_t start(pond_device_t *device) {
  POND_ASSERT_HELD(&pond_open_devices.lock);
  pond_mutex_init(&device->lock, POND_RANK_DEVICE);
  atomic_init(&device->references, 1);
  atomic_init(&device->handles, 1);
  device->destroy = destroy;
  pond_status_t status = pond_stream_init_default(&device->default_stream, device);
  if (status == POND_OK) {
    device->next_open = pond_open_devices.first;
    pond_open_devices.first = device;
  } else {
    pond_map_deinit(&device->timelines_by_id);
    device->ops->close(device);
  }
  return status;
}

static pond_status_t find_or_open(pond_platform_t platform, unsigned ordinal,
                                  pond_device_t **out_device) {
  pond_device_t *device = pond_open_devices.first;
  while (device &&
         (!device->named || device->traits.platform != platform || device->ordinal != ordinal)) {
    device = device->next_open;
  }
  if (device) {
    pond_device_retain(device);
  } else {
    POND_TRY(pond_driver_open(platform, backends[platform], ordinal, &device));
    device->named = true;
    device->ordinal = ordinal;
    POND_TRY(start(device));
  }
  *out_device = device;
  return POND_OK;
}

pond_status_t pond_device_open(const char *name, pond_device_t **out_device) {
  POND_REQUIRE_OUT(out_device);
  POND_REQUIRE(name);
  pond_platform_t platform;
  unsigned ordinal;
  POND_TRY(parse_name(name, &platform, &ordinal));
  pond_lock(&pond_open_devices.lock);
  pond_status_t status = find_or_open(platform, ordinal, out_device);
  pond_unlock(&pond_open_devices.lock);
  return status;
}

pond_status_t pond_sim_create(const pond_sim_options_t *options, pond_device_t **out_device) {
  POND_REQUIRE_OUT(out_device);
  pond_sim_options_t ours;
  POND_TRY(POND_OPTIONS_READ(&ours, options, capacity_bytes));
  pond_device_t *device;
  POND_TRY(pond_sim_open(0, &device));
  if (ours.capacity_bytes) device->traits.capacity = ours.capacity_bytes;
  pond_lock(&pond_open_devices.lock);
  pond_status_t status = start(device);
  pond_unlock(&pond_open_devices.lock);
  if (status == POND_OK) *out_device = device;
  return status;
}

/* ---- Fork. The host stays open in the child, and any other device is of no use there. ---- */

static void on_inner_locks(pond_device_t *device, void (*action)(pond_mutex_t *mutex)) {
  for (pond_timeline_t *each = device->timelines; each; each = each->next_of_device) {
    action(&each->lock);
  }
  if (device->backend_lock) action(device->backend_lock);
}

static void lock_for_fork(void) {
  pond_lock(&pond_open_devices.lock);
  for (pond_device_t *device = pond_open_devices.first; device; device = device->next_open) {
    pond_lock(&device->lock);
    on_inner_locks(device, pond_lock);
  }
}

static void unlock_after_fork(void) {
  for (pond_device_t *device = pond_open_devices.first; device; device = device->next_open) {
    on_inner_locks(device, pond_unlock);
    pond_unlock(&device->lock);
  }
  pond_unlock(&pond_open_devices.lock);
}

static void resume_child(void) {
  for (pond_device_t *device = pond_open_devices.first; device; device = device->next_open) {
    if (device->cleaning) device->first_patient = NULL; /* the queue may be half changed */
    device->monitored = device->cleaning = false;
    if (device->traits.platform == POND_PLATFORM_HOST) {
      device->default_stream.timeline->forks = pond_forks;
    } else {
      device->named = false;
      atomic_fetch_or(&device->state, POND_DEVICE_INHERITED);
    }
  }
  unlock_after_fork();
}

POND_AT_FORK(POND_RANK_OPEN_DEVICES, lock_for_fork, unlock_after_fork, resume_child)
