/* The table of live blocks by address: a hash table chained through the records themselves. */
#ifndef POND_POOL_INDEX_TABLE_H
#define POND_POOL_INDEX_TABLE_H

#include "pool/index/range.h"

typedef struct {
  pond_range_t **buckets;
  unsigned shift; /* 64 less the power of two that `size` is */
  size_t count, size;
} pond_table_t;

bool pond_table_init(pond_table_t *table);
void pond_table_deinit(pond_table_t *table);

/* Doubles the buckets. Without memory for that, the table only gets slower. */
void pond_table_grow(pond_table_t *table);

POND_INLINE bool pond_table_is_full(const pond_table_t *table) {
  return 2 * table->count >= table->size;
}

POND_INLINE pond_range_t **pond_table_bucket(const pond_table_t *table, uint64_t address) {
  return &table->buckets[(address * UINT64_C(0x9e3779b97f4a7c15)) >> table->shift];
}

/* The link that points at the block which starts at `address`, or at NULL if none does. */
POND_INLINE pond_range_t **pond_table_find(const pond_table_t *table, uint64_t address) {
  pond_range_t **link = pond_table_bucket(table, address);
  while (*link && POND_UNLIKELY((*link)->address != address)) link = &(*link)->link;
  return link;
}

POND_INLINE void pond_table_insert(pond_table_t *table, pond_range_t *block) {
  POND_ASSERT(block->state == POND_RANGE_LIVE && !*pond_table_find(table, block->address));
  pond_range_t **bucket = pond_table_bucket(table, block->address);
  block->link = *bucket;
  *bucket = block;
  table->count++;
}

POND_INLINE void pond_table_remove(pond_table_t *table, pond_range_t **link) {
  *link = (*link)->link;
  table->count--;
}

/* Walks the blocks, in no particular order. Pass NULL to get the first. */
pond_range_t *pond_table_next(const pond_table_t *table, const pond_range_t *block);

#define POND_EACH_BLOCK(block, table) \
  for (pond_range_t * (block) = NULL; ((block) = pond_table_next(table, block));)

#endif
