#include "size.h"

#include <inttypes.h>
#include <stdio.h>

size_text_t size_format(uint64_t bytes) {
  size_text_t out;
  if (bytes < 1024) {
    snprintf(out.text, sizeof out.text, "%" PRIu64 " B", bytes);
    return out;
  }
  const char *prefix = "KMGTPE";
  double value = (double)bytes / 1024;
  while (value >= 1023.995) { /* it would print as 1024.00 */
    value /= 1024;
    prefix++;
  }
  snprintf(out.text, sizeof out.text, "%.2f %ciB", value, *prefix);
  return out;
}

size_text_t size_format_count(uint64_t count) {
  char digits[21];
  int length = snprintf(digits, sizeof digits, "%" PRIu64, count);
  size_text_t out = {{0}};
  char *next = out.text;
  for (int i = 0; i < length; i++) {
    if (i > 0 && (length - i) % 3 == 0) *next++ = ',';
    *next++ = digits[i];
  }
  return out;
}
