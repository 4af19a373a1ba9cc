/* Counts what the heap and threads' states map, and makes that fail. Include it once, and link with
 * pond_vm_map and pond_vm_unreserve wrapped. */
#ifndef POND_TESTS_BASE_VM_SPY_H
#define POND_TESTS_BASE_VM_SPY_H

#include <stdatomic.h>

#include "base/vm.h"

static atomic_size_t mapped_bytes, map_calls;
static atomic_bool maps_fail;

__typeof__(pond_vm_map) real_map __asm__("__real_pond_vm_map");
__typeof__(pond_vm_map) spy_map __asm__("__wrap_pond_vm_map");
__typeof__(pond_vm_unreserve) real_unreserve __asm__("__real_pond_vm_unreserve");
__typeof__(pond_vm_unreserve) spy_unreserve __asm__("__wrap_pond_vm_unreserve");

void *spy_map(size_t size) {
  void *address = maps_fail ? NULL : real_map(size);
  if (address) mapped_bytes += size;
  map_calls++;
  return address;
}

void spy_unreserve(void *address, size_t size) {
  mapped_bytes -= size;
  real_unreserve(address, size);
}

#endif
