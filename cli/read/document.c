#include "document.h"

#include "grow.h"

/* A snapshot compresses about twentyfold, and takes a few times its size as objects. */
enum { MOST_GROWTH = 1000 };
#define FREE_MEMORY (UINT64_C(64) << 20)
#define MOST_MEMORY (UINT64_C(8) << 30)

bool document_spend(document_t *document, uint64_t bytes) {
  document->memory += bytes;
  if (document->memory > MOST_MEMORY)
    return lines_fail(document->lines, "the data needs more than 8 GiB of memory");
  return document->memory <= FREE_MEMORY + MOST_GROWTH * input_raw_bytes(document->lines->input) ||
         lines_fail(document->lines, "the data grows to over 1,000 times the size of its file");
}

object_t *document_create(document_t *document, size_t text_size) {
  if (!document_spend(document, sizeof(object_t) + text_size)) return NULL;
  object_t *object = calloc(1, sizeof *object + text_size + 1);
  if (!object) return lines_lack_memory(document->lines), NULL;
  object->older = document->newest;
  return document->newest = object;
}

bool document_append(document_t *document, object_t *object, const value_t *values, size_t count) {
  if (!GROW(object->items, object->room, object->count + count))
    return lines_lack_memory(document->lines);
  if (count) memcpy(object->items + object->count, values, count * sizeof *values);
  object->count += count;
  return true;
}

void document_free_after(document_t *document, const object_t *kept) {
  while (document->newest != kept) {
    object_t *object = document->newest;
    document->newest = object->older;
    free(object->items);
    free(object);
  }
}

/* The dicts that matter have a dozen keys, and a vast one must not make each lookup slow. */
value_t value_at(value_t dict, const char *key) {
  for (size_t i = 0; dict.type == VALUE_DICT && i + 1 < dict.object->count && i < 256; i += 2) {
    value_t its = dict.object->items[i];
    if (its.type == VALUE_TEXT && strcmp(its.object->text, key) == 0)
      return dict.object->items[i + 1];
  }
  return (value_t){0};
}
