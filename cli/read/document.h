/* The values in a pickle or in JSON, as a tree whose memory is bounded by the size of the file. */
#ifndef MILLPOND_CLI_DOCUMENT_H
#define MILLPOND_CLI_DOCUMENT_H

#include "lines.h"

enum { DOCUMENT_MOST_DEPTH = 256, DOCUMENT_LONGEST_TEXT = 16 << 20 };

/* Tuples and sets are lists. A pickle's floats, and numbers past 64 bits, are `other`. */
typedef enum { VALUE_OTHER, VALUE_NUMBER, VALUE_TEXT, VALUE_LIST, VALUE_DICT } value_type_t;

typedef struct value_t {
  value_type_t type;
  bool negative;
  uint16_t thousandths;
  union {
    uint64_t number; /* without its sign */
    struct object_t *object;
  };
} value_t;

/* Objects may be shared, and may contain themselves. */
typedef struct object_t {
  value_t *items; /* a dict's are its keys and values in turn */
  size_t count, room;
  uint64_t note; /* 0, for the caller to use */
  struct object_t *older;
  char text[];
} object_t;

/* Zeroed but for `lines`, which takes its faults, it is empty. */
typedef struct document_t {
  lines_t *lines;
  value_t root;
  bool cut_off; /* the containers then hold what there was */
  uint64_t value_count, memory;
  object_t *newest;
} document_t;

/* Counts memory that is about to be taken. Returns false past a limit. */
bool document_spend(document_t *document, uint64_t bytes);

/* A zeroed object with room for text; or NULL, after a fault. */
object_t *document_create(document_t *document, size_t text_size);

bool document_append(document_t *document, object_t *object, const value_t *values, size_t count);

/* Frees the objects that are newer than `kept`, or with NULL all of them. */
void document_free_after(document_t *document, const object_t *kept);

/* `other` unless `dict` is one, and has that key. */
value_t value_at(value_t dict, const char *key);

static inline const char *value_text(value_t value) {
  return value.type == VALUE_TEXT ? value.object->text : "";
}
static inline bool value_is_count(value_t value) {
  return value.type == VALUE_NUMBER && !value.negative;
}
static inline uint64_t value_count(value_t value) {
  return value_is_count(value) ? value.number : 0;
}
static inline size_t value_length(value_t list) {
  return list.type == VALUE_LIST ? list.object->count : 0;
}
/* `other` past the end. */
static inline value_t value_item(value_t list, size_t index) {
  return index < value_length(list) ? list.object->items[index] : (value_t){0};
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares `item` */
#define EACH(item, list)                                                              \
  for (const value_t *item = (list).type == VALUE_LIST ? (list).object->items : NULL; \
       (item) && (item) < (list).object->items + (list).object->count; (item)++)
/* NOLINTEND(bugprone-macro-parentheses) */

#endif
