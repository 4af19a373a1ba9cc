/* The rig: a device, a pool and three streams, on which one test can run on `sim` and on `host`.
 *
 * Taking it down is a test too. It finishes the queued work and frees the blocks that came from
 * rig_alloc(); then the pool must trim to nothing, and nothing may be left on the device or the
 * heap. A test that releases a member sets it to NULL. */
#ifndef POND_TESTS_SUPPORT_RIG_H
#define POND_TESTS_SUPPORT_RIG_H

#include "support/gate.h"
#include "support/testing.h"

typedef struct {
  bool on_host;
  pond_device_t *device;
  pond_pool_t *pool; /* with default options */
  pond_stream_t *a, *b, *c;

  gate_t gates[8];
  size_t gate_count;
  void *blocks[4096];
  size_t block_count;
} rig_t;

/* Entries for a table of cmocka tests, whose `*state` is then a rig. */
#define ON_SIM(test) TEST_ON(sim, test, rig, rig_down)
#define ON_HOST(test) TEST_ON(host, test, rig, rig_down)
#define ON_BOTH(test) ON_SIM(test), ON_HOST(test)

int rig_up_on_sim(void **state);
int rig_up_on_host(void **state);
int rig_down(void **state);

/* Calls on the rig's pool that must succeed. */
char *rig_alloc(rig_t *rig, size_t size, pond_stream_t *stream);
char *rig_alloc_with(rig_t *rig, size_t size, pond_stream_t *stream, uint64_t alignment,
                     uint64_t flags);
void rig_free(rig_t *rig, void *block, pond_stream_t *stream);
void rig_limit(rig_t *rig, uint64_t limit_bytes);

/* Sets a limit on an empty pool, which is left full of idle pages of the largest size. */
void rig_limit_on_large_pages(rig_t *rig, uint64_t limit_bytes);

/* A request that may fail; the rig keeps the block if it does not. `out_block` may be NULL. */
pond_status_t rig_try_alloc(rig_t *rig, size_t size, pond_stream_t *stream, uint64_t alignment,
                            uint64_t flags, char **out_block);
pond_status_t rig_try_free(rig_t *rig, void *block, pond_stream_t *stream);

/* Queues work that does not finish by itself: on `host` a closed gate, and on `sim` an open one,
 * since nothing runs there until it is advanced or awaited. */
gate_t *rig_stall(rig_t *rig, pond_stream_t *stream);

/* Allocates a block on `stream`, and frees it there behind a new stall, which it returns. */
gate_t *rig_free_behind_stall(rig_t *rig, size_t size, pond_stream_t *stream, char **out_block);

/* Lets all the stalls go, and finishes the work of the rig's streams; on `sim`, of every stream. */
void rig_finish(rig_t *rig);

/* Whether work that is queued on `stream` now runs only after `stall`. Lets the stall go. */
bool rig_runs_after(rig_t *rig, pond_stream_t *stream, gate_t *stall);

/* Whether `stream` can finish while `stall` holds. On `host`, "no" is a hang. */
bool rig_runs_despite(pond_stream_t *stream, gate_t *stall);

#endif
