/* A small libcuda.so.1 that keeps the driver's books and notes any breach of its rules. */
#include "fake_cuda.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "device/cuda/driver.h"

/* NOLINTBEGIN(misc-unused-parameters): the signatures are the driver's */

enum { INVALID_VALUE = 1, FIRST_HANDLE = 3 };
#define BASE (UINT64_C(1) << 40)
#define CONTEXT ((void *)&fake_cuda)

typedef struct {
  uint64_t stream, count;
} event_t;

fake_cuda_t fake_cuda;

static _Thread_local int own_context_depth;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static void unlock(const int *held) { pthread_mutex_unlock(&lock); }

/* Holds the lock until the function returns. */
#define LOCK() __attribute__((cleanup(unlock), unused)) const int held = pthread_mutex_lock(&lock)

void fake_fail(const char *call, int result) {
  LOCK();
  fake_cuda.failing_call = call;
  fake_cuda.failure = result;
}

static int breach(const char *rule) {
  if (!fake_cuda.breach) fake_cuda.breach = rule;
  return INVALID_VALUE;
}

#define REQUIRE(rule) \
  if (!(rule)) return breach(#rule)

static int admit(const char *call) {
  fake_cuda.calls++;
  bool fails = fake_cuda.failing_call && strcmp(fake_cuda.failing_call, call) == 0;
  return fails ? fake_cuda.failure : 0;
}

/* Each opens a function: with no context, with one, and with one and a stream that is usable. */
#define ENTER() \
  LOCK();       \
  if (admit(__func__)) return fake_cuda.failure
#define IN_CONTEXT() \
  ENTER();           \
  REQUIRE(own_context_depth > 0 && fake_cuda.context_references > 0)
#define ON_STREAM(handle) \
  IN_CONTEXT();           \
  REQUIRE(fake_stream_id(handle) && !stream_of(handle)->capturing)

/* Sets an output and yields success. */
#define ANSWER(out, value) (*(out) = (value), 0)

/* ---- The device and its context ---- */

int cuInit(unsigned flags) { return admit(__func__); }
int cuGetErrorString(int error, const char **out) { return ANSWER(out, "fake failure"); }
int cuDeviceGetCount(int *out) { return ANSWER(out, 1); }
int cuDeviceGet(int *out, int ordinal) { return ANSWER(out, ordinal); }
int cuDeviceGetName(char *out, int size, int gpu) { return !snprintf(out, (size_t)size, "Fake"); }
int cuDeviceTotalMem_v2(size_t *out, int gpu) { return ANSWER(out, FAKE_PAGES * FAKE_PAGE_SIZE); }

int cuDeviceGetAttribute(int *out, int attribute, int gpu) {
  return ANSWER(out, attribute == 102 && !fake_cuda.no_virtual_memory);
}

int cuDevicePrimaryCtxRetain(void **out, int gpu) {
  ENTER();
  fake_cuda.context_references++;
  return ANSWER(out, CONTEXT);
}

int cuDevicePrimaryCtxRelease_v2(int gpu) {
  LOCK();
  REQUIRE(fake_cuda.context_references-- > 0);
  return 0;
}

int cuCtxPushCurrent_v2(void *context) {
  ENTER();
  REQUIRE(context == CONTEXT);
  own_context_depth++;
  fake_cuda.context_depth++;
  return 0;
}

int cuCtxPopCurrent_v2(void **out) {
  LOCK();
  REQUIRE(own_context_depth-- > 0);
  fake_cuda.context_depth--;
  return ANSWER(out, CONTEXT);
}

/* ---- Memory. Every page is of the smallest size, so a mapping is one slot. ---- */

static fake_slot_t *slot_at(uint64_t address) {
  return &fake_cuda.slots[(address - BASE) / FAKE_PAGE_SIZE];
}

static bool is_reserved_pages(uint64_t address, size_t size) {
  return size && (address | size) % FAKE_PAGE_SIZE == 0 && address >= BASE &&
         address + size <= BASE + fake_cuda.reserved_slots * FAKE_PAGE_SIZE;
}

#define EACH_SLOT(address, size) \
  for (fake_slot_t *slot = slot_at(address); slot <= slot_at((address) + (size)-1); slot++)

bool fake_is_accessible(uint64_t address, size_t size) {
  EACH_SLOT(address, size) if (!slot->accessible) return false;
  return true;
}

static int drop_page(uint64_t page) {
  REQUIRE(page <= FAKE_PAGES && fake_cuda.page_references[page] > 0);
  fake_cuda.pages -= --fake_cuda.page_references[page] == 0;
  return 0;
}

int cuMemGetAllocationGranularity(size_t *out, const pond_cu_allocation_t *kind, int option) {
  IN_CONTEXT();
  return ANSWER(out, FAKE_PAGE_SIZE);
}

int cuMemAddressReserve(uint64_t *out, size_t size, size_t align, uint64_t hint, uint64_t flags) {
  IN_CONTEXT();
  REQUIRE(size % FAKE_PAGE_SIZE == 0 && align <= FAKE_PAGE_SIZE && flags == 0);
  size_t first = fake_cuda.reserved_slots;
  if (size / FAKE_PAGE_SIZE > FAKE_SLOTS - first) return POND_CU_ERROR_OUT_OF_MEMORY;
  fake_cuda.reserved_slots += size / FAKE_PAGE_SIZE;
  fake_cuda.reservations++;
  return ANSWER(out, BASE + first * FAKE_PAGE_SIZE);
}

int cuMemAddressFree(uint64_t address, size_t size) {
  IN_CONTEXT();
  REQUIRE(is_reserved_pages(address, size));
  EACH_SLOT(address, size) REQUIRE(!slot->page);
  fake_cuda.reservations--;
  return 0;
}

int cuMemCreate(uint64_t *out, size_t size, const pond_cu_allocation_t *kind, uint64_t flags) {
  IN_CONTEXT();
  REQUIRE(size == FAKE_PAGE_SIZE && kind->type == 1 && kind->location.type == 1 && flags == 0);
  if (fake_cuda.pages == FAKE_PAGES) return POND_CU_ERROR_OUT_OF_MEMORY;
  for (*out = 1; fake_cuda.page_references[*out];) ++*out;
  fake_cuda.pages++;
  return ANSWER(&fake_cuda.page_references[*out], 1);
}

int cuMemRelease(uint64_t page) {
  IN_CONTEXT();
  return drop_page(page);
}

int cuMemMap(uint64_t address, size_t size, size_t offset, uint64_t page, uint64_t flags) {
  IN_CONTEXT();
  REQUIRE(is_reserved_pages(address, size) && size == FAKE_PAGE_SIZE && offset == 0 && flags == 0);
  REQUIRE(!slot_at(address)->page && page <= FAKE_PAGES && fake_cuda.page_references[page]++ > 0);
  return ANSWER(&slot_at(address)->page, page);
}

int cuMemSetAccess(uint64_t address, size_t size, const pond_cu_access_t *access, size_t count) {
  IN_CONTEXT();
  REQUIRE(is_reserved_pages(address, size) && count == 1 && access->flags == 3);
  EACH_SLOT(address, size) {
    REQUIRE(slot->page);
    slot->accessible = true;
  }
  return 0;
}

int cuMemUnmap(uint64_t address, size_t size) {
  IN_CONTEXT();
  REQUIRE(is_reserved_pages(address, size));
  EACH_SLOT(address, size) {
    REQUIRE(slot->page && drop_page(slot->page) == 0);
    *slot = (fake_slot_t){0};
  }
  return 0;
}

/* ---- Streams ---- */

uint64_t fake_stream_id(void *handle) {
  uintptr_t value = handle ? (uintptr_t)handle : 1;
  return value < FIRST_HANDLE ? value : fake_cuda.handles[value];
}

static fake_stream_t *stream_of(void *handle) { return &fake_cuda.streams[fake_stream_id(handle)]; }

void *fake_stream_create(void) {
  LOCK();
  uintptr_t value = FIRST_HANDLE;
  while (fake_cuda.handles[value]) value++;
  fake_cuda.handles[value] = FIRST_HANDLE + fake_cuda.created_streams++;
  return (void *)value;
}

void fake_stream_destroy(void *handle) {
  LOCK();
  fake_cuda.handles[(uintptr_t)handle] = 0;
}

/* NOLINTNEXTLINE(misc-no-recursion): a stream waits only for work that was queued earlier */
static bool run(uint64_t id, uint64_t count) {
  fake_stream_t *stream = &fake_cuda.streams[id];
  for (size_t i = 0; i < fake_cuda.wait_count; i++) {
    const fake_wait_t *wait = &fake_cuda.waits[i];
    if (wait->stream != id || wait->place <= stream->finished || wait->place > count) continue;
    stream->finished = wait->place - 1;
    bool over = wait->word ? (int32_t)(atomic_load(wait->word) - (uint32_t)wait->value) >= 0
                           : run(wait->other, wait->value);
    if (!over) return false;
  }
  if (stream->finished < count) stream->finished = count;
  return true;
}

/* No test has another thread that would end such a wait. */
static int await(uint64_t id, uint64_t count) {
  return run(id, count) ? 0 : breach("nobody to block on a stream that waits for the host");
}

bool fake_stream_run(void *handle) {
  LOCK();
  return run(fake_stream_id(handle), stream_of(handle)->queued);
}

static int queue_wait(void *stream, const _Atomic uint32_t *word, uint64_t other, uint64_t value) {
  REQUIRE(fake_cuda.wait_count < FAKE_WAITS);
  return ANSWER(
      &fake_cuda.waits[fake_cuda.wait_count++],
      ((fake_wait_t){fake_stream_id(stream), ++stream_of(stream)->queued, word, other, value}));
}

int cuStreamCreate(void **out, unsigned flags) {
  IN_CONTEXT();
  REQUIRE(flags == 1); /* else it would be ordered with the legacy stream */
  return ANSWER(out, fake_stream_create());
}

int cuStreamDestroy_v2(void *stream) {
  ON_STREAM(stream);
  fake_stream_destroy(stream);
  return 0;
}

int cuStreamIsCapturing(void *stream, int *out) {
  IN_CONTEXT();
  REQUIRE(fake_stream_id(stream));
  return ANSWER(out, stream_of(stream)->capturing);
}

int cuStreamGetCtx(void *stream, void **out) {
  ON_STREAM(stream);
  return ANSWER(out, stream_of(stream)->foreign ? (void *)out : CONTEXT);
}

int cuStreamGetId(void *stream, uint64_t *out) {
  ON_STREAM(stream);
  return ANSWER(out, fake_stream_id(stream));
}

int cuStreamQuery(void *stream) {
  ON_STREAM(stream);
  return stream_of(stream)->finished < stream_of(stream)->queued ? POND_CU_ERROR_NOT_READY : 0;
}

int cuStreamSynchronize(void *stream) {
  ON_STREAM(stream);
  return await(fake_stream_id(stream), stream_of(stream)->queued);
}

static int queue(void *stream, uint64_t to, uint64_t from, uint64_t size) {
  stream_of(stream)->queued++;
  fake_cuda.last_to = to;
  fake_cuda.last_from = from;
  return ANSWER(&fake_cuda.last_size, size);
}

int cuLaunchHostFunc(void *stream, void (*function)(void *), void *arg) {
  ON_STREAM(stream);
  return queue(stream, (uintptr_t)function, (uintptr_t)arg, 0);
}

int cuMemcpyAsync(uint64_t to, uint64_t from, size_t size, void *stream) {
  ON_STREAM(stream);
  if (fake_cuda.next_copied) memcpy((void *)to, fake_cuda.next_copied, size);
  fake_cuda.next_copied = NULL;
  return queue(stream, to, from, size);
}

int cuMemsetD8Async(uint64_t to, unsigned char value, size_t size, void *stream) {
  ON_STREAM(stream);
  REQUIRE(fake_is_accessible(to, size));
  return queue(stream, to, value, size);
}

/* ---- Events ---- */

static bool is_done(const event_t *event) {
  return fake_cuda.streams[event->stream].finished >= event->count;
}

int cuEventCreate(event_t **out, unsigned flags) {
  IN_CONTEXT();
  fake_cuda.events++;
  return ANSWER(out, calloc(1, sizeof **out));
}

int cuEventDestroy_v2(event_t *event) {
  IN_CONTEXT();
  fake_cuda.events--;
  free(event);
  return 0;
}

int cuEventRecord(event_t *event, void *stream) {
  ON_STREAM(stream);
  return ANSWER(event, ((event_t){fake_stream_id(stream), stream_of(stream)->queued}));
}

int cuEventQuery(const event_t *event) {
  IN_CONTEXT();
  return is_done(event) ? 0 : POND_CU_ERROR_NOT_READY;
}

int cuEventSynchronize(const event_t *event) {
  IN_CONTEXT();
  return await(event->stream, event->count);
}

int cuStreamWaitEvent(void *stream, const event_t *event, unsigned flags) {
  ON_STREAM(stream);
  stream_of(stream)->waited_for = event->stream;
  return queue_wait(stream, NULL, event->stream, event->count);
}

/* ---- Pinned memory, and waiting for a word of it ---- */

static struct {
  char *start;
  size_t size;
} pinned[4];

/* The index of the block that holds `address`, or their count. */
static int pinned_at(uintptr_t address) {
  int i = 0;
  while (i < fake_cuda.pinned_blocks && address - (uintptr_t)pinned[i].start >= pinned[i].size) i++;
  return i;
}

int cuMemHostAlloc(void **out, size_t size, unsigned flags) {
  IN_CONTEXT();
  REQUIRE(flags == 2 && fake_cuda.pinned_blocks < 4); /* else the GPU could not read it */
  char *start = malloc(size);
  if (!start) return POND_CU_ERROR_OUT_OF_MEMORY;
  pinned[fake_cuda.pinned_blocks].start = memset(start, 0xEE, size); /* it is not zeroed */
  pinned[fake_cuda.pinned_blocks++].size = size;
  return ANSWER(out, start);
}

int cuMemFreeHost(void *start) {
  IN_CONTEXT();
  int block = pinned_at((uintptr_t)start);
  REQUIRE(block < fake_cuda.pinned_blocks && pinned[block].start == start);
  for (uint64_t id = 0; id < FAKE_STREAMS; id++) await(id, fake_cuda.streams[id].queued);
  pinned[block] = pinned[--fake_cuda.pinned_blocks];
  free(start);
  return 0;
}

int cuStreamWaitValue32_v2(void *stream, uint64_t address, uint32_t value, unsigned flags) {
  ON_STREAM(stream);
  REQUIRE(pinned_at(address) < fake_cuda.pinned_blocks && address % 4 == 0 && flags == 0);
  return queue_wait(stream, (const _Atomic uint32_t *)address, 0, value);
}

/* NOLINTEND(misc-unused-parameters) */
