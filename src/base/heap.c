#include "base/heap.h"

#include <stdlib.h>
#include <string.h>

#include "base/bytes.h"
#include "base/status.h"
#include "base/vm.h"

enum { CACHE_LINE = 64, LARGEST_CACHED = 1024 };

static void *checked(void *memory, size_t size) {
  if (!memory) {
    pond_error_set("The host has no memory for %s of millpond's records.", pond_bytes(size).text);
  }
  return memory;
}

/* glibc's calloc() passes over the per-thread cache that makes small blocks fast. The compiler
 * would turn malloc() and memset() back into it, so the build tells it not to. */
void *pond_heap_alloc(size_t size) {
  if (size > LARGEST_CACHED) return checked(calloc(1, size), size);
  void *memory = malloc(size);
  return checked(memory ? memset(memory, 0, size) : NULL, size);
}

void pond_heap_free(void *memory) { free(memory); }

void *pond_heap_alloc_table(size_t size) {
  if (size < POND_VM_HUGE_PAGE) {
    void *memory = aligned_alloc(CACHE_LINE, pond_round_up(size, CACHE_LINE));
    return checked(memory ? memset(memory, 0, size) : NULL, size);
  }
  size = pond_round_up(size, POND_VM_HUGE_PAGE);
  void *memory = pond_vm_reserve(size, POND_VM_HUGE_PAGE);
  if (memory && !pond_vm_commit(memory, size)) {
    pond_vm_unreserve(memory, size);
    memory = NULL;
  }
  if (memory) pond_vm_prefer_huge_pages(memory, size);
  return checked(memory, size);
}

void pond_heap_free_table(void *memory, size_t size) {
  if (size < POND_VM_HUGE_PAGE) {
    free(memory);
  } else {
    pond_vm_unreserve(memory, pond_round_up(size, POND_VM_HUGE_PAGE));
  }
}
