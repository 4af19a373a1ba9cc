#include "names.h"

#include <stdlib.h>
#include <string.h>

#include "grow.h"

static char plain(char c) { return (char)((unsigned char)c < ' ' || c == 0x7f ? ' ' : c); }

static bool is_same(const char *kept, const char *text) {
  while (*text && *kept == plain(*text)) kept++, text++;
  return !*kept && !*text;
}

bool names_add(names_t *names, const char *text, uint32_t *out_number) {
  *out_number = 0;
  if (!*text) return true;
  uint64_t hash = 0;
  size_t length = 0;
  for (; text[length]; length++)
    hash = (hash ^ (unsigned char)plain(text[length])) * UINT64_C(0x100000001b3);
  for (; id_map_find(&names->by_hash, hash, out_number); hash++) {
    if (is_same(names_text(names, *out_number), text)) return true;
  }
  if (names->count == NAMES_MOST || names->bytes + length > NAMES_MOST_BYTES ||
      !GROW(names->texts, names->room, names->count + 1)) {
    return false;
  }
  char *copy = calloc(1, length + 1);
  *out_number = (uint32_t)names->count + 1;
  if (!copy || !id_map_insert(&names->by_hash, hash, *out_number)) {
    free(copy);
    return false;
  }
  for (size_t i = 0; i < length; i++) copy[i] = plain(text[i]);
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
