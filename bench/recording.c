/* What tags and recording add to an allocation or a free, in the calling thread's own time. */
#include <unistd.h>

#include "bench.h"

enum { OPERATIONS = 2000000, KEPT = 1024, ROUNDS = 5 };

static double thread_nanoseconds(void) { return nanoseconds_on(CLOCK_THREAD_CPUTIME_ID); }

typedef struct {
  double own, wall;
} cost_t;

static cost_t measure(pond_pool_t *pool) {
  static void *blocks[KEPT];
  uint64_t random = 1;
  cost_t start = {thread_nanoseconds(), wall_nanoseconds()};
  for (size_t i = 0; i < OPERATIONS / 2; i++) {
    void **slot = &blocks[random_below(&random, KEPT)];
    must(pond_pool_free(pool, *slot, NULL));
    must(pond_pool_alloc(pool, 1 + random_below(&random, 1 << 16), NULL, slot));
  }
  return (cost_t){(thread_nanoseconds() - start.own) / OPERATIONS,
                  (wall_nanoseconds() - start.wall) / OPERATIONS};
}

int main(void) {
  char folder[] = "/tmp/millpond-XXXXXX";
  pond_device_t *host;
  pond_pool_t *pool;
  pond_tag_t tag;
  if (!mkdtemp(folder) || chdir(folder) != 0) return 1;
  must(pond_device_open("host", &host));
  must(pond_default_pool(host, &pool));
  must(pond_tag_create(0, "encoder", &tag));
  static const char *const ways[] = {"plain", "tagged", "run.csv", "run.csv.gz"};
  printf("| | Thread's ns for each call | Wall ns |\n|---|--:|--:|\n");
  for (size_t way = 0; way < 4; way++) {
    double own[ROUNDS], wall[ROUNDS];
    if (way == 1) pond_tag_swap(tag);
    for (size_t round = 0; round < ROUNDS; round++) {
      if (way > 1) must(pond_record_start(ways[way], NULL));
      cost_t cost = measure(pool);
      own[round] = cost.own;
      wall[round] = cost.wall;
      must(pond_record_stop());
    }
    printf("| %s | %.0f | %.0f |\n", ways[way], median(own, ROUNDS), median(wall, ROUNDS));
    unlink(ways[way]);
  }
  return rmdir(folder);
}
