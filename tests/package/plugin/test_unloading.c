/* Unloading a plugin that has linked the static library. Each test has a process of its own. */
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>

#include "plugin.h"
#include "support/child.h"

static void *library;

static const plugin_t *load(void) {
  library = dlopen(PLUGIN, RTLD_NOW);
  child_check(library);
  return dlsym(library, "plugin");
}

static bool is_loaded(void) {
  void *found = dlopen(PLUGIN, RTLD_NOW | RTLD_NOLOAD);
  if (found) dlclose(found);
  return found;
}

static void await_unloading(void) {
  while (is_loaded()) usleep(100);
}

static void do_nothing(void) {}

static void load_and_unload(void) {
  for (int i = 0; i < 50; i++) {
    child_check(!load()->use_and_release());
    dlclose(library);
    await_unloading();
  }
  child_check(child_succeeds(do_nothing));
  exit(0);
}

TEST(it_goes_once_all_is_released_and_leaves_no_handler_behind) {
  assert_child_succeeds(load_and_unload);
}

static size_t mapped_pages(void) {
  char text[64] = "";
  FILE *file = fopen("/proc/self/statm", "r");
  child_check(file && fgets(text, sizeof text, file));
  fclose(file);
  return strtoull(text, NULL, 10);
}

static void reload_and_measure(void) {
  size_t settled = 0;
  for (int i = 0; i < 30; i++) {
    if (i == 5) settled = mapped_pages();
    child_check(!load()->make_many_records());
    dlclose(library);
    child_check(!is_loaded());
  }
  child_check(mapped_pages() == settled);
}

TEST(it_leaves_none_of_its_heap_behind) { assert_child_succeeds(reload_and_measure); }

/* glibc has room for some 200 initial-exec pointers of plugins, so each must be given back. */
static void reload_often(void) {
  for (int i = 0; i < 400; i++) {
    load();
    dlclose(library);
  }
}

TEST(it_can_be_loaded_again_and_again) { assert_child_succeeds(reload_often); }

static void block(void *semaphore) { sem_wait(semaphore); }

static void unload_during_work(void) {
  sem_t go;
  sem_init(&go, 0, 0);
  child_check(!load()->leave_work(block, &go));
  dlclose(library);
  child_check(is_loaded());
  sem_post(&go);
  await_unloading();
}

TEST(it_stays_until_its_queued_work_has_run) { assert_child_succeeds(unload_during_work); }

static void unload_with_threads(void) {
  child_check(!load()->leave_everything("/dev/null"));
  dlclose(library);
  child_check(is_loaded());
  child_check(child_succeeds(do_nothing));
  exit(0);
}

TEST(it_stays_for_what_was_never_released) { assert_child_succeeds(unload_with_threads); }

static void *use_caches_and_unload(void *unused) {
  child_check(!load()->use_caches());
  dlclose(library);
  child_check(!is_loaded());
  return unused;
}

static void unload_before_a_thread_ends(void) {
  pthread_t thread;
  child_check(pthread_create(&thread, NULL, use_caches_and_unload, NULL) == 0);
  pthread_join(thread, NULL);
}

TEST(it_goes_though_a_thread_that_had_a_cache_lives_on) {
  assert_child_succeeds(unload_before_a_thread_ends);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(it_goes_though_a_thread_that_had_a_cache_lives_on),
      cmocka_unit_test(it_goes_once_all_is_released_and_leaves_no_handler_behind),
      cmocka_unit_test(it_leaves_none_of_its_heap_behind),
      cmocka_unit_test(it_can_be_loaded_again_and_again),
      cmocka_unit_test(it_stays_until_its_queued_work_has_run),
      cmocka_unit_test(it_stays_for_what_was_never_released),
  };
  return cmocka_run_group_tests(tests, NULL, NULL);
}
