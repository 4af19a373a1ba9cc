/* The order that hook.h keeps, on `sim`, where no work runs until something waits for it. */
#include <pthread.h>
#include <unistd.h>

#include "support/heap_spy.h"
#include "support/testing.h"

#define CAPACITY (32 * PAGE)

static pond_device_t *sim;
static pond_pool_t *pool;
static pond_hook_t *one, *other;
static void *side, *reader; /* native streams; no hook ever hears of the second */
static int reads;

static pond_hook_t *new_hook(const char *name) {
  pond_tag_t library;
  pond_hook_t *hook;
  assert_ok(pond_tag_create_library(name, &library));
  assert_ok(pond_hook_create(pool, library, &hook));
  return hook;
}

static int set_up(uint64_t flags) {
  sim = new_sim(CAPACITY);
  const pond_pool_options_t options = {.struct_size = sizeof options, .flags = flags};
  assert_ok(pond_pool_create(sim, &options, &pool));
  one = new_hook("one");
  other = new_hook("other");
  assert_ok(pond_sim_stream_create(sim, &side));
  assert_ok(pond_sim_stream_create(sim, &reader));
  reads = 0;
  return 0;
}

static int with_pages(void **state) { return (void)state, set_up(0); }
static int with_regions(void **state) { return (void)state, set_up(POND_POOL_PLAIN_REGIONS); }

static int tear_down(void **state) {
  (void)state;
  assert_int_equal(pool_stats(pool).live_blocks, 0);
  assert_ok(pond_hook_trim(one));
  assert_int_equal(sim_stats(sim).used_bytes, 0);
  assert_int_equal(sim_stats(sim).dead_handle_calls, 0);
  pond_hook_release(one);
  pond_pool_release(pool);
  pond_hook_release(other);
  pond_device_release(sim);
  return 0;
}

static void *take(pond_hook_t *hook, size_t size, void *stream) {
  void *block;
  assert_ok(pond_hook_alloc(hook, size, stream, 0, &block));
  return block;
}

static void give(pond_hook_t *hook, void *block) {
  assert_ok(pond_hook_free(hook, block, 0, NULL));
}

static void read_on(void *stream) {
  assert_ok(pond_sim_stream_launch(sim, stream, count_up, &reads));
}

static void *freed_under_a_read(size_t size, void *stream) {
  void *block = take(one, size, stream);
  read_on(reader);
  give(one, block);
  return block;
}

TEST(with_room_only_its_own_stream_and_library_get_a_block_and_nothing_waits) {
  void *block = freed_under_a_read(4 * PAGE, side), *raw = new_block(pool, 4 * PAGE, NULL);
  void *others[] = {take(one, 4 * PAGE, NULL), take(one, 4 * PAGE, POND_HOOK_ANY_STREAM),
                    take(other, 4 * PAGE, side)};
  assert_false(overlap(raw, 4 * PAGE, block, 4 * PAGE));
  for (size_t i = 0; i < COUNT_OF(others); i++) {
    assert_false(overlap(others[i], 4 * PAGE, block, 4 * PAGE));
    give(i < 2 ? one : other, others[i]);
  }
  assert_ptr_equal(take(one, 4 * PAGE, side), block);
  assert_true(reads == 0 && pool_stats(pool).moved_bytes == 0);
  give(one, block);
  assert_ok(pond_pool_free(pool, raw, NULL));
}

TEST(whatever_takes_memory_from_its_stream_first_waits_for_the_whole_device) {
  for (int way = 0; way < 7; way++) {
    void *first = take(one, 12 * PAGE, side), *between = take(one, PAGE, side);
    freed_under_a_read(12 * PAGE, side);
    give(one, first);
    if (way == 0) give(one, take(one, 12 * PAGE, NULL));
    if (way == 1) give(other, take(other, 12 * PAGE, side));
    if (way == 2) give(one, take(one, 30 * PAGE, side)); /* so its own pages must move */
    if (way == 3) assert_ok(pond_pool_free(pool, new_block(pool, 12 * PAGE, NULL), NULL));
    if (way == 4) assert_ok(pond_pool_trim(pool, 0));
    if (way == 5) assert_ok(pond_pool_set_limit(pool, 2 * PAGE) || pond_pool_set_limit(pool, 0));
    if (way == 6) {
      pond_pool_t *second = new_pool(sim, 0);
      assert_ok(pond_pool_free(second, new_block(second, 12 * PAGE, NULL), NULL));
      pond_pool_release(second);
    }
    assert_int_equal(reads, way + 1);
    give(one, between);
    assert_ok(pond_hook_trim(one));
  }
}

TEST(a_named_stream_holds_a_block_back_only_until_its_work_has_run) {
  void *block = take(one, PAGE, NULL);
  read_on(side);
  read_on(reader);
  assert_ok(pond_hook_free(one, block, 1, &side));
  void *second = take(one, PAGE, NULL);
  assert_ptr_not_equal(second, block);
  assert_ok(pond_sim_advance(sim, side, SIZE_MAX));
  assert_ptr_equal(take(one, PAGE, NULL), block);
  assert_int_equal(reads, 1);
  give(one, block);
  give(one, second);
}

TEST(a_new_stream_takes_over_an_old_ones_memory_only_if_its_work_is_known_to_have_ended) {
  for (int has_run = 0; has_run < 2; has_run++) {
    for (size_t is_named = 0; is_named < 2; is_named++) {
      void *block = take(one, PAGE, side), *handle = side;
      read_on(side);
      assert_ok(pond_hook_free(one, block, is_named, &side));
      assert_ok(pond_sim_advance(sim, side, has_run ? SIZE_MAX : 0));
      assert_ok(pond_sim_stream_destroy(sim, side));
      assert_ok(pond_sim_stream_create(sim, &side));
      assert_ptr_equal(side, handle);
      void *next = take(one, PAGE, side);
      assert_int_equal(next == block, has_run && is_named);
      give(one, next);
      assert_ok(pond_hook_trim(one));
    }
  }
}

TEST(streams_that_are_gone_do_not_pile_up) {
  for (int i = 0; i < 2000; i++) {
    give(one, take(one, 256, side));
    assert_ok(pond_sim_stream_destroy(sim, side));
    assert_ok(pond_sim_stream_create(sim, &side));
  }
  assert_at_most(pool_stats(pool).bookkeeping_bytes, 24 * MIB);
  assert_at_most(pool_stats(pool).thread_waits, 1); /* when their memory has filled the device */
}

static void complete_soon(void *event) {
  usleep(50000);
  pond_event_complete(event, POND_OK, NULL);
}

TEST(only_a_hook_waits_for_a_gate_to_open) {
  pond_stream_t *gated = new_stream(sim);
  pond_event_t *go;
  void *block;
  assert_ok(pond_event_create(&go));
  assert_ok(pond_stream_wait_event(gated, go));
  freed_under_a_read(CAPACITY, side);
  assert_fails(pond_pool_alloc(pool, PAGE, NULL, &block), POND_OUT_OF_MEMORY, "still in use");
  assert_ok(pond_pool_trim(pool, 0));
  assert_int_equal(reads, 0);

  pond_stream_t *opener;
  pond_device_t *host;
  assert_ok(pond_device_open("host", &host));
  opener = new_stream(host);
  assert_ok(pond_stream_launch(opener, complete_soon, go));
  give(one, take(one, PAGE, NULL));
  assert_int_equal(reads, 1);
  assert_ok(pond_stream_synchronize(opener));
  pond_event_release(go);
  pond_stream_release(opener);
  pond_stream_release(gated);
  pond_device_release(host);
}

TEST(a_graph_holds_its_own_blocks_and_waits_for_the_device_once_it_is_released) {
  pond_graph_t *graph;
  void *earlier = take(one, 20 * PAGE, side), *block;
  assert_ok(pond_graph_create(sim, &graph));
  assert_ok(pond_hook_begin_capture(one, graph, side, 0));
  give(one, earlier);
  void *inside = take(one, 8 * PAGE, side);
  assert_false(overlap(inside, 8 * PAGE, earlier, 20 * PAGE));
  assert_fails(pond_hook_alloc(one, 8 * PAGE, side, 0, &block), POND_OUT_OF_MEMORY, "capture");
  assert_fails(pond_graph_release_after_all(graph), POND_FAILED_PRECONDITION, "not been ended");
  assert_ok(pond_graph_end_capture(graph));
  give(one, inside);
  assert_ok(pond_hook_trim(one));
  assert_int_equal(pool_stats(pool).committed_bytes, 8 * PAGE);
  read_on(reader);
  assert_ok(pond_graph_release_after_all(graph));
  give(one, take(one, PAGE, side));
  assert_int_equal(reads, 0);
  give(one, take(one, CAPACITY, side));
  assert_int_equal(reads, 1);
}

TEST(a_block_that_outlives_its_graph_still_waits_for_later_work) {
  pond_graph_t *graph;
  assert_ok(pond_graph_create(sim, &graph));
  assert_ok(pond_hook_begin_capture(one, graph, side, POND_HOOK_LONG_LIVED));
  void *output = take(one, 20 * PAGE, side);
  assert_ok(pond_graph_end_capture(graph));
  assert_ok(pond_graph_release_after_all(graph));
  give(one, take(one, PAGE, NULL));
  assert_ok(pond_hook_trim(one));
  read_on(reader);
  give(one, output);
  give(one, take(one, 20 * PAGE, NULL));
  assert_int_equal(reads, 1);
}

TEST(a_hooks_limit_is_of_its_own_blocks_however_small) {
  void *theirs = take(other, 8 * PAGE, NULL), *block;
  assert_ok(pond_hook_set_limit(one, 1000));
  void *ours = take(one, 1000, NULL);
  assert_fails(pond_hook_alloc(one, 1, NULL, 0, &block), POND_OUT_OF_MEMORY, "library's own");
  give(one, ours);
  assert_ok(pond_hook_set_limit(one, 6 * PAGE));
  give(one, take(one, 4 * PAGE, NULL));
  give(one, take(one, 4 * PAGE, side));
  assert_at_most(pool_stats(pool).peak_committed_bytes, 14 * PAGE);
  give(other, theirs);
}

TEST(misuse_is_refused) {
  void *block = take(one, 100, NULL), *none;
  pond_pool_t *host = new_host_pool(0, 0);
  pond_hook_t *hook;
  assert_fails(pond_hook_free(other, block, 0, NULL), POND_INVALID_ARGUMENT, "no live block");
  assert_fails(pond_hook_free(one, block, 1, NULL), POND_INVALID_ARGUMENT, "streams");
  assert_fails(pond_hook_alloc(one, 1, NULL, 64, &none), POND_INVALID_ARGUMENT, "flags");
  assert_fails(pond_hook_create(host, 0, &hook), POND_UNAVAILABLE, "host");
  pond_device_t *second = new_sim(CAPACITY);
  assert_fails(pond_hook_record_stream(one, block, second, POND_HOOK_ANY_STREAM),
               POND_INVALID_ARGUMENT, "one by one");
  pond_device_release(second);
  give(one, block);
  assert_fails(pond_hook_free(one, block, 1, &side), POND_INVALID_ARGUMENT, "no live block");
  pond_pool_release(host);
}

TEST(a_free_that_the_heap_or_the_driver_fails_is_made_later_and_safely) {
  for (int heap_fails = 0; heap_fails < 2; heap_fails++) {
    void *block = take(one, 20 * PAGE, NULL);
    read_on(side);
    assert_ok(pond_sim_fail(sim, POND_SIM_CALL_STREAM, 0, UINT64_MAX));
    heap_fail(0, heap_fails ? UINT64_MAX : 0);
    assert_ok(pond_hook_free(one, block, 1, &side));
    heap_fail(0, 0);
    assert_ok(pond_sim_fail(sim, 0, 0, 0));
    assert_fails(pond_hook_free(one, block, 0, NULL), POND_INVALID_ARGUMENT, "no live block");
    give(one, take(one, 20 * PAGE, NULL));
    assert_int_equal(reads, heap_fails + 1);
  }
}

static pond_hook_stats_t hook_stats(pond_hook_t *hook) {
  pond_hook_stats_t stats = {.struct_size = sizeof stats};
  assert_ok(pond_hook_get_stats(hook, &stats));
  return stats;
}

static void assert_counter(pond_hook_counter_t counter, uint64_t current, uint64_t peak,
                           uint64_t added, uint64_t removed) {
  assert_memory_equal(&counter, (&(pond_hook_counter_t){current, peak, added, removed}),
                      sizeof counter);
}

TEST(a_hook_counts_its_own_blocks_as_asked_for_and_as_rounded) {
  void *small, *large = take(one, 2 * PAGE, NULL), *theirs = take(other, PAGE, NULL);
  for (int i = 0; i < 2; i++) { /* the second time by the short path */
    assert_ok(pond_hook_alloc(one, 513, side, POND_HOOK_ROUNDED | POND_HOOK_LONG_LIVED, &small));
    if (i == 0) give(one, small);
  }
  give(one, large);
  pond_hook_stats_t stats = hook_stats(one);
  assert_counter(stats.all.blocks, 1, 2, 3, 2);
  assert_counter(stats.small.bytes, 1024, 1024, 2048, 1024);
  assert_counter(stats.small.requested_bytes, 513, 513, 1026, 513);
  assert_counter(stats.large.bytes, 0, 2 * PAGE, 2 * PAGE, 2 * PAGE);
  assert_int_equal(stats.held_bytes.current, pool_stats(pool).committed_bytes - PAGE);

  assert_ok(pond_hook_reset_peaks(one) || pond_hook_reset_totals(one));
  assert_counter(hook_stats(one).all.bytes, 1024, 1024, 0, 0);
  give(one, small);
  give(other, theirs);
}

TEST(a_block_tells_its_size_its_stream_and_its_note) {
  void *ptr;
  int destroyed = 0;
  pond_hook_block_t block = {.struct_size = sizeof block};
  assert_ok(pond_hook_alloc(one, 1, side, POND_HOOK_ROUNDED, &ptr));
  assert_ok(pond_hook_set_note(one, ptr, &destroyed, count_up));
  assert_fails(pond_hook_set_note(one, ptr, &reads, count_up), POND_ALREADY_EXISTS, "has a note");
  assert_ok(pond_hook_get_block(one, ptr, &block));
  assert_true(block.size == 512 && block.requested_bytes == 1);
  assert_true(block.stream == side && block.note == &destroyed);
  assert_fails(pond_hook_get_block(other, ptr, &block), POND_NOT_FOUND, "no live block");
  give(one, ptr);
  assert_int_equal(destroyed, 1);
  assert_ptr_equal(take(one, 512, side), ptr);
  assert_ok(pond_hook_get_block(one, ptr, &block));
  assert_true(block.requested_bytes == 512 && !block.note);
  give(one, ptr);
}

TEST(a_recorded_stream_holds_a_block_back_for_all_its_work_up_to_the_free) {
  void *block = take(one, PAGE, NULL);
  assert_ok(pond_hook_record_stream(one, block, sim, side));
  read_on(side);
  give(one, block);
  void *second = take(one, PAGE, NULL);
  assert_ptr_not_equal(second, block);
  assert_ok(pond_sim_advance(sim, side, SIZE_MAX));
  assert_ptr_equal(take(one, PAGE, NULL), block);
  assert_int_equal(pool_stats(pool).thread_waits, 0);
  give(one, block);
  give(one, second);
}

TEST(a_free_in_a_capture_is_put_off_until_its_end_even_if_the_hook_is_released) {
  pond_hook_t *third = new_hook("third");
  pond_graph_t *graph;
  void *block = take(third, PAGE, NULL);
  assert_ok(pond_graph_create(sim, &graph));
  assert_ok(pond_hook_begin_capture(one, graph, side, 0));
  assert_ok(pond_hook_record_stream(third, block, sim, side));
  give(third, block);
  assert_fails(pond_hook_free(third, block, 0, NULL), POND_INVALID_ARGUMENT, "no live block");
  assert_int_equal(hook_stats(third).all.blocks.current, 0);
  pond_hook_release(third);
  assert_int_equal(pool_stats(pool).live_blocks, 1);
  assert_ok(pond_graph_end_capture(graph));
  assert_int_equal(pool_stats(pool).live_blocks, 0);
  assert_ok(pond_graph_release_after_all(graph));
}

TEST(a_wait_for_memory_that_has_piled_up_is_counted) {
  pond_device_t *large = new_sim(GIB);
  pond_pool_t *its = new_pool(large, 0);
  pond_hook_t *hook;
  assert_ok(pond_hook_create(its, 0, &hook));
  for (uint64_t waits = 0; waits < 2; waits++) {
    give(hook, take(hook, 40 * MIB, POND_HOOK_ANY_STREAM));
    assert_ok(pond_hook_may_wait(hook, NULL));
    assert_int_equal(pool_stats(its).thread_waits, waits);
  }
  pond_hook_release(hook);
  pond_pool_release(its);
  pond_device_release(large);
}

enum { THREADS = 4, ROUNDS = 300 };

/* Returns NULL if every call has succeeded. */
static void *use_new_and_old_streams(void *long_lived) {
  for (int i = 0; i < ROUNDS; i++) {
    void *brief, *blocks[2];
    if (pond_sim_stream_create(sim, &brief) || pond_hook_alloc(one, 512, brief, 0, &blocks[0]) ||
        pond_hook_alloc(one, 100, long_lived, POND_HOOK_LONG_LIVED | POND_HOOK_ROUNDED,
                        &blocks[1]) ||
        pond_hook_record_stream(one, blocks[1], sim, reader) ||
        pond_hook_free(one, blocks[0], 1, &brief) || pond_hook_free(one, blocks[1], 0, NULL) ||
        pond_sim_stream_destroy(sim, brief)) {
      return long_lived;
    }
  }
  return NULL;
}

TEST(threads_share_a_hook_while_captures_put_their_frees_off) {
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) {
    void *stream;
    assert_ok(pond_sim_stream_create(sim, &stream));
    assert_int_equal(pthread_create(&threads[i], NULL, use_new_and_old_streams, stream), 0);
  }
  pond_graph_t *graph;
  assert_ok(pond_graph_create(sim, &graph));
  for (int i = 0; i < ROUNDS; i++) {
    assert_ok(pond_hook_begin_capture(one, graph, side, 0));
    usleep(10);
    assert_ok(pond_graph_end_capture(graph));
  }
  void *failure = NULL;
  for (int i = 0; i < THREADS; i++) {
    void *its;
    pthread_join(threads[i], &its);
    if (its) failure = its;
  }
  assert_null(failure);
  assert_ok(pond_graph_release_after_all(graph));
  pond_hook_counter_t requested = hook_stats(one).all.requested_bytes;
  assert_true(requested.current == 0 && requested.added == (uint64_t)THREADS * ROUNDS * 612);
}

#ifdef POND_CHECKED /* in other builds a lock is no call */
static _Thread_local unsigned locks_taken;
void real_lock(void *mutex) __asm__("__real_pond_lock");
void counted_lock(void *mutex) __asm__("__wrap_pond_lock");
void counted_lock(void *mutex) {
  locks_taken++;
  real_lock(mutex);
}
#endif

TEST(the_usual_request_and_the_usual_free_each_take_one_lock) {
#ifdef POND_CHECKED
  void *streams[] = {NULL, side}, *block;
  for (size_t i = 0; i < COUNT_OF(streams); i++) {
    unsigned for_request = 0;
    for (int round = 0; round < 2; round++) {
      locks_taken = 0;
      assert_ok(
          pond_hook_alloc(one, 1000, streams[i], POND_HOOK_LONG_LIVED | POND_HOOK_ROUNDED, &block));
      for_request = locks_taken;
      give(one, block);
    }
    assert_int_equal(for_request, 1);
    assert_int_equal(locks_taken, 2);
  }
#else
  skip();
#endif
}

#define WITH_PAGES(test) cmocka_unit_test_setup_teardown(test, with_pages, tear_down)
#define BOTH_WAYS(test) \
  WITH_PAGES(test), { #test " in regions", test, with_regions, tear_down, NULL }

int main(void) {
  const struct CMUnitTest tests[] = {
      WITH_PAGES(a_free_that_the_heap_or_the_driver_fails_is_made_later_and_safely),
      BOTH_WAYS(with_room_only_its_own_stream_and_library_get_a_block_and_nothing_waits),
      BOTH_WAYS(whatever_takes_memory_from_its_stream_first_waits_for_the_whole_device),
      BOTH_WAYS(a_named_stream_holds_a_block_back_only_until_its_work_has_run),
      BOTH_WAYS(a_new_stream_takes_over_an_old_ones_memory_only_if_its_work_is_known_to_have_ended),
      WITH_PAGES(streams_that_are_gone_do_not_pile_up),
      WITH_PAGES(only_a_hook_waits_for_a_gate_to_open),
      BOTH_WAYS(a_graph_holds_its_own_blocks_and_waits_for_the_device_once_it_is_released),
      BOTH_WAYS(a_block_that_outlives_its_graph_still_waits_for_later_work),
      BOTH_WAYS(a_hooks_limit_is_of_its_own_blocks_however_small),
      WITH_PAGES(misuse_is_refused),
      WITH_PAGES(threads_share_a_hook_while_captures_put_their_frees_off),
      WITH_PAGES(a_hook_counts_its_own_blocks_as_asked_for_and_as_rounded),
      WITH_PAGES(a_block_tells_its_size_its_stream_and_its_note),
      BOTH_WAYS(a_recorded_stream_holds_a_block_back_for_all_its_work_up_to_the_free),
      WITH_PAGES(a_free_in_a_capture_is_put_off_until_its_end_even_if_the_hook_is_released),
      WITH_PAGES(a_wait_for_memory_that_has_piled_up_is_counted),
      WITH_PAGES(the_usual_request_and_the_usual_free_each_take_one_lock),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
