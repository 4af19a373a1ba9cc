#include "memory.h"

#include <string.h>

#include "breach.h"

struct reservation_t {
  uint64_t address, size;
  account_t *account;
};

/* Some bytes of a page, as reached through one of its addresses. */
typedef struct {
  uint64_t from, to; /* offsets in the page */
  uint64_t through;  /* the address of the mapping */
  moment_t until;    /* has no lane while this is a live block */
} use_t;

/* For each lane, the latest moment that a pool may be waiting for. */
typedef ARRAY(moment_t) doubts_t;

struct page_t {
  uint64_t name, size;
  account_t *account;
  unsigned mappings, blocks;
  bool is_region, ever_mapped, destroyed;
  ARRAY(use_t) uses;
  doubts_t doubts;
};

struct mapping_t {
  uint64_t address;
  page_t *page;
  bool granted;
};

static bool is_block(const use_t *use) { return !use->until.lane; }

static uint64_t mapping_end(const mapping_t *mapping) {
  return mapping->address + mapping->page->size;
}

/* The index of the first mapping that ends after `address`. */
static size_t first_mapping(const memory_t *memory, uint64_t address) {
  size_t low = 0, high = memory->mappings.count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (mapping_end(&memory->mappings.items[middle]) > address) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

static bool any_mapped(const memory_t *memory, uint64_t address, uint64_t size) {
  size_t i = first_mapping(memory, address);
  return i < memory->mappings.count && memory->mappings.items[i].address < address + size;
}

/* The mappings that cover some addresses without a gap. If there is one, the run is empty. */
typedef struct {
  mapping_t *first;
  size_t count;
} run_t;

static run_t find_run(const memory_t *memory, uint64_t address, uint64_t size) {
  size_t first = first_mapping(memory, address), end = first;
  for (uint64_t at = address; at < address + size;
       at = mapping_end(&memory->mappings.items[end++])) {
    bool mapped = end < memory->mappings.count && memory->mappings.items[end].address <= at;
    if (!HOLDS(RULE_DRIVER, mapped, "%#" PRIx64 " is not mapped", at)) return (run_t){0};
  }
  return end > first ? (run_t){&memory->mappings.items[first], end - first} : (run_t){0};
}

static run_t find_whole_run(const memory_t *memory, uint64_t address, uint64_t size) {
  run_t run = find_run(memory, address, size);
  bool whole = run.count && run.first->address == address &&
               mapping_end(&run.first[run.count - 1]) == address + size;
  EXPECT(RULE_DRIVER, whole, "%" PRIu64 " bytes at %#" PRIx64 " are not whole pages", size,
         address);
  return run;
}

/* ---- Addresses ---- */

static reservation_t *find_reservation(const memory_t *memory, uint64_t address, uint64_t size) {
  for (size_t i = 0; i < memory->reservations.count; i++) {
    reservation_t *found = &memory->reservations.items[i];
    if (found->address <= address && address + size <= found->address + found->size) return found;
  }
  breach_note(RULE_DRIVER, "%#" PRIx64 " is not reserved", address);
  return NULL;
}

void memory_reserve(memory_t *memory, account_t *account, uint64_t address, uint64_t size) {
  ARRAY_PUSH(memory->reservations, ((reservation_t){address, size, account}));
  account->reserved += size;
}

void memory_unreserve(memory_t *memory, uint64_t address, uint64_t size) {
  reservation_t *reservation = find_reservation(memory, address, size);
  if (!reservation) return;
  EXPECT(RULE_DRIVER, reservation->size == size, "part of a reservation was given back");
  EXPECT(RULE_DRIVER, !any_mapped(memory, address, size), "mapped addresses were given back");
  reservation->account->reserved -= size;
  ARRAY_REMOVE(memory->reservations, reservation - memory->reservations.items);
}

/* ---- Pages ---- */

static page_t *find_page(const memory_t *memory, uint64_t name, uint64_t size) {
  page_t *page = name < memory->pages.count ? memory->pages.items[name] : NULL;
  if (page && page->size == size && !page->destroyed) return page;
  breach_note(RULE_DRIVER, "there is no page %" PRIu64 " of %" PRIu64 " bytes", name, size);
  return NULL;
}

static void free_page(page_t *page) {
  free(page->uses.items);
  free(page->doubts.items);
  free(page);
}

static void drop_if_unreachable(memory_t *memory, page_t *page) {
  if (!page->destroyed || page->mappings) return;
  page->account->lingering -= page->size;
  memory->pages.items[page->name] = NULL;
  free_page(page);
}

static void expect_over(const memory_t *memory, const use_t *use, const char *fate) {
  uint64_t address = use->through + use->from;
  if (!HOLDS(RULE_ORDER, !is_block(use), "the live block at %#" PRIx64 " was %s", address, fate)) {
    return;
  }
  EXPECT(RULE_ORDER, order_finished(memory->order, use->until),
         "%#" PRIx64 " was %s before tick %u of lane %u was known to be over", address, fate,
         use->until.tick, use->until.lane->index);
}

static page_t *add_page(memory_t *memory, account_t *account, uint64_t size) {
  page_t *page = allocate_zeroed(sizeof *page);
  *page = (page_t){.name = memory->pages.count, .size = size, .account = account};
  ARRAY_PUSH(memory->pages, page); /* NOLINT(bugprone-sizeof-expression): they are pointers */
  memory->held += size;
  account->held += size;
  account->peak_held = pond_max(account->peak_held, account->held);
  uint64_t taken = account->held + account->lingering;
  EXPECT(RULE_API, !account->limit || taken <= account->limit,
         "%" PRIu64 " bytes are held under a limit of %" PRIu64, taken, account->limit);
  return page;
}

uint64_t memory_create(memory_t *memory, account_t *account, uint64_t size) {
  memory->largest_page = pond_max(memory->largest_page, size);
  return add_page(memory, account, size)->name;
}

void memory_destroy(memory_t *memory, uint64_t name, uint64_t size) {
  page_t *page = find_page(memory, name, size);
  if (!page) return;
  for (size_t i = 0; i < page->uses.count; i++) {
    expect_over(memory, &page->uses.items[i], "destroyed");
  }
  page->destroyed = true;
  memory->held -= size;
  page->account->held -= size;
  page->account->lingering += size;
  drop_if_unreachable(memory, page);
}

static void add_mapping(memory_t *memory, uint64_t address, page_t *page) {
  uint64_t size = page->size;
  if (!HOLDS(RULE_DRIVER, !any_mapped(memory, address, size), "%#" PRIx64 " is mapped twice",
             address)) {
    return;
  }
  if (page->ever_mapped) page->account->moved += size;
  page->ever_mapped = true;
  page->mappings++;

  size_t index = first_mapping(memory, address), later = memory->mappings.count - index;
  ARRAY_PUSH(memory->mappings, (mapping_t){0});
  mapping_t *mapping = &memory->mappings.items[index];
  memmove(mapping + 1, mapping, later * sizeof *mapping);
  *mapping = (mapping_t){.address = address, .page = page};
}

void memory_map(memory_t *memory, uint64_t address, uint64_t size, uint64_t name) {
  page_t *page = find_page(memory, name, size);
  reservation_t *reservation = find_reservation(memory, address, size);
  if (!page || !reservation) return;
  EXPECT(RULE_DRIVER, reservation->account == page->account, "a page went to another pool");
  EXPECT(RULE_DRIVER, address % SMALLEST_PAGE == 0, "%#" PRIx64 " is no place for a page", address);
  add_mapping(memory, address, page);
}

void memory_grant(memory_t *memory, uint64_t address, uint64_t size) {
  run_t run = find_whole_run(memory, address, size);
  for (size_t i = 0; i < run.count; i++) run.first[i].granted = true;
}

void memory_unmap(memory_t *memory, uint64_t address, uint64_t size) {
  run_t run = find_whole_run(memory, address, size);
  if (!run.count) return;
  for (size_t i = 0; i < run.count; i++) {
    page_t *page = run.first[i].page;
    for (size_t j = 0; j < page->uses.count; j++) {
      const use_t *use = &page->uses.items[j];
      if (use->through == run.first[i].address) expect_over(memory, use, "unmapped");
    }
    page->mappings--;
    drop_if_unreachable(memory, page);
  }
  memory->mappings.count -= run.count;
  size_t later = memory->mappings.count - (size_t)(run.first - memory->mappings.items);
  memmove(run.first, run.first + run.count, later * sizeof *run.first);
}

void memory_obtain_region(memory_t *memory, account_t *account, uint64_t address, uint64_t size) {
  page_t *page = add_page(memory, account, size);
  page->is_region = true;
  account->reserved += size;
  add_mapping(memory, address, page);
  memory_grant(memory, address, size);
}

void memory_return_region(memory_t *memory, uint64_t address, uint64_t size) {
  run_t run = find_whole_run(memory, address, size);
  if (!HOLDS(RULE_DRIVER, run.count == 1 && run.first->page->is_region, "%#" PRIx64 " is no region",
             address)) {
    return;
  }
  page_t *page = run.first->page;
  page->account->reserved -= size;
  memory_unmap(memory, address, size);
  memory_destroy(memory, page->name, size);
}

void memory_finish(memory_t *memory) {
  EXPECT(RULE_DRIVER, !memory->held, "%" PRIu64 " bytes of pages leaked", memory->held);
  EXPECT(RULE_DRIVER, !memory->reservations.count, "addresses leaked");
  for (size_t i = 0; i < memory->pages.count; i++) {
    if (memory->pages.items[i]) free_page(memory->pages.items[i]);
  }
  free(memory->pages.items);
  free(memory->mappings.items);
  free(memory->reservations.items);
}

/* ---- Uses ---- */

/* The part of some addresses that falls in one mapping. */
static use_t part_in(const mapping_t *mapping, uint64_t address, uint64_t size) {
  return (use_t){.from = pond_excess(address, mapping->address),
                 .to = pond_min(address + size - mapping->address, mapping->page->size),
                 .through = mapping->address};
}

static void forget_past_uses(const memory_t *memory, page_t *page) {
  for (size_t i = page->uses.count; i-- > 0;) {
    moment_t until = page->uses.items[i].until;
    if (until.lane && order_finished(memory->order, until)) ARRAY_REMOVE(page->uses, i);
  }
}

static void expect_follows(const memory_t *memory, use_t part, const lane_t *lane,
                           const use_t *earlier) {
  if (earlier->to <= part.from || part.to <= earlier->from) return;
  uint64_t offset = pond_max(part.from, earlier->from);
  if (!HOLDS(RULE_ORDER, !is_block(earlier), "%#" PRIx64 " is the live byte at %#" PRIx64,
             part.through + offset, earlier->through + offset)) {
    return;
  }
  EXPECT(RULE_ORDER, order_precedes(memory->order, earlier->until, lane),
         "lane %u got %#" PRIx64 ", which tick %u of lane %u may still use as %#" PRIx64,
         lane->index, part.through + offset, earlier->until.tick, earlier->until.lane->index,
         earlier->through + offset);
}

void memory_expect_usable(memory_t *memory, uint64_t address, uint64_t size, const lane_t *lane) {
  run_t run = find_run(memory, address, size);
  for (size_t i = 0; i < run.count; i++) {
    page_t *page = run.first[i].page;
    use_t part = part_in(&run.first[i], address, size);
    EXPECT(RULE_DRIVER, run.first[i].granted && !page->destroyed,
           "the page at %#" PRIx64 " is not writable", part.through);
    forget_past_uses(memory, page);
    for (size_t j = 0; j < page->uses.count; j++) {
      expect_follows(memory, part, lane, &page->uses.items[j]);
    }
  }
}

uint64_t memory_occupy(memory_t *memory, uint64_t address, uint64_t size) {
  run_t run = find_run(memory, address, size);
  uint64_t largest = 0;
  for (size_t i = 0; i < run.count; i++) {
    page_t *page = run.first[i].page;
    EXPECT(RULE_DRIVER, !page->is_region || run.count == 1, "a block reaches out of its region");
    if (!page->is_region) largest = pond_max(largest, page->size);
    ARRAY_PUSH(page->uses, part_in(&run.first[i], address, size));
    if (page->blocks++ == 0) page->account->pinned += page->size;
  }
  return largest;
}

void memory_vacate(memory_t *memory, uint64_t address, uint64_t size) {
  run_t run = find_run(memory, address, size);
  for (size_t i = 0; i < run.count; i++) {
    page_t *page = run.first[i].page;
    use_t part = part_in(&run.first[i], address, size);
    for (size_t j = 0; j < page->uses.count; j++) {
      const use_t *use = &page->uses.items[j];
      if (!is_block(use) || use->through != part.through || use->from != part.from) continue;
      ARRAY_REMOVE(page->uses, j);
      if (--page->blocks == 0) page->account->pinned -= page->size;
      break;
    }
  }
}

static void add_doubt(doubts_t *doubts, moment_t moment) {
  if (moment_witnessed(moment)) return;
  for (size_t i = 0; i < doubts->count; i++) {
    if (doubts->items[i].lane != moment.lane) continue;
    if (doubts->items[i].date < moment.date) doubts->items[i] = moment;
    return;
  }
  ARRAY_PUSH(*doubts, moment);
}

void memory_use(memory_t *memory, uint64_t address, uint64_t size, moment_t moment) {
  run_t run = find_run(memory, address, size);
  for (size_t i = 0; i < run.count; i++) {
    use_t part = part_in(&run.first[i], address, size);
    part.until = moment;
    ARRAY_PUSH(run.first[i].page->uses, part);
    add_doubt(&run.first[i].page->doubts, moment);
  }
}

void memory_retract(memory_t *memory, uint64_t address, uint64_t size, size_t count) {
  run_t run = find_run(memory, address, size);
  for (size_t i = 0; i < run.count; i++) run.first[i].page->uses.count -= count;
}

/* ---- Doubt ---- */

/* Whether the mapping has no live block between two addresses. */
static bool is_idle(const mapping_t *mapping, uint64_t from, uint64_t to) {
  const page_t *page = mapping->page;
  for (size_t i = 0; page->blocks && i < page->uses.count; i++) {
    const use_t *use = &page->uses.items[i];
    if (is_block(use) && use->through + use->from < to && from < use->through + use->to)
      return false;
  }
  return true;
}

static void add_doubts(doubts_t *doubts, const doubts_t *more) {
  for (size_t i = 0; i < more->count; i++) add_doubt(doubts, more->items[i]);
}

void memory_allow_merging(memory_t *memory, uint64_t address, uint64_t size) {
  run_t run = find_run(memory, address, size);
  if (!run.count) return;
  mapping_t *first = run.first, *last = first + run.count - 1;
  const mapping_t *lowest = memory->mappings.items, *highest = lowest + memory->mappings.count - 1;
  while (first > lowest && mapping_end(first - 1) == first->address && is_idle(first, 0, address)) {
    first--;
  }
  while (last < highest && mapping_end(last) == last[1].address &&
         is_idle(last, address + size, UINT64_MAX)) {
    last++;
  }
  doubts_t all = {0};
  for (mapping_t *each = first; each <= last; each++) add_doubts(&all, &each->page->doubts);
  for (mapping_t *each = first; each <= last; each++) add_doubts(&each->page->doubts, &all);
  free(all.items);
}

uint64_t memory_in_doubt(const memory_t *memory, const account_t *account) {
  uint64_t bytes = 0;
  for (size_t name = 0; name < memory->pages.count; name++) {
    const page_t *page = memory->pages.items[name];
    if (!page || page->account != account || page->blocks || page->destroyed) continue;
    size_t i = 0;
    while (i < page->doubts.count && !moment_in_doubt(page->doubts.items[i])) i++;
    if (i < page->doubts.count) bytes += page->size;
  }
  return bytes;
}
