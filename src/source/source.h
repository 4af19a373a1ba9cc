/* Where a pool's memory comes from: addresses, and pages to put behind them.
 *
 * This is all that the pool knows of memory. The calls work on runs of equal pages, may be made
 * concurrently on different runs, and can be slow. A shortage is POND_OUT_OF_MEMORY. */
#ifndef POND_SOURCE_SOURCE_H
#define POND_SOURCE_SOURCE_H

#include "device/backend.h"

typedef struct {
  pond_device_t *device; /* borrowed */
  const pond_device_traits_t *traits;
} pond_source_t;

void pond_source_init(pond_source_t *source, pond_device_t *device);

pond_status_t pond_source_reserve(pond_source_t *source, uint64_t page_size, uint64_t size,
                                  uint64_t *out_address);
void pond_source_unreserve(pond_source_t *source, uint64_t address, uint64_t size);

/* Creates all `count` pages or none. `out_possible` is how many there was room for. */
pond_status_t pond_source_create(pond_source_t *source, uint64_t page_size, pond_page_t *pages,
                                 size_t count, size_t *out_possible);
void pond_source_destroy(pond_source_t *source, uint64_t page_size, const pond_page_t *pages,
                         size_t count);

/* Makes pages usable from `address` on. They may be new, or idle at another address, which the
 * caller unmaps later. After a failure too, the caller must unmap the first `out_mapped` bytes. */
pond_status_t pond_source_map(pond_source_t *source, uint64_t address, uint64_t page_size,
                              pond_page_t *pages, size_t count, uint64_t *out_mapped);
pond_status_t pond_source_unmap(pond_source_t *source, uint64_t address, uint64_t size);

#endif
