/* Python's pickles of protocols 2 to 5, read as plain data. An instruction that would import or
 * call anything is a fault, so nothing in a file ever runs. */
#ifndef MILLPOND_CLI_PICKLE_H
#define MILLPOND_CLI_PICKLE_H

#include "lines.h"

enum { PICKLE_FIRST_BYTE = 0x80 };

/* Tuples and sets are lists. Floats, and integers past 64 bits, are `other`. */
typedef enum { VALUE_OTHER, VALUE_NUMBER, VALUE_TEXT, VALUE_LIST, VALUE_DICT } value_type_t;

typedef struct value_t {
  value_type_t type;
  bool negative;
  union {
    uint64_t number;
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

typedef struct pickle_t {
  value_t root;
  bool cut_off; /* the containers then hold what there was */
  uint64_t value_count;
  object_t *newest;
} pickle_t;

/* Reports faults through `lines`. Call pickle_deinit() in any case. */
bool pickle_read(pickle_t *pickle, lines_t *lines);
void pickle_deinit(pickle_t *pickle);

/* `other` unless `dict` is one, and has that key. */
value_t value_at(value_t dict, const char *key);

#endif
