/* Shapes from text, by recursive descent. White space may stand between any two tokens.
 *
 *   shape = type "[" [number {"," number}] "]" | "(" [shape {"," shape}] ")"
 *
 * On a failure the last error is the cause, and the parser is left at the place to blame. */
#include <string.h>

#include "base/bytes.h"
#include "base/heap.h"
#include "base/status.h"
#include "buffer/shape.h"
#include "buffer/shape_type.h"

typedef struct {
  const char *at;
  size_t depth, node_count;
} parser_t;

static char peek(parser_t *parser) {
  parser->at += strspn(parser->at, " \t\r\n");
  return *parser->at;
}

static bool take(parser_t *parser, char token) {
  if (peek(parser) != token) return false;
  parser->at++;
  return true;
}

static pond_status_t expected(const parser_t *parser, const char *what) {
  if (!*parser->at) return POND_FAIL(POND_INVALID_ARGUMENT, "Expected %s, not the end.", what);
  return POND_FAIL(POND_INVALID_ARGUMENT, "Expected %s, not \"%.16s\".", what, parser->at);
}

/* The most items that the list at `text` can have, so that one allocation holds them. */
static size_t list_capacity(const char *text) {
  size_t capacity = 1;
  for (size_t open = 1; open && *text; text++) {
    if (*text == '(' || *text == '[') open++;
    if (*text == ')' || *text == ']') open--;
    if (*text == ',' && open == 1) capacity++;
  }
  return capacity;
}

static pond_status_t parse_type(parser_t *parser, pond_type_t *out_type) {
  size_t length =
      strspn(parser->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
  if (length == 0) return expected(parser, "a type or '('");
  const pond_element_type_t *element = pond_element_type_named(parser->at, length);
  if (!element) {
    return POND_FAIL(POND_INVALID_ARGUMENT,
                     "\"%.*s\" is not a type; those look like f32, bf16, s8 and pred.",
                     (int)pond_min(length, 32), parser->at);
  }
  parser->at += length;
  *out_type = element->type;
  return POND_OK;
}

static pond_status_t parse_dimension(parser_t *parser, int64_t *out_dimension) {
  if (peek(parser) == '-') return POND_FAIL(POND_INVALID_ARGUMENT, "A dimension is negative.");
  size_t length = strspn(parser->at, "0123456789");
  if (length == 0) return expected(parser, "a dimension");
  int64_t value = 0;
  for (size_t i = 0; i < length; i++) {
    int digit = parser->at[i] - '0';
    if (value > (INT64_MAX - digit) / 10) {
      return POND_FAIL(POND_INVALID_ARGUMENT, "A dimension is more than 2^63 - 1.");
    }
    value = 10 * value + digit;
  }
  parser->at += length;
  *out_dimension = value;
  return POND_OK;
}

static pond_status_t parse_dimensions(parser_t *parser, int64_t *dimensions, size_t *rank) {
  if (take(parser, ']')) return POND_OK;
  do {
    POND_TRY(parse_dimension(parser, &dimensions[(*rank)++]));
  } while (take(parser, ','));
  return take(parser, ']') ? POND_OK : expected(parser, "',' or ']'");
}

static pond_status_t parse_array(parser_t *parser, pond_shape_t **out_shape) {
  const char *start = parser->at;
  pond_type_t type = POND_TYPE_PRED;
  POND_TRY(parse_type(parser, &type));
  if (!take(parser, '[')) return expected(parser, "'['");
  int64_t *dimensions = pond_heap_alloc(list_capacity(parser->at) * sizeof *dimensions);
  if (!dimensions) return POND_OUT_OF_MEMORY;

  size_t rank = 0;
  pond_status_t status = parse_dimensions(parser, dimensions, &rank);
  if (status == POND_OK) {
    status = pond_shape_create_array(type, rank, dimensions, out_shape);
    if (status != POND_OK) parser->at = start;
  }
  pond_heap_free(dimensions);
  return status;
}

/* NOLINTBEGIN(misc-no-recursion): parse_tuple() stops at POND_SHAPE_MAX_DEPTH */
static pond_status_t parse_shape(parser_t *parser, pond_shape_t **out_shape);

static pond_status_t parse_elements(parser_t *parser, pond_shape_t **elements, size_t *count) {
  if (take(parser, ')')) return POND_OK;
  do {
    POND_TRY(parse_shape(parser, &elements[*count]));
    ++*count;
  } while (take(parser, ','));
  return take(parser, ')') ? POND_OK : expected(parser, "',' or ')'");
}

static pond_status_t parse_tuple(parser_t *parser, pond_shape_t **out_shape) {
  if (parser->depth == POND_SHAPE_MAX_DEPTH) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "Tuples nest at most %d deep.", POND_SHAPE_MAX_DEPTH);
  }
  const char *start = parser->at++;
  size_t capacity = pond_min(list_capacity(parser->at), POND_SHAPE_MAX_NODES);
  pond_shape_t **elements = pond_heap_alloc(capacity * sizeof(pond_shape_t *));
  if (!elements) return POND_OUT_OF_MEMORY;

  size_t count = 0;
  parser->depth++;
  pond_status_t status = parse_elements(parser, elements, &count);
  parser->depth--;
  if (status == POND_OK) {
    status = pond_shape_create_tuple(count, elements, out_shape);
    if (status != POND_OK) parser->at = start;
  }
  while (count) pond_shape_release(elements[--count]);
  pond_heap_free(elements);
  return status;
}

static pond_status_t parse_shape(parser_t *parser, pond_shape_t **out_shape) {
  bool is_tuple = peek(parser) == '(';
  if (++parser->node_count > POND_SHAPE_MAX_NODES) {
    return POND_FAIL(POND_INVALID_ARGUMENT, "A shape has at most %d arrays and tuples in all.",
                     POND_SHAPE_MAX_NODES);
  }
  return is_tuple ? parse_tuple(parser, out_shape) : parse_array(parser, out_shape);
}
/* NOLINTEND(misc-no-recursion) */

pond_status_t pond_shape_parse(const char *text, pond_shape_t **out_shape) {
  POND_REQUIRE_OUT(out_shape);
  POND_REQUIRE(text);
  parser_t parser = {.at = text};
  pond_shape_t *shape = NULL;
  pond_status_t status = parse_shape(&parser, &shape);
  if (status == POND_OK && peek(&parser)) {
    pond_shape_release(shape);
    status = expected(&parser, "the end");
  }
  if (status == POND_INVALID_ARGUMENT) {
    return POND_FAIL(status, "Cannot read the shape at column %td. %s", parser.at - text + 1,
                     pond_last_error());
  }
  *out_shape = shape;
  return status;
}
