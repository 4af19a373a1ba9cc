#include "device/core/device.h"

#include <stdlib.h>
#include <string.h>

#include "base/abi.h"
#include "base/fork.h"
#include "base/interrupt.h"
#include "base/status.h"
#include "device/timeline/watch.h"

static pond_mutex_t open_lock;
static pond_device_t *open_devices;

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

/* The caller of these two holds open_lock. */

static pond_status_t start(pond_device_t *device) {
  atomic_init(&device->references, 1);
  atomic_init(&device->handles, 1);
  pond_status_t status = pond_stream_init_default(&device->default_stream, device);
  if (status == POND_OK) {
    device->next_open = open_devices;
    open_devices = device;
  } else {
    device->ops->close(device);
  }
  return status;
}

static pond_status_t find_or_open(pond_platform_t platform, unsigned ordinal,
                                  pond_device_t **out_device) {
  pond_device_t *device = open_devices;
  while (device &&
         (!device->named || device->traits.platform != platform || device->ordinal != ordinal)) {
    device = device->next_open;
  }
  if (device) {
    pond_device_retain(device);
  } else {
    POND_TRY(pond_platform_open(platform, ordinal, &device));
    device->named = true;
    device->ordinal = ordinal;
    POND_TRY(start(device));
  }
  *out_device = device;
  return POND_OK;
}

pond_status_t pond_device_start(pond_device_t *device) {
  pond_lock(&open_lock);
  pond_status_t status = start(device);
  pond_unlock(&open_lock);
  return status;
}

pond_status_t pond_device_open(const char *name, pond_device_t **out_device) {
  POND_REQUIRE_OUT(out_device);
  POND_REQUIRE(name);
  pond_platform_t platform;
  unsigned ordinal;
  POND_TRY(parse_name(name, &platform, &ordinal));
  pond_lock(&open_lock);
  pond_status_t status = find_or_open(platform, ordinal, out_device);
  pond_unlock(&open_lock);
  return status;
}

pond_device_t *pond_device_retain(pond_device_t *device) {
  pond_count_up(&device->handles);
  return pond_device_ref(device);
}

uint64_t pond_platform_select(const pond_device_t *device, bool (*test)(pond_device_t *device)) {
  uint64_t ordinals = 0;
  pond_lock(&open_lock);
  for (pond_device_t *each = open_devices; each; each = each->next_open) {
    if (pond_device_same_platform(each, device) && test(each))
      ordinals |= UINT64_C(1) << (each->ordinal % 64);
  }
  pond_unlock(&open_lock);
  return ordinals;
}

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

void pond_device_release(pond_device_t *device) {
  if (!device) return;
  if (pond_count_down(&device->handles) && device->ops->abandon) device->ops->abandon(device);
  pond_device_unref(device);
}

void pond_device_unref(pond_device_t *device) {
  if (pond_count_down_unless_last(&device->references)) return;
  pond_lock(&open_lock);
  bool last = pond_count_down(&device->references);
  if (last) {
    pond_device_t **link = &open_devices;
    while (*link != device) link = &(*link)->next_open;
    *link = device->next_open;
  }
  pond_unlock(&open_lock);
  if (!last) return;

  device->cleaning = true; /* for good: the work that is waited for below must not start a round */
  run_cleanups(device, device->cleanups, true);
  if (device->any_stream) pond_timeline_release(device->any_stream);
  pond_timeline_release(device->default_stream.timeline);
  device->ops->close(device);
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

void pond_device_progressed(pond_device_t *device, uint64_t stream_id) {
  pond_timeline_t *timeline =
      atomic_load(&device->watch_count) ? pond_timeline_find(device, stream_id) : NULL;
  if (timeline) {
    pond_watches_run(timeline);
    pond_timeline_release(timeline);
  }
  pond_device_clean_up(device);
}

pond_status_t pond_device_poll_event(pond_device_t *device, void *event, uint64_t deadline) {
  for (uint64_t began = pond_time_now();;) {
    bool done = false;
    POND_TRY(device->ops->event_query(device, event, &done));
    if (done) return POND_OK;
    POND_TRY(pond_wait_to_poll(began, device, deadline));
  }
}

pond_status_t pond_device_get_info(pond_device_t *device, pond_device_info_t *info) {
  POND_REQUIRE(device);
  POND_REQUIRE(info);
  const pond_device_info_t ours = {
      .name = device->traits.name,
      .description = device->traits.description,
      .capacity_bytes = device->traits.capacity,
      .alignment = device->traits.alignment,
      .flags = device->traits.host_accessible ? POND_DEVICE_HOST_ACCESSIBLE : 0,
      .platform = pond_platform_name(device->traits.platform),
      .ordinal = device->ordinal,
  };
  return POND_RESULT_WRITE(info, &ours);
}

pond_status_t pond_refuse_inherited(const char *name) {
  return POND_FAIL(POND_FAILED_PRECONDITION,
                   "This process was forked after %s was opened, so it cannot use it. Open it only "
                   "after forking, or start the process afresh.",
                   name);
}

pond_status_t pond_device_check(const pond_device_t *device) {
  if (pond_device_is(device, POND_DEVICE_INHERITED)) {
    return pond_refuse_inherited(device->traits.name);
  }
  if (!pond_device_is(device, POND_DEVICE_LOST)) return POND_OK;
  return POND_FAIL(POND_DEVICE_ERROR, "%s has failed for good, after an earlier error.",
                   device->traits.name);
}

/* ---- Fork ---- */

static void on_inner_locks(pond_device_t *device, void (*action)(pond_mutex_t *mutex)) {
  for (size_t i = 0; i < POND_TIMELINE_BUCKETS; i++) {
    for (pond_timeline_t *each = device->timelines[i]; each; each = each->next_in_bucket) {
      action(&each->lock);
    }
  }
  if (device->backend_lock) action(device->backend_lock);
}

static void lock_for_fork(void) {
  pond_lock(&open_lock);
  for (pond_device_t *device = open_devices; device; device = device->next_open) {
    pond_lock(&device->lock);
    on_inner_locks(device, pond_lock);
  }
}

static void unlock_after_fork(void) {
  for (pond_device_t *device = open_devices; device; device = device->next_open) {
    on_inner_locks(device, pond_unlock);
    pond_unlock(&device->lock);
  }
  pond_unlock(&open_lock);
}

static void resume_child(void) {
  for (pond_device_t *device = open_devices; device; device = device->next_open) {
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

POND_AT_FORK(POND_RANK_DEVICE, lock_for_fork, unlock_after_fork, resume_child)
