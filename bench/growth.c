/* How time per operation and bookkeeping grow from 100,000 to 1,000,000 live blocks, on `sim`.
 *
 * A run fills an empty pool, then frees a random block and allocates another, twice for each live
 * block. Everything is timed, growth and page moves included. */
#include <stdbool.h>

#include "bench.h"

enum { RUNS = 5, FEW = 100000, MANY = 1000000 };

typedef struct {
  const char *name;
  unsigned octaves; /* sizes are spread evenly over this many doublings from 256 bytes */
  bool drifts;      /* the fill is of the smaller sizes, so later blocks fit nowhere: pages move */
} mix_t;

typedef struct {
  double nanoseconds, bookkeeping, moved, footprint;
} result_t;

static size_t random_size(uint64_t *random, unsigned octaves) {
  uint64_t least = UINT64_C(256) << random_below(random, octaves);
  return least + random_below(random, least);
}

static result_t run(const mix_t *mix, size_t count, uint64_t random) {
  pond_device_t *device;
  pond_pool_t *pool;
  must(pond_sim_create(NULL, &device));
  must(pond_pool_create(device, NULL, &pool));
  void **blocks = must_calloc(count, sizeof *blocks);

  double start = cpu_nanoseconds();
  for (size_t i = 0; i < count; i++) {
    size_t size = random_size(&random, mix->drifts ? mix->octaves - 2 : mix->octaves);
    must(pond_pool_alloc(pool, size, NULL, &blocks[i]));
  }
  for (size_t i = 0; i < 2 * count; i++) {
    void **block = &blocks[random_below(&random, count)];
    size_t size = random_size(&random, mix->octaves);
    if (mix->drifts && random_below(&random, 4) > 0) size = random_size(&random, 8);
    must(pond_pool_free(pool, *block, NULL));
    must(pond_pool_alloc(pool, size, NULL, block));
  }
  double elapsed = cpu_nanoseconds() - start;

  pond_pool_stats_t stats = stats_of(pool);
  for (size_t i = 0; i < count; i++) must(pond_pool_free(pool, blocks[i], NULL));
  free(blocks);
  pond_pool_release(pool);
  pond_device_release(device);
  double peak = (double)stats.peak_live_bytes;
  return (result_t){elapsed / (double)(5 * count), (double)stats.bookkeeping_bytes / (double)count,
                    (double)stats.moved_bytes / peak, (double)stats.peak_committed_bytes / peak};
}

int main(void) {
  static const mix_t mixes[] = {
      {"256 B to 64 KiB", 8, false},
      {"256 B to 16 MiB", 16, false},
      {"256 B to 32 MiB, drifting", 17, true},
  };
  printf(
      "| Sizes | ns at 100,000 | ns at 1,000,000 | Ratio | Bytes a block | Moved | Footprint |\n"
      "|---|--:|--:|--:|--:|--:|--:|\n");
  for (size_t i = 0; i < sizeof mixes / sizeof *mixes; i++) {
    double few[RUNS], many[RUNS];
    result_t last;
    for (unsigned r = 0; r < RUNS; r++) {
      few[r] = run(&mixes[i], FEW, r).nanoseconds;
      last = run(&mixes[i], MANY, r);
      many[r] = last.nanoseconds;
    }
    double low = median(few, RUNS), high = median(many, RUNS);
    printf("| %s | %.0f | %.0f | %.2f | %.0f | %.0f%% | %.3f |\n", mixes[i].name, low, high,
           high / low, last.bookkeeping, 100 * last.moved, last.footprint);
  }
  return 0;
}
