/* What parses prints as text that parses to the same. */
#include <millpond/shape.h>

#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  char *text = as_text(data, size), printed[1 << 16];
  pond_shape_t *shape, *again;
  if (pond_shape_parse(text, &shape) == POND_OK &&
      pond_shape_print(shape, printed, sizeof printed) < sizeof printed) {
    must_hold(pond_shape_parse(printed, &again) == POND_OK && pond_shape_equal(shape, again));
    pond_shape_release(again);
  }
  pond_shape_release(shape);
  free(text);
  return 0;
}
