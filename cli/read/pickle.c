#include "pickle.h"

#include <inttypes.h>

#include "grow.h"

/* Python writes long lists a thousand items at a time, so its stack stays small. PyTorch's C++
 * writes each list at once, but its long ones are of dicts. */
enum { MOST_STACK = 1 << 20 };

typedef struct {
  document_t *document;
  lines_t *lines;
  uint64_t offset, dict_count;
  value_t *stack, *memo;
  size_t height, stack_room, memo_count, memo_room;
  size_t marks[DOCUMENT_MOST_DEPTH], depth;
} machine_t;

static bool refuse(machine_t *m, const char *problem) {
  return lines_fail(m->lines, "at byte %" PRIu64 ": the pickle %s", m->offset, problem);
}

static bool read_bytes(machine_t *m, void *to, size_t size) {
  size_t got = lines_read(m->lines, to, size);
  m->offset += got;
  m->document->cut_off = got < size;
  return got == size && document_spend(m->document, size);
}

static bool read_number(machine_t *m, size_t size, uint64_t *out_number) {
  unsigned char bytes[8];
  *out_number = 0;
  if (!read_bytes(m, bytes, size)) return false;
  while (size > 0) *out_number = *out_number << 8 | bytes[--size];
  return true;
}

static bool push(machine_t *m, value_t value) {
  if (m->height >= MOST_STACK + m->dict_count)
    return refuse(m, "has more than a million values waiting for a container");
  if (!GROW(m->stack, m->stack_room, m->height + 1)) return lines_lack_memory(m->lines);
  m->stack[m->height++] = value;
  m->document->value_count++;
  return document_spend(m->document, sizeof value);
}

static bool push_container(machine_t *m, value_type_t type) {
  object_t *object = document_create(m->document, 0);
  m->dict_count += type == VALUE_DICT;
  return object && push(m, (value_t){type, .object = object});
}

static bool push_text(machine_t *m, size_t length_size) {
  uint64_t length;
  if (!read_number(m, length_size, &length)) return false;
  if (length > DOCUMENT_LONGEST_TEXT) return refuse(m, "has a string of more than 16 MiB");
  object_t *object = document_create(m->document, length);
  return object && read_bytes(m, object->text, length) &&
         push(m, (value_t){VALUE_TEXT, .object = object});
}

static bool push_integer(machine_t *m, size_t size, bool is_signed) {
  unsigned char bytes[255];
  if (!read_bytes(m, bytes, size)) return false;
  value_t value = {VALUE_NUMBER, is_signed && size && bytes[size - 1] >= 0x80, .number = 0};
  for (; size > 0; size--) {
    if (size > 8 && bytes[size - 1]) value.type = VALUE_OTHER;
    value.number = value.number << 8 | bytes[size - 1];
  }
  if (value.negative) value.number = 0; /* only the sign of such a number matters in a snapshot */
  return push(m, value);
}

static size_t floor_of(const machine_t *m) { return m->depth ? m->marks[m->depth - 1] : 0; }

/* Moves the stack's values from `from` up into a container. */
static bool move_into(machine_t *m, object_t *object, size_t from) {
  if (from < m->height && !document_append(m->document, object, m->stack + from, m->height - from))
    return false;
  m->height = from;
  return true;
}

#define TO_MARK SIZE_MAX

/* Finds where the top `count` values start, or those above the last mark, which it removes. */
static bool find_operands(machine_t *m, size_t count, size_t *out_from) {
  if (count == TO_MARK ? m->depth == 0 : m->height - floor_of(m) < count)
    return refuse(m, "is damaged");
  *out_from = count == TO_MARK ? m->marks[--m->depth] : m->height - count;
  return true;
}

static bool extend(machine_t *m, value_type_t type, size_t count) {
  size_t from = 0;
  if (!find_operands(m, count, &from)) return false;
  if (from == floor_of(m) || m->stack[from - 1].type != type ||
      (type == VALUE_DICT && (m->height - from) % 2)) {
    return refuse(m, "is damaged");
  }
  return move_into(m, m->stack[from - 1].object, from);
}

static bool push_tuple(machine_t *m, size_t count) {
  size_t from = 0;
  object_t *object = find_operands(m, count, &from) ? document_create(m->document, 0) : NULL;
  return object && move_into(m, object, from) && push(m, (value_t){VALUE_LIST, .object = object});
}

static bool remember(machine_t *m, uint64_t index) {
  if (m->height == floor_of(m) || index > m->memo_count + 1) return refuse(m, "is damaged");
  if (!GROW(m->memo, m->memo_room, index + 1)) return lines_lack_memory(m->lines);
  m->memo[index] = m->stack[m->height - 1];
  if (index >= m->memo_count) m->memo_count = index + 1;
  return document_spend(m->document, sizeof(value_t));
}

static bool recall(machine_t *m, uint64_t index) {
  return index < m->memo_count ? push(m, m->memo[index]) : refuse(m, "is damaged");
}

static bool mark(machine_t *m) {
  if (m->depth == DOCUMENT_MOST_DEPTH) return refuse(m, "nests more than 256 deep");
  m->marks[m->depth++] = m->height;
  return true;
}

/* The instructions' names are those of Python's pickletools. */
static bool execute(machine_t *m, unsigned instruction) {
  uint64_t n;
  /* clang-format off */
  switch (instruction) {
    case 0x80: /* PROTO */ return read_number(m, 1, &n) && (n <= 5 || refuse(m, "is of a protocol after 5"));
    case 0x95: /* FRAME */ return read_number(m, 8, &n);
    case '(': /* MARK */ return mark(m);
    case 'N': /* NONE */ return push(m, (value_t){0});
    case 'G': /* BINFLOAT */ return read_number(m, 8, &n) && push(m, (value_t){0});
    case 0x88: case 0x89: /* NEWTRUE, NEWFALSE */ return push(m, (value_t){VALUE_NUMBER, .number = instruction == 0x88});
    case 'K': /* BININT1 */ return push_integer(m, 1, false);
    case 'M': /* BININT2 */ return push_integer(m, 2, false);
    case 'J': /* BININT */ return push_integer(m, 4, true);
    case 0x8a: /* LONG1 */ return read_number(m, 1, &n) && push_integer(m, n, true);
    case 0x8c: case 'C': case 'U': /* SHORT_BINUNICODE, and bytes */ return push_text(m, 1);
    case 'X': case 'B': case 'T': return push_text(m, 4);
    case 0x8d: case 0x8e: case 0x96: return push_text(m, 8);
    case ']': case ')': case 0x8f: /* EMPTY_LIST, _TUPLE, _SET */ return push_container(m, VALUE_LIST);
    case '}': /* EMPTY_DICT */ return push_container(m, VALUE_DICT);
    case 'a': /* APPEND */ return extend(m, VALUE_LIST, 1);
    case 'e': case 0x90: /* APPENDS, ADDITEMS */ return extend(m, VALUE_LIST, TO_MARK);
    case 's': /* SETITEM */ return extend(m, VALUE_DICT, 2);
    case 'u': /* SETITEMS */ return extend(m, VALUE_DICT, TO_MARK);
    case 't': case 0x91: /* TUPLE, FROZENSET */ return push_tuple(m, TO_MARK);
    case 0x85: case 0x86: case 0x87: /* TUPLE1 to 3 */ return push_tuple(m, instruction - 0x84);
    case 0x94: /* MEMOIZE */ return remember(m, m->memo_count);
    case 'q': case 'r': /* BINPUT */ return read_number(m, instruction == 'q' ? 1 : 4, &n) && remember(m, n);
    case 'h': case 'j': /* BINGET */ return read_number(m, instruction == 'h' ? 1 : 4, &n) && recall(m, n);
    case 'c': case 0x93: case 'R': case 'b': case 'i': case 'o': case 0x81: case 0x92: case 0x82:
    case 0x83: case 0x84: case 'P': case 'Q':
      return refuse(m, "would import or call something, so it is not a snapshot; nothing was run");
    default: return refuse(m, "is damaged");
  }
  /* clang-format on */
}

/* Closes the containers that were open at the cut. An only item is appended with no mark, so among
 * a dict's values, a container straight after a list is taken to be that list's. */
static void salvage(machine_t *m) {
  while (m->depth) {
    size_t from = m->marks[--m->depth];
    value_t into = from > floor_of(m) ? m->stack[from - 1] : (value_t){0};
    while (into.type == VALUE_DICT && m->height > from + 2 &&
           m->stack[m->height - 2].type == VALUE_LIST &&
           m->stack[m->height - 1].type >= VALUE_LIST &&
           move_into(m, m->stack[m->height - 2].object, m->height - 1)) {
    }
    if (into.type == VALUE_DICT) m->height -= (m->height - from) % 2;
    if (into.type < VALUE_LIST || !move_into(m, into.object, from)) m->height = from;
  }
}

bool pickle_read(document_t *document) {
  machine_t m = {.document = document, .lines = document->lines};
  uint64_t instruction;
  while (read_number(&m, 1, &instruction) && instruction != '.' &&
         execute(&m, (unsigned)instruction))
    continue;
  if (document->cut_off) salvage(&m);
  if (m.height == 0 || (!document->cut_off && (m.height > 1 || m.depth))) {
    refuse(&m, document->cut_off ? "is cut off before it holds anything" : "is damaged");
  } else {
    document->root = m.stack[0];
  }
  free(m.stack);
  free(m.memo);
  return !m.lines->error[0];
}
