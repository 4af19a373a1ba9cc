#include "pool/cache/slots.h"

#include "base/heap.h"

enum {
  FIRST_CAPACITY = 32,
  GROWTH = 4,
  MOST_SLOTS = 1 << 15,
  BUCKETS_PER_SLOT = 32, /* so that a search seldom reads another block's slot */
};

static size_t bytes_for(size_t capacity) {
  return capacity * (sizeof(pond_slot_t) + BUCKETS_PER_SLOT * sizeof(uint16_t));
}

size_t pond_slots_bytes(const pond_slots_t *slots) { return bytes_for(slots->capacity); }

static void enter(pond_slot_table_t *table, pond_slot_t *slot) {
  _Atomic uint16_t *bucket = pond_bucket_of(table, pond_slot_address(slot));
  atomic_store_explicit(&slot->next_in_bucket, *bucket, memory_order_release);
  atomic_store_explicit(bucket, (uint16_t)(slot - table->at), memory_order_release);
}

static void make_spare(pond_slots_t *slots, pond_slot_t *slot) {
  slot->next = slots->spare;
  slots->spare = slot;
}

pond_slot_t *pond_slot_add(pond_slots_t *slots, pond_range_t *block) {
  pond_slot_t *slot = slots->spare;
  POND_ASSERT(slot && slot->mark == 0);
  slots->spare = slot->next;
  slot->block = block;
  slot->size = (uint32_t)block->size;
  atomic_store_explicit(&slot->address, block->address, memory_order_relaxed);
  enter(&slots->table, slot);
  return slot;
}

void pond_slot_remove(pond_slots_t *slots, pond_slot_t *slot) {
  pond_slot_table_t *table = &slots->table;
  _Atomic uint16_t *link = pond_bucket_of(table, pond_slot_address(slot));
  while (&table->at[*link] != slot) link = &table->at[*link].next_in_bucket;
  atomic_store_explicit(link, slot->next_in_bucket, memory_order_release);
  atomic_store_explicit(&slot->address, 0, memory_order_relaxed);
  make_spare(slots, slot);
}

bool pond_slots_grow(pond_slots_t *slots) {
  size_t capacity = slots->capacity ? GROWTH * slots->capacity : FIRST_CAPACITY;
  pond_slot_t *at = capacity <= MOST_SLOTS ? pond_heap_alloc_table(bytes_for(capacity)) : NULL;
  if (!at) return false;
  if (slots->capacity) memcpy(at, slots->table.at, slots->capacity * sizeof *at);
  pond_slots_clear(slots);
  uint32_t count = (uint32_t)capacity * BUCKETS_PER_SLOT;
  slots->table =
      (pond_slot_table_t){at, (void *)(at + capacity), count - 1, pond_lowest_bit(count)};
  slots->capacity = capacity;
  for (pond_slot_t *slot = at + capacity - 1; slot > at; slot--) {
    if (pond_slot_address(slot)) {
      enter(&slots->table, slot);
    } else {
      make_spare(slots, slot);
    }
  }
  return true;
}

void pond_slots_clear(pond_slots_t *slots) {
  pond_heap_free_table(slots->table.at, bytes_for(slots->capacity));
  *slots = (pond_slots_t){0};
}
