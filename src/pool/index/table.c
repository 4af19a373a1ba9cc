#include "pool/index/table.h"

#include "base/heap.h"

enum { FIRST_BITS = 11 };

static bool create(pond_table_t *table, unsigned shift) {
  size_t size = (size_t)1 << (64 - shift);
  *table = (pond_table_t){pond_heap_alloc_table(size * sizeof(pond_range_t *)), shift, 0, size};
  return table->buckets != NULL;
}

bool pond_table_init(pond_table_t *table) { return create(table, 64 - FIRST_BITS); }

void pond_table_deinit(pond_table_t *table) {
  pond_heap_free_table(table->buckets, table->size * sizeof(pond_range_t *));
}

void pond_table_grow(pond_table_t *table) {
  pond_table_t larger;
  if (!create(&larger, table->shift - 1)) return;
  for (size_t i = 0; i < table->size; i++) {
    for (pond_range_t *block = table->buckets[i], *next; block; block = next) {
      next = block->link;
      pond_table_insert(&larger, block);
    }
  }
  pond_table_deinit(table);
  *table = larger;
}

pond_range_t *pond_table_next(const pond_table_t *table, const pond_range_t *block) {
  if (block && block->link) return block->link;
  pond_range_t **bucket = block ? pond_table_bucket(table, block->address) + 1 : table->buckets;
  for (; bucket < table->buckets + table->size; bucket++) {
    if (*bucket) return *bucket;
  }
  return NULL;
}
