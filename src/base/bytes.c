#include "base/bytes.h"

#include <stdio.h>

pond_bytes_text_t pond_bytes(uint64_t n) {
  pond_bytes_text_t out;
  if (n < 1024) {
    snprintf(out.text, sizeof out.text, "%u byte%s", (unsigned)n, n == 1 ? "" : "s");
    return out;
  }
  unsigned power = pond_highest_bit(n) / 10;
  double scaled = (double)n / (double)(UINT64_C(1) << (10 * power));
  snprintf(out.text, sizeof out.text, "%.2f %ciB", scaled, " KMGTPE"[power]);
  return out;
}
