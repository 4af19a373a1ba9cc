#ifndef POND_TESTS_FUZZ_FUZZ_H
#define POND_TESTS_FUZZ_FUZZ_H

#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

#define must_hold(claim) ((claim) ? (void)0 : abort())

static inline char *as_text(const uint8_t *data, size_t size) {
  char *text = calloc(1, size + 1);
  must_hold(text);
  return memcpy(text, data, size);
}

#endif
