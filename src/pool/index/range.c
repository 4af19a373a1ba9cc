#include "pool/index/range.h"

#include "base/heap.h"

enum { SMALLEST_SLAB = 16 << 10, LARGEST_SLAB = 2 << 20 };

/* Slabs double, so that a small pool stays small and a large one gets huge pages. */
static bool add_slab(pond_records_t *records) {
  size_t size = records->slabs ? pond_min(records->bytes, LARGEST_SLAB) : SMALLEST_SLAB;
  pond_range_t *slab = pond_heap_alloc_table(size);
  if (!slab) return false;
  slab->size = size;
  slab->link = records->slabs;
  records->slabs = slab;
  records->bytes += size;
  for (size_t i = size / sizeof *slab - 1; i > 0; i--) pond_record_drop(records, &slab[i]);
  return true;
}

bool pond_records_reserve(pond_records_t *records, size_t count) {
  size_t spare = 0;
  for (pond_range_t *record = records->spare; record && spare < count; record = record->link) {
    spare++;
  }
  for (; spare < count; spare += records->slabs->size / sizeof(pond_range_t) - 1) {
    if (!add_slab(records)) return false;
  }
  return true;
}

void pond_records_clear(pond_records_t *records) {
  for (pond_range_t *slab = records->slabs, *next; slab; slab = next) {
    next = slab->link;
    pond_heap_free_table(slab, slab->size);
  }
  *records = (pond_records_t){0};
}
