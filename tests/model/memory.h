/* The checker's model of the device's memory: pages, where they are mapped, and who uses each byte.
 *
 * Uses are kept with the physical page, so they follow it when it moves, and meet whoever reaches
 * it through another address. A plain region is a page of any size that stays at one address. Each
 * function checks the rules for the step that it models. */
#ifndef TESTS_RANDOM_MEMORY_H
#define TESTS_RANDOM_MEMORY_H

#include "array.h"
#include "base/bytes.h"
#include "order.h"

#define SMALLEST_PAGE (2 * POND_MIB)

/* What one pool has of the device, in bytes. */
typedef struct {
  uint64_t limit; /* 0 if there is none */
  uint64_t reserved;
  uint64_t held, peak_held;
  uint64_t lingering; /* destroyed, but on a GPU not free until they are unmapped too */
  uint64_t pinned;    /* the pages that live blocks touch */
  uint64_t moved;
} account_t;

typedef struct page_t page_t;
typedef struct mapping_t mapping_t;
typedef struct reservation_t reservation_t;

typedef struct {
  const order_t *order;
  ARRAY(reservation_t) reservations;
  ARRAY(page_t *) pages;     /* by name; NULL once gone */
  ARRAY(mapping_t) mappings; /* by address */
  uint64_t held, largest_page;
} memory_t;

/* Expects that everything has been given back. */
void memory_finish(memory_t *memory);

/* The driver's calls, each after it has succeeded. */
void memory_reserve(memory_t *memory, account_t *account, uint64_t address, uint64_t size);
void memory_unreserve(memory_t *memory, uint64_t address, uint64_t size);
uint64_t memory_create(memory_t *memory, account_t *account, uint64_t size); /* names the page */
void memory_destroy(memory_t *memory, uint64_t name, uint64_t size);
void memory_map(memory_t *memory, uint64_t address, uint64_t size, uint64_t name);
void memory_grant(memory_t *memory, uint64_t address, uint64_t size);
void memory_unmap(memory_t *memory, uint64_t address, uint64_t size);
void memory_obtain_region(memory_t *memory, account_t *account, uint64_t address, uint64_t size);
void memory_return_region(memory_t *memory, uint64_t address, uint64_t size);

/* Expects that work queued on `lane` from now on may use these bytes, and is alone in that. */
void memory_expect_usable(memory_t *memory, uint64_t address, uint64_t size, const lane_t *lane);

/* A block begins and ends. The first returns the size of the largest mapped page under it. */
uint64_t memory_occupy(memory_t *memory, uint64_t address, uint64_t size);
void memory_vacate(memory_t *memory, uint64_t address, uint64_t size);

/* Notes that these bytes are used by the work up to `moment`. */
void memory_use(memory_t *memory, uint64_t address, uint64_t size, moment_t moment);

/* Takes back the last `count` calls of memory_use(), which were all for these bytes. */
void memory_retract(memory_t *memory, uint64_t address, uint64_t size, size_t count);

/* A pool merges adjoining idle ranges, and the result waits for the later work. This lets the idle
 * pages around these bytes be in doubt for as long as any of them is. It excuses a wait or a page
 * that a trim leaves; it has no part in judging safety, nor a refusal of a request that may wait.
 */
void memory_allow_merging(memory_t *memory, uint64_t address, uint64_t size);

/* The bytes of the pages that no live block touches, but that unfinished work may be using. */
uint64_t memory_in_doubt(const memory_t *memory, const account_t *account);

#endif
