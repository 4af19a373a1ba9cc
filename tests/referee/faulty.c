/* A contestant that maps a page for each block, and commits the fault that $FAULT names. */
#include <cuda.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "referee/contestant.h"

enum { PAGE = 2 << 20 };

static const CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                               .location.type = CU_MEM_LOCATION_TYPE_DEVICE};
static const CUmemAccessDesc writable = {.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
                                         .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
static CUmemGenericAllocationHandle page;
static CUdeviceptr previous;

static bool fault(const char *name) {
  const char *chosen = getenv("FAULT");
  return chosen && strcmp(chosen, name) == 0;
}

int contestant_create(size_t capacity) {
  (void)capacity;
  return 0;
}

void *contestant_alloc(size_t bytes, void *stream) {
  (void)bytes, (void)stream;
  if (fault("crash")) abort();
  if (previous && fault("overlap")) return (void *)(previous + 256);
  if (previous && fault("unmap")) cuMemUnmap(previous, PAGE);
  if (fault("misuse")) cuMemRelease(0);
  if (!(previous && fault("alias")) && cuMemCreate(&page, PAGE, &properties, 0)) return NULL;
  CUdeviceptr address;
  cuMemAddressReserve(&address, PAGE, 0, 0, 0);
  cuMemMap(address, PAGE, 0, page, 0);
  if (!fault("alias") && !fault("leak")) cuMemRelease(page);
  if (!fault("no-access")) cuMemSetAccess(address, PAGE, &writable, 1);
  previous = address;
  return (void *)(address + (fault("misalign") ? 8 : fault("overrun") ? PAGE - 256 : 0));
}

void contestant_free(void *ptr, size_t bytes, void *stream) {
  (void)bytes, (void)stream;
  cuMemUnmap((CUdeviceptr)ptr, PAGE);
  cuMemAddressFree((CUdeviceptr)ptr, PAGE);
}

void contestant_destroy(void) {}
