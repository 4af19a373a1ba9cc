/* Three bitmaps, whose bits stand for a zone of 16 GiB, a span of 2 MiB and a page of 4 KiB. A
 * range is cut into the largest aligned pieces, so even a huge one sets few bits, and an address is
 * in the map if any of its three bits is set.
 *
 * The two finer bitmaps exist only for zones in which a range has begun or ended. Such a table
 * takes 516 KiB of addresses, of which only the pages with set bits become resident. It is never
 * freed, since a reader may be looking at it. */
#include "base/address_map.h"

#include <errno.h>
#include <stdatomic.h>

#include "base/bytes.h"
#include "base/vm.h"

/* Linux maps nothing at a higher address unless it is asked to. */
#define END_ADDRESS (UINT64_C(1) << 48)
#define ZONE (UINT64_C(1) << 34)
#define SPAN (UINT64_C(1) << 21)
#define PAGE (UINT64_C(1) << 12)

typedef _Atomic uint64_t word_t;

typedef struct {
  word_t spans[ZONE / SPAN / 64];
  word_t pages[ZONE / PAGE / 64];
} table_t;

static word_t zones[END_ADDRESS / ZONE / 64];
static _Atomic(table_t *) tables[END_ADDRESS / ZONE];

static bool is_set(const word_t *bitmap, uint64_t bit) {
  return atomic_load_explicit(&bitmap[bit / 64], memory_order_acquire) >> (bit % 64) & 1;
}

bool pond_address_map_contains(uint64_t address) {
  if (address >= END_ADDRESS) return false;
  if (is_set(zones, address / ZONE)) return true;
  const table_t *table = atomic_load_explicit(&tables[address / ZONE], memory_order_acquire);
  return table && (is_set(table->spans, address % ZONE / SPAN) ||
                   is_set(table->pages, address % ZONE / PAGE));
}

/* Makes sure that a range can begin or end at `edge`. */
static bool prepare_edge(uint64_t edge) {
  if (edge % ZONE == 0 || atomic_load(&tables[edge / ZONE])) return true;
  size_t size = pond_round_up(sizeof(table_t), pond_vm_page_size());
  table_t *table = pond_vm_reserve(size, pond_vm_page_size()), *none = NULL;
  if (!table) return false;
  bool usable = pond_vm_commit(table, size);
  if (!usable || !atomic_compare_exchange_strong(&tables[edge / ZONE], &none, table)) {
    pond_vm_unreserve(table, size);
  }
  return usable;
}

/* Ranges do not overlap, but two may share a word. */
static void change_bit(word_t *bitmap, uint64_t bit, bool value) {
  uint64_t mask = UINT64_C(1) << (bit % 64);
  if (value) {
    atomic_fetch_or(&bitmap[bit / 64], mask);
  } else {
    atomic_fetch_and(&bitmap[bit / 64], ~mask);
  }
}

/* Changes the bit of the largest piece that begins at `start`, and returns the piece's size. */
static uint64_t change_piece(uint64_t start, uint64_t end, bool value) {
  /* A zone that was entered bit by bit, as a range grew, has to leave in the same way. */
  if (start % ZONE == 0 && end - start >= ZONE && (value || is_set(zones, start / ZONE))) {
    change_bit(zones, start / ZONE, value);
    return ZONE;
  }
  table_t *table = atomic_load(&tables[start / ZONE]);
  if (start % SPAN == 0 && end - start >= SPAN) {
    change_bit(table->spans, start % ZONE / SPAN, value);
    return SPAN;
  }
  change_bit(table->pages, start % ZONE / PAGE, value);
  return PAGE;
}

static void change_range(uint64_t start, uint64_t end, bool value) {
  while (start < end) start += change_piece(start, end, value);
}

bool pond_address_map_add(uint64_t start, uint64_t size) {
  if (size > pond_excess(END_ADDRESS, start)) {
    errno = ENOMEM;
    return false;
  }
  if (!prepare_edge(start) || !prepare_edge(start + size)) return false;
  change_range(start, start + size, true);
  return true;
}

/* A zone's bit is cleared only once those of its spans are set, so a reader sees no change. */
bool pond_address_map_split(uint64_t address) {
  if (address % ZONE == 0 || !is_set(zones, address / ZONE)) return true;
  if (!prepare_edge(address)) return false;
  uint64_t start = pond_round_down(address, ZONE);
  change_range(start, address, true);
  change_range(address, start + ZONE, true);
  change_bit(zones, address / ZONE, false);
  return true;
}

void pond_address_map_remove(uint64_t start, uint64_t size) {
  change_range(start, start + size, false);
}
