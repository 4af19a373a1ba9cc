#include "pool/index/range.h"

#include "base/heap.h"

enum { SMALLEST_SLAB = 16 << 10, LARGEST_SLAB = 2 << 20, MOST_CUT_AT_ONCE = 1024 };

/* Slabs double, so that a small pool stays small and a large one gets huge pages. */
static bool add_slab(pond_records_t *records) {
  size_t size = records->slabs ? pond_min(records->bytes, LARGEST_SLAB) : SMALLEST_SLAB;
  pond_range_t *slab = pond_heap_alloc_table(size);
  if (!slab) return false;
  slab->size = size;
  slab->link = records->slabs;
  records->slabs = slab;
  records->bytes += size;
  records->uncut = size / sizeof *slab - 1;
  return true;
}

/* Makes spares of more of the newest slab, and returns how many; 0 if there is no memory. */
static size_t add_spares(pond_records_t *records) {
  if (records->uncut == 0 && !add_slab(records)) return 0;
  pond_range_t *slab = records->slabs, *first = slab + slab->size / sizeof *slab - records->uncut;
  size_t count = pond_min(records->uncut, MOST_CUT_AT_ONCE);
  for (size_t i = count; i-- > 0;) pond_record_drop(records, &first[i]);
  records->uncut -= count;
  if (records->uncut == 0) pond_heap_note_table_filled(slab, slab->size);
  return count;
}

bool pond_records_reserve(pond_records_t *records, size_t count) {
  size_t spare = 0;
  for (pond_range_t *record = records->spare; record && spare < count; record = record->link) {
    spare++;
  }
  for (size_t added; spare < count; spare += added) {
    added = add_spares(records);
    if (added == 0) return false;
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
