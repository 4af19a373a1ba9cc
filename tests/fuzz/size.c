/* What parses prints as text that parses to within its rounding. */
#include "size.h"

#include <millpond/size.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = as_text(data, size);
  uint64_t bytes, again;
  if (pond_size_parse(text, 1 << 30, &bytes) == POND_OK && bytes < UINT64_C(1) << 59) {
    must_hold(pond_size_parse(size_format(bytes).text, 0, &again) == POND_OK);
    must_hold((again > bytes ? again - bytes : bytes - again) <= bytes / 100);
  }
  free(text);
  return 0;
}
