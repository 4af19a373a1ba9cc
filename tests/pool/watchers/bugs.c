/* Programs with one bug each in pooled memory, for ASan and Valgrind to find. Usage: bugs NAME */
#include <millpond/millpond.h>
#include <stdlib.h>
#include <string.h>

static pond_pool_t *pool;

static volatile char *take(size_t size, pond_stream_t *stream) {
  void *block;
  if (pond_pool_alloc(pool, size, stream, &block) != POND_OK) exit(3);
  return block;
}

int main(int argc, char **argv) {
  pond_device_t *host;
  pond_stream_t *stream;
  if (argc != 2 || pond_device_open("host", &host) || pond_default_pool(host, &pool) ||
      pond_stream_create(host, &stream))
    return 3;
  volatile char *before = take(128, NULL), *odd = take(100, NULL), *large = take(4 << 20, NULL);
  volatile char *queued = take(64, stream), *freed = take(64, NULL);
  before[127] = odd[99] = large[(4 << 20) - 1] = freed[0] = 1;
  /* The fill runs after the free, and is no bug. */
  if (pond_stream_fill(stream, (void *)queued, 1, 64) ||
      pond_pool_free(pool, (void *)queued, stream) || pond_pool_free(pool, (void *)freed, NULL) ||
      pond_stream_synchronize(stream)) {
    return 3;
  }
  const struct {
    const char *name;
    volatile char *address;
  } bugs[] = {{"none", odd},
              {"overrun", odd + 100},
              {"overrun-aligned", before + 128},
              {"overrun-large", large + (4 << 20)},
              {"underrun", odd - 1},
              {"use-after-free", freed},
              {"use-after-queued-free", queued}};
  for (size_t i = 0; i < sizeof bugs / sizeof *bugs; i++) {
    if (strcmp(argv[1], bugs[i].name) == 0) *bugs[i].address = 2;
  }
  *(void *volatile *)before = malloc(1); /* and this is no leak */
  pond_stream_release(stream);
  return 0;
}
