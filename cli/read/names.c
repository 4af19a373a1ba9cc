#include "names.h"

#include <stdlib.h>
#include <string.h>

#include "grow.h"

bool names_add(names_t *names, lines_t *lines, const char *text, uint32_t *out_number) {
  *out_number = 0;
  if (!*text) return true;
  uint64_t hash = 0;
  size_t length = 0;
  for (; text[length]; length++)
    hash = (hash ^ (unsigned char)text[length]) * UINT64_C(0x100000001b3);
  for (; id_map_find(&names->by_hash, hash, out_number); hash++) {
    if (strcmp(names_text(names, *out_number), text) == 0) return true;
  }
  if (names->count == NAMES_MOST || names->bytes + length > NAMES_MOST_BYTES) {
    return lines_fail(lines, "there are more than %d names, or %d MiB of them", NAMES_MOST,
                      NAMES_MOST_BYTES >> 20);
  }
  if (!GROW(names->texts, names->room, names->count + 1)) return lines_lack_memory(lines);
  char *copy = strdup(text);
  *out_number = (uint32_t)names->count + 1;
  if (!copy || !id_map_insert(&names->by_hash, hash, *out_number)) {
    free(copy);
    return lines_lack_memory(lines);
  }
  names->texts[names->count++] = copy;
  names->bytes += length;
  return true;
}

const char *names_text(const names_t *names, uint32_t number) {
  return number ? names->texts[number - 1] : "";
}

void names_deinit(names_t *names) {
  for (size_t i = 0; i < names->count; i++) free(names->texts[i]);
  free(names->texts);
  id_map_deinit(&names->by_hash);
}
