#include "kernel.h"

#include <inttypes.h>
#include <millpond/shape.h>

#include "must.h"

/* Declares the arrays in `shape`, whose data or index table the expression `address` points to.
 * With no expression, `shape` is the signature. Returns the names that are left. */
/* NOLINTNEXTLINE(misc-no-recursion): it follows the nesting of a shape, which is bounded */
static const char *const *declare(FILE *out, pond_shape_t *shape, const char *address,
                                  const char *const *names) {
  pond_shape_info_t info = {.struct_size = sizeof info};
  must(pond_shape_get_info(shape, &info));
  if (info.type != POND_TYPE_TUPLE) {
    fprintf(out, "  typedef GLOBAL float %s_row", *names);
    for (size_t i = 1; i < info.rank; i++) fprintf(out, "[%" PRId64 "]", info.dimensions[i]);
    fprintf(out, ";\n  %s_row *%s = (%s_row *)%s;\n", *names, *names, *names, address);
    return names + 1;
  }
  for (size_t i = 0; i < info.element_count; i++) {
    pond_shape_t *element;
    must(pond_shape_at(shape, 1, &i, &element));
    char entry[256];
    snprintf(entry, sizeof entry, *address ? "at(%s, %zu)" : "%sa.words[%zu]", address, i);
    names = declare(out, element, entry, names);
  }
  return names;
}

static void write_loop(FILE *out, const loop_t *loop) {
  fprintf(out,
          "  for (int n = THREAD; n < %d; n += THREADS) {\n"
          "    int i = n / %d, j = n %% %d;\n"
          "    float sum = 0;\n"
          "    for (int k = 0; k < %d; k++) sum += %s;\n"
          "    %s;\n"
          "  }\n",
          loop->rows * loop->columns, loop->columns, loop->columns, loop->depth, loop->term,
          loop->store);
}

char *kernel_generate(const kernel_t *kernel, const char *prelude) {
  char *source = NULL;
  size_t size;
  FILE *out = must_have(open_memstream(&source, &size));
  fputs(prelude, out);
  fputs(
      "DEVICE word_t at(word_t table, int index) { return ((GLOBAL word_t *)table)[index]; }\n"
      "DEVICE float relu(float x) { return x > 0 ? x : 0; }\n"
      "KERNEL void entry(arguments_t a) {\n",
      out);

  pond_shape_t *signature;
  must(pond_shape_parse(kernel->signature, &signature));
  declare(out, signature, "", kernel->arrays);
  pond_shape_release(signature);

  for (int i = 0; i < KERNEL_MAX_LOOPS && kernel->loops[i].store; i++) {
    write_loop(out, &kernel->loops[i]);
  }
  fputs("}\n", out);
  return must_have(fclose(out) == 0 ? source : NULL);
}
