/* Two ranks write into each other's pooled blocks, while their pools grow, move pages and trim.
 * Visitors keep a dynamic window attached to exactly the pages that a pool has.
 *
 *   mpirun -n 2 --mca osc_rdma_max_attach 256 exchange
 */
#include <inttypes.h>
#include <millpond/millpond.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

enum { PAGE = 2 << 20, BLOCKS = 6, ROUNDS = 24 };

static int rank, peer;
static MPI_Win window;
static long attached_now, attachments;

static void require(bool condition, const char *problem) {
  if (condition) return;
  fprintf(stderr, "rank %d: %s\n", rank, problem);
  MPI_Abort(MPI_COMM_WORLD, 1);
  abort();
}

static void must(pond_status_t status) { require(status == POND_OK, pond_last_error()); }

static void attach(pond_device_t *device, void *address, size_t size, void *arg) {
  (void)device, (void)arg;
  MPI_Win_attach(window, address, (MPI_Aint)size);
  attached_now++;
  attachments++;
}

static void detach(pond_device_t *device, void *address, size_t size, void *arg) {
  (void)device, (void)size, (void)arg;
  MPI_Win_detach(window, address);
  attached_now--;
}

typedef struct {
  uint64_t *words;
  size_t size;
  int round; /* that filled it */
} block_t;

static uint64_t pattern(int writer, int round, size_t index) {
  return (uint64_t)writer << 56 | (uint64_t)round << 40 | index;
}

/* Each page is attached by itself, so a transfer must not cross from one to the next. */
static void put(const uint64_t *words, size_t size, MPI_Aint address) {
  for (size_t done = 0, part; done < size; done += part) {
    part = PAGE - ((size_t)address + done) % PAGE;
    if (part > size - done) part = size - done;
    MPI_Put((const char *)words + done, (int)part, MPI_BYTE, peer, address + (MPI_Aint)done,
            (int)part, MPI_BYTE, window);
  }
}

/* Has the peer fill our block, as we fill the peer's. The pool knows nothing of these transfers, so
 * they are complete before either side goes on, and perhaps frees. */
static void exchange(pond_pool_t *pool, block_t *block) {
  uint64_t *outgoing;
  must(pond_pool_alloc(pool, block->size, NULL, (void **)&outgoing));
  for (size_t i = 0; i < block->size / sizeof *outgoing; i++)
    outgoing[i] = pattern(rank, block->round, i);
  MPI_Aint ours, theirs;
  MPI_Get_address(block->words, &ours);
  MPI_Sendrecv(&ours, 1, MPI_AINT, peer, 0, &theirs, 1, MPI_AINT, peer, 0, MPI_COMM_WORLD,
               MPI_STATUS_IGNORE);
  MPI_Win_fence(0, window);
  put(outgoing, block->size, theirs);
  MPI_Win_fence(0, window);
  must(pond_pool_free(pool, outgoing, NULL));
}

static void verify(const block_t *block) {
  for (size_t i = 0; i < block->size / sizeof *block->words; i++) {
    require(block->words[i] == pattern(peer, block->round, i),
            "a block does not hold what was sent");
  }
}

static void run(pond_pool_t *pool) {
  block_t blocks[BLOCKS] = {0};
  for (int round = 0; round < ROUNDS; round++) {
    block_t *block = &blocks[round * 5 % BLOCKS];
    must(pond_pool_free(pool, block->words, NULL));
    *block = (block_t){.size = (size_t)(1 + round * 7 % 5 + round / 4) * 1500000, .round = round};
    must(pond_pool_alloc(pool, block->size, NULL, (void **)&block->words));
    exchange(pool, block);
    if (round % 8 == 7) must(pond_pool_trim(pool, 0));
    for (int i = 0; i < BLOCKS; i++) verify(&blocks[i]);
  }
  for (int i = 0; i < BLOCKS; i++) must(pond_pool_free(pool, blocks[i].words, NULL));
  must(pond_pool_trim(pool, 0));
}

int main(int argc, char **argv) {
  int ranks;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  require(ranks == 2, "this needs two ranks");
  peer = 1 - rank;
  MPI_Win_create_dynamic(MPI_INFO_NULL, MPI_COMM_WORLD, &window);

  pond_device_t *host;
  pond_pool_t *pool;
  pond_pool_options_t options = {.struct_size = sizeof options};
  must(pond_device_open("host", &host));
  must(pond_source_create(host, POND_MEMORY_DEVICE, &options.source));
  must(pond_source_add_visitor(options.source, attach, detach, NULL));
  must(pond_pool_create(host, &options, &pool));
  run(pool);

  pond_pool_stats_t stats = {.struct_size = sizeof stats};
  must(pond_pool_get_stats(pool, &stats));
  require(stats.moved_bytes > 0 && attached_now == 0, "no page moved, or one is still attached");
  printf("rank %d: %d blocks verified, %ld pages attached and detached, %" PRIu64
         " of them moved\n",
         rank, ROUNDS, attachments, stats.moved_bytes / PAGE);
  pond_pool_release(pool);
  pond_source_release(options.source);
  pond_device_release(host);
  MPI_Win_free(&window);
  return MPI_Finalize();
}
