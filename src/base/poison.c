#include "base/poison.h"

#include <stddef.h>

/* NOLINTBEGIN(*-reserved-identifier,cert-dcl*) */
__attribute__((weak, visibility("default"))) void __asan_poison_memory_region(
    void const volatile *address, size_t size);
__attribute__((weak, visibility("default"))) void __asan_unpoison_memory_region(
    void const volatile *address, size_t size);
__attribute__((weak, visibility("default"))) void __lsan_register_root_region(const void *address,
                                                                              size_t size);
__attribute__((weak, visibility("default"))) void __lsan_unregister_root_region(const void *address,
                                                                                size_t size);
__attribute__((weak, visibility("default"))) int __sanitizer_get_ownership(
    const volatile void *address);
/* NOLINTEND(*-reserved-identifier,cert-dcl*) */

enum { IS_VALGRIND = 0x1001, MAKE_INACCESSIBLE = 0x4D430000, MAKE_DEFINED = 0x4D430002 };

/* Valgrind takes rotations that add up to nothing as a request. Anywhere else the answer is 0. */
static uint64_t ask_valgrind(uint64_t request, uint64_t address, uint64_t size) {
  volatile uint64_t words[6] = {request, address, size};
#if defined(__x86_64__)
  uint64_t answer = 0;
  __asm__ volatile(
      "rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi; xchgq %%rbx, %%rbx"
      : "+d"(answer)
      : "a"(words)
      : "cc", "memory");
#elif defined(__aarch64__)
  register uint64_t answer __asm__("x3") = 0;
  register volatile uint64_t *at __asm__("x4") = words;
  __asm__ volatile(
      "ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51; ror x12, x12, #61; orr x10, x10, x10"
      : "+r"(answer)
      : "r"(at)
      : "cc", "memory");
#else
  uint64_t answer = 0 * words[0];
#endif
  return answer;
}

bool pond_memory_is_watched(void) {
  return __asan_poison_memory_region || ask_valgrind(IS_VALGRIND, 0, 0);
}

bool pond_malloc_is_watched(void) { return __sanitizer_get_ownership || pond_memory_is_watched(); }

void pond_memory_poison(uint64_t address, uint64_t size) {
  if (__asan_poison_memory_region) __asan_poison_memory_region((void *)address, size);
  ask_valgrind(MAKE_INACCESSIBLE, address, size);
}

void pond_memory_unpoison(uint64_t address, uint64_t size) {
  if (__asan_unpoison_memory_region) __asan_unpoison_memory_region((void *)address, size);
  ask_valgrind(MAKE_DEFINED, address, size);
}

void pond_memory_add_roots(uint64_t address, uint64_t size) {
  if (__lsan_register_root_region) __lsan_register_root_region((void *)address, size);
}

void pond_memory_remove_roots(uint64_t address, uint64_t size) {
  if (__lsan_unregister_root_region) __lsan_unregister_root_region((void *)address, size);
}
