/* The table of live blocks by their first address: a map whose nodes are the records themselves. It
 * is kept at most half full, so that a lookup seldom reads another block's record. */
#ifndef POND_POOL_INDEX_TABLE_H
#define POND_POOL_INDEX_TABLE_H

#include "pool/index/range.h"

typedef pond_map_t pond_table_t;

static inline bool pond_table_init(pond_table_t *table) { return pond_map_reserve(table, 2048); }

/* Whether pond_table_grow() has anything to do. */
POND_INLINE bool pond_table_is_full(const pond_table_t *table) {
  return 2 * table->count >= table->size || table->old_left;
}

/* Takes a step in doubling the buckets. Without memory for that, the table only gets slower. */
static inline void pond_table_grow(pond_table_t *table) {
  pond_map_reserve(table, table->count + 1);
}

/* The block that starts at `address`, or NULL. */
POND_INLINE pond_range_t *pond_table_find(const pond_table_t *table, uint64_t address) {
  pond_map_node_t *node = *pond_map_bucket(table, address); /* it always has buckets */
  while (node && POND_UNLIKELY(node->hash != address)) node = node->next;
  return (pond_range_t *)node;
}

/* Walks the blocks, in no particular order. It is two loops, so `break` does not leave it. */
#define POND_EACH_BLOCK(block, table)                                                     \
  for (size_t bucket = 0; bucket < pond_map_chain_count(table); bucket++)                 \
    for (pond_range_t * (block) = (pond_range_t *)pond_map_chain(table, bucket); (block); \
         (block) = (pond_range_t *)(block)->by_address.next)

#endif
