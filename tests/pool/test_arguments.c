/* Wrong and extreme arguments: NULL, other devices' streams, other versions' structs, huge sizes.
 */
#include <string.h>

#include "support/rig.h"

#define assert_refused(call, words) assert_fails(call, POND_INVALID_ARGUMENT, words)

/* `call` is refused, and sets `out` to NULL. */
#define assert_refused_clearing(out, call, words) \
  ((out) = (void *)&(out), assert_refused(call, words), assert_null(out))

/* ---- NULL ---- */

static void device_calls_name_their_null_argument(void **state) {
  rig_t *rig = *state;
  pond_device_t *device;
  pond_device_info_t info = {.struct_size = sizeof info};
  assert_refused_clearing(device, pond_device_open(NULL, &device), "`name`");
  assert_refused(pond_device_open("sim", NULL), "`out_device`");
  assert_refused(pond_device_get_info(NULL, &info), "`device`");
  assert_refused(pond_device_get_info(rig->device, NULL), "`info`");
  assert_refused(pond_device_allow_peer(NULL, rig->device), "`device`");
  assert_refused(pond_device_allow_peer(rig->device, NULL), "`peer`");
  pond_device_release(NULL);
}

static void stream_calls_name_their_null_argument(void **state) {
  rig_t *rig = *state;
  pond_stream_t *stream;
  char bytes[2] = {0};
  assert_refused_clearing(stream, pond_stream_create(NULL, &stream), "`device`");
  assert_refused(pond_stream_create(rig->device, NULL), "`out_stream`");
  assert_refused_clearing(stream, pond_stream_import(NULL, NULL, 0, &stream), "`device`");
  assert_refused(pond_stream_import(rig->device, NULL, 0, NULL), "`out_stream`");
  assert_refused(pond_stream_launch(NULL, count_up, NULL), "`stream`");
  assert_refused(pond_stream_launch(rig->a, NULL, NULL), "`function`");
  assert_refused(pond_stream_copy(NULL, bytes, bytes + 1, 1), "`stream`");
  assert_refused(pond_stream_copy(rig->a, NULL, bytes, 1), "not a range");
  assert_refused(pond_stream_copy(rig->a, bytes, NULL, 1), "not a range");
  assert_refused(pond_stream_fill(NULL, bytes, 0, 1), "`stream`");
  assert_refused(pond_stream_fill(rig->a, NULL, 0, 1), "not a range");
  assert_refused(pond_stream_wait_stream(NULL, rig->a), "`stream`");
  assert_refused(pond_stream_wait_stream(rig->a, NULL), "`other`");
  assert_refused(pond_stream_synchronize(NULL), "`stream`");
  /* An empty block is NULL, and must be usable like any other. */
  assert_ok(pond_stream_copy(rig->a, NULL, NULL, 0));
  assert_ok(pond_stream_fill(rig->a, NULL, 0, 0));
  assert_null(pond_stream_native(NULL));
  pond_stream_release(NULL);
}

static void pool_calls_name_their_null_argument(void **state) {
  rig_t *rig = *state;
  pond_pool_t *pool;
  void *block;
  pond_pool_stats_t stats = {.struct_size = sizeof stats};
  assert_refused_clearing(pool, pond_pool_create(NULL, NULL, &pool), "`device`");
  assert_refused(pond_pool_create(rig->device, NULL, NULL), "`out_pool`");
  assert_refused_clearing(block, pond_pool_alloc(NULL, 1, NULL, &block), "`pool`");
  assert_refused(pond_pool_alloc(rig->pool, 1, NULL, NULL), "`out_ptr`");
  assert_refused_clearing(block, pond_pool_alloc_with(NULL, 1, NULL, NULL, &block), "`pool`");
  assert_refused(pond_pool_alloc_with(rig->pool, 1, NULL, NULL, NULL), "`out_ptr`");
  assert_refused(pond_pool_free(NULL, rig, NULL), "`pool`");
  assert_refused(pond_pool_record_use(NULL, rig, NULL), "`pool`");
  assert_refused(pond_pool_trim(NULL, 0), "`pool`");
  assert_refused(pond_pool_set_limit(NULL, 0), "`pool`");
  assert_refused(pond_pool_set_headroom(NULL, 0), "`pool`");
  assert_refused(pond_pool_set_idle_time(NULL, 0), "`pool`");
  assert_refused(pond_pool_reset_peaks(NULL), "`pool`");
  assert_refused_clearing(block, pond_pool_realloc(NULL, rig, 1, NULL, &block), "`pool`");
  assert_refused(pond_pool_realloc(rig->pool, rig, 1, NULL, NULL), "`out_ptr`");
  assert_refused(pond_pool_get_stats(NULL, &stats), "`pool`");
  assert_refused(pond_pool_get_stats(rig->pool, NULL), "`stats`");
  assert_int_equal(pool_stats(rig->pool).allocations, 0);
  pond_pool_release(NULL);
}

static void source_calls_name_their_null_argument(void **state) {
  rig_t *rig = *state;
  pond_source_t *source;
  pond_lender_t *lender;
  pond_source_info_t info = {.struct_size = sizeof info};
  void *ptr;
  assert_refused_clearing(source, pond_source_create(NULL, POND_MEMORY_DEVICE, &source),
                          "`device`");
  assert_refused(pond_source_create(rig->device, POND_MEMORY_DEVICE, NULL), "`out_source`");
  assert_refused_clearing(ptr, pond_source_alloc(NULL, 1, 0, &ptr, NULL), "`source`");
  assert_refused(pond_source_free(NULL, rig), "`source`");
  assert_refused(pond_source_get_info(NULL, &info), "`source`");
  assert_refused(pond_source_add_visitor(NULL, NULL, NULL, NULL), "`source`");
  assert_refused_clearing(lender, pond_lender_create(NULL, &lender), "`allocate` and `free`");
  assert_refused(pond_lender_create(NULL, NULL), "`out_lender`");
  assert_refused_clearing(source, pond_lender_source(NULL, rig->device, &source), "`lender`");
  assert_ok(pond_source_create(rig->device, POND_MEMORY_DEVICE, &source));
  assert_refused(pond_source_alloc(source, 1, 0, NULL, NULL), "`out_ptr`");
  assert_refused(pond_source_get_info(source, NULL), "`info`");
  pond_source_release(source);
  pond_source_release(NULL);
  pond_lender_release(NULL);
}

TEST(tags_and_recordings_refuse_missing_and_overlong_names) {
  char name[5000] = "";
  pond_tag_t tag, child;
  assert_refused(pond_tag_create(0, NULL, &tag), "`name`");
  assert_refused(pond_tag_create(0, "x", NULL), "`out_tag`");
  assert_refused(pond_tag_create_library(NULL, &tag), "`name`");
  assert_refused(pond_tag_create_library("x", NULL), "`out_tag`");
  assert_refused(pond_record_start(NULL, NULL), "`path`");
  assert_refused(pond_tag_create(0, name, &tag), "1 to 1000 bytes");
  memset(name, 'x', 1000);
  assert_ok(pond_tag_create(0, name, &tag));
  assert_refused(pond_tag_create(tag, "x", &child), "1 to 1000 bytes");
  memset(name, 'x', sizeof name - 1);
  assert_refused(pond_record_start(name, NULL), "too long");
}

static void sim_calls_name_their_null_argument(void **state) {
  rig_t *rig = *state;
  void *native;
  pond_sim_stats_t stats = {.struct_size = sizeof stats};
  assert_refused(pond_sim_create(NULL, NULL), "`out_device`");
  assert_refused_clearing(native, pond_sim_stream_create(NULL, &native), "NULL");
  assert_refused(pond_sim_stream_create(rig->device, NULL), "`out_native`");
  assert_refused(pond_sim_stream_destroy(NULL, NULL), "NULL");
  assert_refused(pond_sim_stream_destroy(rig->device, NULL), "not a stream");
  assert_refused(pond_sim_stream_launch(NULL, NULL, count_up, NULL), "NULL");
  assert_refused(pond_sim_stream_launch(rig->device, NULL, NULL, NULL), "`function`");
  assert_refused(pond_sim_advance(NULL, NULL, 1), "NULL");
  assert_refused(pond_sim_fail(NULL, 0, 0, 0), "NULL");
  assert_refused(pond_sim_get_stats(NULL, &stats), "NULL");
  assert_refused(pond_sim_get_stats(rig->device, NULL), "`stats`");
}

/* ---- Wrong values ---- */

static void a_stream_of_another_device_is_refused(void **state) {
  rig_t *rig = *state;
  pond_device_t *device = new_sim(0);
  pond_stream_t *alien = new_stream(device), *import;
  char *block = rig_alloc(rig, 100, rig->a); /* the stream that the alien most resembles */
  assert_refused(rig_try_alloc(rig, 100, alien, 0, 0, NULL), "another device");
  assert_refused(pond_pool_record_use(rig->pool, block, alien), "another device");
  assert_refused(pond_pool_free(rig->pool, block, alien), "another device");
  assert_refused(pond_pool_realloc(rig->pool, block, 1, alien, &(void *){0}), "another device");
  assert_refused(pond_stream_wait_stream(rig->a, alien), "two devices");
  void *native = pond_stream_native(rig->a);
  assert_refused_clearing(import, pond_stream_import(device, native, 0, &import), "not a stream");
  assert_int_equal(pool_stats(rig->pool).live_blocks, 1);
  pond_stream_release(alien);
  pond_device_release(device);
}

static void a_source_or_peer_that_does_not_go_with_the_device_is_refused(void **state) {
  rig_t *rig = *state;
  pond_device_t *sim = new_sim(0);
  pond_pool_options_t options = {.struct_size = sizeof options};
  pond_pool_t *pool;
  assert_ok(pond_source_create(sim, POND_MEMORY_DEVICE, &options.source));
  assert_refused_clearing(pool, pond_pool_create(rig->device, &options, &pool), "another device");
  assert_refused(pond_device_allow_peer(rig->device, sim), "two platforms");
  assert_ok(pond_device_allow_peer(sim, sim));
  pond_source_release(options.source);
  pond_device_release(sim);
}

static void unknown_flags_and_odd_alignments_are_refused(void **state) {
  rig_t *rig = *state;
  pond_stream_t *stream;
  assert_refused(pond_stream_import(rig->device, NULL, 1U << 31, &stream), "flags");
  assert_refused(pond_sim_fail(rig->device, 1U << 31, 0, 1), "kinds");
  const pond_pool_options_t options = {.struct_size = sizeof options, .flags = UINT64_C(1) << 63};
  assert_refused(pond_pool_create(rig->device, &options, &(pond_pool_t *){0}), "flags");
  assert_refused(pond_source_create(rig->device, 3, &(pond_source_t *){0}), "kind of memory");
  assert_refused(rig_try_alloc(rig, 1, NULL, 0, UINT64_C(1) << 63, NULL), "flags");
  static const uint64_t alignments[] = {3, 384, GIB + 256, UINT64_MAX};
  for (size_t i = 0; i < COUNT_OF(alignments); i++) {
    assert_refused(rig_try_alloc(rig, 1, NULL, alignments[i], 0, NULL), "power of two");
  }
}

/* ---- struct_size ---- */

static uint64_t limit_from(rig_t *rig, const pond_pool_options_t *options) {
  pond_pool_t *pool;
  assert_ok(pond_pool_create(rig->device, options, &pool));
  uint64_t limit = pool_stats(pool).limit_bytes;
  pond_pool_release(pool);
  return limit;
}

static void null_and_zeroed_options_are_the_defaults(void **state) {
  rig_t *rig = *state;
  assert_int_equal(limit_from(rig, NULL), 0);
  assert_int_equal(limit_from(rig, &(pond_pool_options_t){0}), 0);
  void *block;
  assert_ok(pond_pool_alloc_with(rig->pool, 1, NULL, NULL, &block));
  assert_ok(pond_pool_free(rig->pool, block, NULL));
  assert_ok(pond_pool_alloc_with(rig->pool, 1, NULL, &(pond_alloc_options_t){0}, &block));
  assert_ok(pond_pool_free(rig->pool, block, NULL));
}

static void a_forgotten_or_garbage_size_is_refused(void **state) {
  rig_t *rig = *state;
  static const size_t sizes[] = {0, 1, sizeof(size_t) - 1, sizeof(size_t) + 1, GIB, SIZE_MAX};
  for (size_t i = 0; i < COUNT_OF(sizes); i++) {
    const pond_pool_options_t pool_options = {sizes[i], .flags = POND_POOL_SMALL_PAGES};
    const pond_alloc_options_t alloc_options = {sizes[i], .flags = POND_ALLOC_ZEROED};
    const pond_sim_options_t sim_options = {sizes[i], .capacity_bytes = GIB};
    pond_pool_t *pool;
    pond_device_t *device;
    void *block;
    assert_refused(pond_pool_create(rig->device, &pool_options, &pool), "struct_size");
    assert_refused(pond_pool_alloc_with(rig->pool, 1, NULL, &alloc_options, &block), "struct_size");
    assert_refused(pond_sim_create(&sim_options, &device), "struct_size");

    pond_pool_stats_t stats = {.struct_size = sizes[i]};
    pond_device_info_t info = {.struct_size = sizes[i]};
    pond_sim_stats_t counters = {.struct_size = sizes[i]};
    assert_refused(pond_pool_get_stats(rig->pool, &stats), "struct_size");
    assert_refused(pond_device_get_info(rig->device, &info), "struct_size");
    assert_refused(pond_sim_get_stats(rig->device, &counters), "struct_size");
  }
}

static void older_options_are_read_only_as_far_as_they_go(void **state) {
  rig_t *rig = *state;
  pond_pool_options_t options;
  memset(&options, 0xFF, sizeof options);
  options.struct_size = offsetof(pond_pool_options_t, on_out_of_memory);
  options.limit_bytes = PAGE;
  pond_pool_t *pool;
  void *block;
  assert_ok(pond_pool_create(rig->device, &options, &pool));
  assert_fails(pond_pool_alloc(pool, GIB, NULL, &block), POND_OUT_OF_MEMORY, "limit is 2.00 MiB");
  pond_pool_release(pool);
}

static void newer_options_are_accepted_unless_one_is_set(void **state) {
  rig_t *rig = *state;
  struct {
    pond_pool_options_t known;
    uint64_t unknown[2];
  } newer = {.known = {sizeof newer, .limit_bytes = GIB}};
  assert_int_equal(limit_from(rig, &newer.known), GIB);
  newer.unknown[1] = UINT64_C(1) << 63;
  pond_pool_t *pool;
  assert_refused_clearing(pool, pond_pool_create(rig->device, &newer.known, &pool), "version");
}

static void results_fill_just_the_bytes_that_the_caller_declared(void **state) {
  rig_t *rig = *state;
  rig_alloc(rig, 123, NULL);
  struct {
    pond_pool_stats_t known;
    uint64_t unknown[2], beyond;
  } caller;
  const size_t older = offsetof(pond_pool_stats_t, committed_bytes);
  const size_t newer = sizeof caller.known + sizeof caller.unknown;

  memset(&caller, 0xFF, sizeof caller);
  caller.known.struct_size = older;
  assert_ok(pond_pool_get_stats(rig->pool, &caller.known));
  assert_int_equal(caller.known.struct_size, older);
  assert_int_equal(caller.known.peak_live_bytes, 123);
  assert_true(is_filled((char *)&caller + older, sizeof caller - older, 0xFF));

  caller.known.struct_size = newer;
  assert_ok(pond_pool_get_stats(rig->pool, &caller.known));
  assert_int_equal(caller.known.struct_size, newer);
  assert_int_equal(caller.known.committed_bytes, PAGE);
  assert_true(is_filled(caller.unknown, sizeof caller.unknown, 0));
  assert_int_equal(caller.beyond, UINT64_MAX);
}

/* ---- Nothing wraps ---- */

static void huge_sizes_are_out_of_memory(void **state) {
  rig_t *rig = *state;
  rig_free(rig, rig_alloc(rig, PAGE, NULL), NULL); /* something for a wrapped size to fit in */
  rig_alloc(rig, 1, NULL);
  static const size_t offsets[] = {0, 1, 63, 255, 256, PAGE - 1, PAGE, 4 * PAGE - 1, GIB};
  for (size_t top = SIZE_MAX; top > device_info(rig->device).capacity_bytes + GIB; top /= 2) {
    for (size_t i = 0; i < COUNT_OF(offsets); i++) {
      assert_fails(rig_try_alloc(rig, top - offsets[i], NULL, 0, 0, NULL), POND_OUT_OF_MEMORY, "");
      assert_fails(rig_try_alloc(rig, top - offsets[i], rig->a, GIB, POND_ALLOC_ZEROED, NULL),
                   POND_OUT_OF_MEMORY, "");
    }
  }
  assert_int_equal(pool_stats(rig->pool).live_bytes, 1);
}

static void huge_alignments_are_met_or_out_of_memory(void **state) {
  rig_t *rig = *state;
  rig_limit(rig, 4 * PAGE);
  rig_alloc(rig, 1, NULL);
  for (uint64_t alignment = 2 * GIB; alignment; alignment *= 2) {
    char *block;
    pond_status_t status = rig_try_alloc(rig, 100, NULL, alignment, 0, &block);
    if (status != POND_OK) assert_fails(status, POND_OUT_OF_MEMORY, "");
    assert_int_equal((uintptr_t)block % alignment, 0);
    rig_free(rig, block, NULL);
    assert_ok(pond_pool_trim(rig->pool, 0));
    assert_fails(rig_try_alloc(rig, 0 - alignment, NULL, alignment, 0, NULL), POND_OUT_OF_MEMORY,
                 "");
  }
}

static void huge_limits_and_keeps_restrict_nothing(void **state) {
  rig_t *rig = *state;
  static const uint64_t huge[] = {
      UINT64_MAX, UINT64_MAX - 1, UINT64_MAX - PAGE + 1, UINT64_C(1) << 63, UINT64_C(1) << 62,
  };
  for (size_t i = 0; i < COUNT_OF(huge); i++) {
    rig_limit(rig, huge[i]);
    assert_int_equal(pool_stats(rig->pool).limit_bytes, huge[i]);
    rig_alloc(rig, PAGE + 1, NULL);
    rig_free(rig, rig_alloc(rig, 8 * PAGE, NULL), NULL);
    uint64_t committed = pool_stats(rig->pool).committed_bytes;
    assert_ok(pond_pool_trim(rig->pool, huge[i]));
    assert_int_equal(pool_stats(rig->pool).committed_bytes, committed);
  }
}

static void a_huge_capacity_does_not_let_huge_sizes_through(void **state) {
  (void)state;
  pond_device_t *device = new_sim(UINT64_MAX);
  pond_pool_t *pool = new_pool(device, UINT64_MAX);
  void *block;
  assert_fails(pond_pool_alloc(pool, SIZE_MAX, NULL, &block), POND_OUT_OF_MEMORY, "16.00 EiB");
  assert_fails(pond_pool_alloc(pool, SIZE_MAX / 2, NULL, &block), POND_OUT_OF_MEMORY, "8.00 EiB");
  assert_ok(pond_pool_alloc(pool, 5 * GIB + 1, NULL, &block));
  assert_int_equal(pool_stats(pool).live_bytes, 5 * GIB + 1);
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_int_equal(pool_stats(pool).live_bytes, 0);
  pond_pool_release(pool);
  pond_device_release(device);
}

static void a_range_past_the_end_of_the_addresses_is_refused(void **state) {
  rig_t *rig = *state;
  char *block = rig_alloc(rig, 512, rig->a), *top = (char *)(UINTPTR_MAX - 9);
  assert_refused(pond_stream_fill(rig->a, block, 0, SIZE_MAX), "not a range");
  assert_refused(pond_stream_copy(rig->a, block, top, 256), "not a range");
  assert_refused(pond_stream_copy(rig->a, top, block, 256), "not a range");
}

int main(void) {
  const struct CMUnitTest arguments[] = {
      ON_SIM(device_calls_name_their_null_argument),
      ON_BOTH(stream_calls_name_their_null_argument),
      ON_BOTH(pool_calls_name_their_null_argument),
      ON_SIM(source_calls_name_their_null_argument),
      ON_SIM(sim_calls_name_their_null_argument),
      ON_BOTH(a_stream_of_another_device_is_refused),
      ON_HOST(a_source_or_peer_that_does_not_go_with_the_device_is_refused),
      ON_SIM(unknown_flags_and_odd_alignments_are_refused),
      ON_SIM(null_and_zeroed_options_are_the_defaults),
      ON_SIM(a_forgotten_or_garbage_size_is_refused),
      ON_SIM(older_options_are_read_only_as_far_as_they_go),
      ON_SIM(newer_options_are_accepted_unless_one_is_set),
      ON_SIM(results_fill_just_the_bytes_that_the_caller_declared),
      ON_BOTH(huge_sizes_are_out_of_memory),
      ON_BOTH(huge_alignments_are_met_or_out_of_memory),
      ON_BOTH(huge_limits_and_keeps_restrict_nothing),
      cmocka_unit_test(a_huge_capacity_does_not_let_huge_sizes_through),
      ON_BOTH(a_range_past_the_end_of_the_addresses_is_refused),
      /* Last, since a rig would take its tag for a leak. */
      cmocka_unit_test(tags_and_recordings_refuse_missing_and_overlong_names),
  };
  return cmocka_run_group_tests(arguments, NULL, NULL);
}
