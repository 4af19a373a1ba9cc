/* Makes many of the library's records, and loses them if it is given an argument. */
#include <millpond/millpond.h>

int main(int argc, char **argv) {
  (void)argv;
  for (int i = 0; i < 10; i++) {
    pond_shape_t *shape;
    if (pond_shape_parse("f32[2]", &shape) != POND_OK) return 3;
    if (argc == 1) pond_shape_release(shape);
  }
  return 0;
}
