#include "rig.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void fail(const char *claim, const char *file, int line) {
  printf("FAILED\n%s:%d: %s\nLast error: %s\n", file, line, claim, pond_last_error());
  fflush(stdout);
  _exit(1);
}

/* The index of a range that has any of these bytes, or the count. */
static size_t find(const rig_t *rig, uintptr_t address, size_t size) {
  size_t i = 0;
  while (i < rig->range_count && (rig->ranges[i].address >= address + size ||
                                  address >= rig->ranges[i].address + rig->ranges[i].size)) {
    i++;
  }
  return i;
}

static void on_usable(pond_device_t *device, void *address, size_t size, void *arg) {
  rig_t *rig = arg;
  pthread_mutex_lock(&rig->lock);
  size_t at = find(rig, (uintptr_t)address, size);
  CHECK(device == rig->device && at == rig->range_count && at < MOST_RANGES);
  rig->ranges[at].address = (uintptr_t)address;
  rig->ranges[at].size = size;
  rig->range_count++;
  rig->visits++;
  pthread_mutex_unlock(&rig->lock);
}

static void on_unusable(pond_device_t *device, void *address, size_t size, void *arg) {
  rig_t *rig = arg;
  pthread_mutex_lock(&rig->lock);
  size_t at = find(rig, (uintptr_t)address, size);
  CHECK(device == rig->device && at < rig->range_count);
  CHECK(rig->ranges[at].address == (uintptr_t)address && rig->ranges[at].size == size);
  rig->ranges[at] = rig->ranges[--rig->range_count];
  rig->visits++;
  pthread_mutex_unlock(&rig->lock);
}

bool rig_is_usable(rig_t *rig, const void *ptr, size_t size) {
  pthread_mutex_lock(&rig->lock);
  uintptr_t at = (uintptr_t)ptr;
  for (size_t i; at < (uintptr_t)ptr + size && (i = find(rig, at, 1)) < rig->range_count;) {
    at = rig->ranges[i].address + rig->ranges[i].size;
  }
  pthread_mutex_unlock(&rig->lock);
  return at >= (uintptr_t)ptr + size;
}

enum { SKEW = 16 };

static void *lend(pond_device_t *device, size_t size, size_t alignment, void *arg) {
  (void)device, (void)alignment;
  rig_t *rig = arg;
  void *ptr;
  if (rig->lender_refuses || pond_source_alloc(rig->lent_from, size + SKEW, 0, &ptr, NULL))
    return NULL;
  rig->loans++;
  return (char *)ptr + SKEW;
}

static void take_back(pond_device_t *device, void *ptr, size_t size, void *arg) {
  (void)device, (void)size;
  rig_t *rig = arg;
  OK(pond_source_free(rig->lent_from, (char *)ptr - SKEW));
  rig->loans--;
}

static void end_lending(void *arg) { ((rig_t *)arg)->lender_ended = true; }

static void borrow(rig_t *rig) {
  rig->lent_from = rig->source;
  const pond_lender_options_t options = {sizeof options, lend, take_back,
                                         end_lending,    rig,  rig->way.kind};
  pond_lender_t *lender;
  pond_source_t *again;
  OK(pond_lender_create(&options, &lender));
  OK(pond_lender_source(lender, rig->device, &rig->source));
  OK(pond_lender_source(lender, rig->device, &again));
  CHECK(again == rig->source);
  pond_source_release(again);
  pond_lender_release(lender);
}

bool rig_open(rig_t *rig, pond_device_t *device, way_t way) {
  memset(rig, 0, sizeof *rig);
  rig->device = device;
  rig->way = way;
  rig->info.struct_size = sizeof rig->info;
  OK(pond_device_get_info(device, &rig->info));
  rig->has_memory = strcmp(rig->info.platform, "sim") != 0;
  rig->is_gpu = !strcmp(rig->info.platform, "cuda") || !strcmp(rig->info.platform, "hip");
  pond_status_t status = pond_source_create(device, way.kind, &rig->source);
  if (status == POND_UNAVAILABLE) return false;
  OK(status);
  pthread_mutex_init(&rig->lock, NULL);
  if (way.borrowed) borrow(rig);
  OK(pond_source_add_visitor(rig->source, on_usable, on_unusable, rig));
  pond_source_info_t info = {.struct_size = sizeof info};
  OK(pond_source_get_info(rig->source, &info));
  rig->source_flags = info.flags;
  return true;
}

static bool is_all_back(rig_t *rig) {
  pthread_mutex_lock(&rig->lock);
  bool back = rig->range_count == 0 && rig->lender_ended == rig->way.borrowed;
  pthread_mutex_unlock(&rig->lock);
  return back;
}

void rig_close(rig_t *rig) {
  pond_source_release(rig->source);
  pond_stream_t *stream = rig_stream(rig);
  for (int patience = 20000; !is_all_back(rig);
       usleep(1000)) { /* other threads may be returning it */
    OK(pond_stream_synchronize(stream));
    CHECK(--patience > 0);
  }
  pond_stream_release(stream);
  CHECK(rig->loans == 0);
  pond_source_release(rig->lent_from);
}

pond_pool_t *rig_pool(rig_t *rig, uint64_t limit_bytes) {
  const pond_pool_options_t options = {.struct_size = sizeof options,
                                       .limit_bytes = limit_bytes,
                                       .source = rig->source,
                                       .flags = rig->way.pool_flags};
  pond_pool_t *pool;
  OK(pond_pool_create(rig->device, &options, &pool));
  return pool;
}

pond_stream_t *rig_stream(rig_t *rig) {
  pond_stream_t *stream;
  OK(pond_stream_create(rig->device, &stream));
  return stream;
}

pond_pool_stats_t stats_of(pond_pool_t *pool) {
  pond_pool_stats_t stats = {.struct_size = sizeof stats};
  OK(pond_pool_get_stats(pool, &stats));
  return stats;
}

bool rig_holds(rig_t *rig, pond_stream_t *stream, const void *ptr, size_t size, uint8_t value) {
  uint8_t *copy = malloc(size);
  CHECK(copy);
  memset(copy, rig->has_memory ? ~value : value, size);
  if (rig->has_memory) OK(pond_stream_copy(stream, copy, ptr, size));
  OK(pond_stream_synchronize(stream));
  bool holds = copy[0] == value && memcmp(copy, copy + 1, size - 1) == 0;
  free(copy);
  return holds;
}
