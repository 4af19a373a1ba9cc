/* The desk: a rig with a tracker, and raw memory whose deletions are counted.
 *
 * It keeps the shapes and raw memory that it gives out until it is taken down. The tracker is
 * released then, unless the test has set it to NULL, and the rig checks that nothing is left. */
#ifndef POND_TESTS_TRACKER_DESK_H
#define POND_TESTS_TRACKER_DESK_H

#include <stdatomic.h>

#include "support/rig.h"

typedef struct {
  void *address;
  atomic_int deletions;
} raw_t;

typedef struct {
  rig_t *rig;
  pond_tracker_t *tracker;
  pond_shape_t *shapes[128];
  raw_t raws[128];
  size_t shape_count, raw_count;
  atomic_int deletions; /* of any address, NULL included */
} desk_t;

/* Entries for a table of cmocka tests, whose `*state` is then a desk. */
#define DESK_ON_SIM(test) TEST_ON(sim, test, desk, desk_down)
#define DESK_ON_HOST(test) TEST_ON(host, test, desk, desk_down)
#define DESK_ON_BOTH(test) DESK_ON_SIM(test), DESK_ON_HOST(test)

int desk_up_on_sim(void **state);
int desk_up_on_host(void **state);
int desk_down(void **state);

/* Lends a shape. */
pond_shape_t *shape_of(desk_t *desk, const char *text);

/* ---- Raw memory. Its deleter only counts, so a test can go on using the address. ---- */

void *new_raw(desk_t *desk, size_t size);
/* A raw table of the addresses given. */
#define RAW_TABLE(desk, ...) \
  new_table(desk, (void *[]){__VA_ARGS__}, sizeof((void *[]){__VA_ARGS__}))
void *new_table(desk_t *desk, void *const *addresses, size_t size);
int deletions_of(desk_t *desk, const void *address);

pond_memory_t with_deleter(desk_t *desk, void *address, uint64_t size);
pond_memory_t from_pool(desk_t *desk, void *address, uint64_t size);

/* ---- Calls that must succeed ---- */

/* A defined array or tuple from the rig's pool. */
pond_buffer_t *new_buffer(desk_t *desk, const char *shape);
/* A tuple of the buffers given. */
#define TUPLE_OF(desk, ...)                         \
  new_tuple(desk, (pond_buffer_t *[]){__VA_ARGS__}, \
            sizeof((pond_buffer_t *[]){__VA_ARGS__}) / sizeof(pond_buffer_t *))
pond_buffer_t *new_tuple(desk_t *desk, pond_buffer_t *const *elements, size_t count);
pond_buffer_t *donate(desk_t *desk, pond_buffer_t *buffer);
pond_buffer_info_t buffer_info(pond_buffer_t *buffer);

pond_handle_t track(desk_t *desk, pond_buffer_t *buffer, const char *tag);
/* The same, and releases the caller's reference. */
pond_handle_t hand_over(desk_t *desk, pond_buffer_t *buffer, const char *tag);
pond_handle_t track_memory(desk_t *desk, pond_memory_t memory, const char *shape);
void untrack(desk_t *desk, pond_handle_t handle);
pond_buffer_t *resolve(desk_t *desk, pond_handle_t handle);
/* Resolves a handle only to see what it is of. */
pond_buffer_info_t handle_info(desk_t *desk, pond_handle_t handle);
void deconstruct(desk_t *desk, pond_handle_t handle, size_t count, pond_handle_t *out_elements);

uint64_t live_blocks(desk_t *desk);

/* ---- Assertions ---- */

#define assert_released(desk, handle)                                                   \
  assert_fails(pond_tracker_resolve((desk)->tracker, handle, &(pond_buffer_t *){NULL}), \
               POND_FAILED_PRECONDITION, "already been released")

/* The live handles, oldest first, as in "weights:24x2 bias:4x1": tag, bytes and registrations. */
#define assert_listing(desk, expected) assert_string_equal(listing(desk), expected)
const char *listing(desk_t *desk);

#endif
