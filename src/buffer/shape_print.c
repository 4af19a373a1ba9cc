/* Shapes as text. */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/bytes.h"
#include "buffer/shape.h"
#include "buffer/shape_type.h"

typedef struct {
  char *text;
  size_t size;
  size_t length; /* of all that was put, whether it fitted or not */
} printer_t;

static void put(printer_t *printer, const char *piece) {
  for (; *piece; piece++, printer->length++) {
    if (printer->length < printer->size) printer->text[printer->length] = *piece;
  }
}

static void put_array(printer_t *printer, const pond_shape_info_t *info) {
  put(printer, pond_element_type(info->type)->name);
  put(printer, "[");
  for (size_t i = 0; i < info->rank; i++) {
    char digits[24];
    snprintf(digits, sizeof digits, "%s%" PRId64, i ? "," : "", info->dimensions[i]);
    put(printer, digits);
  }
  put(printer, "]");
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than POND_SHAPE_MAX_DEPTH */
static void put_shape(printer_t *printer, const pond_shape_t *shape) {
  if (!pond_shape_is_tuple(shape)) {
    put_array(printer, &shape->info);
    return;
  }
  put(printer, "(");
  for (size_t i = 0; i < shape->info.element_count; i++) {
    if (i) put(printer, ", ");
    put_shape(printer, shape->elements[i]);
  }
  put(printer, ")");
}

size_t pond_shape_print(const pond_shape_t *shape, char *text, size_t size) {
  printer_t printer = {.text = text, .size = text ? size : 0};
  if (shape) put_shape(&printer, shape);
  if (text && size) text[pond_min(printer.length, size - 1)] = '\0';
  return printer.length;
}

pond_shape_text_t pond_shape_text(const pond_shape_t *shape) {
  static const char more[] = "...";
  pond_shape_text_t result;
  if (pond_shape_print(shape, result.text, sizeof result.text) >= sizeof result.text) {
    memcpy(result.text + sizeof result.text - sizeof more, more, sizeof more);
  }
  return result;
}
