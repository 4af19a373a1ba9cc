/* Opening devices by name, and what they say of themselves. */
#include <dlfcn.h>
#include <string.h>

#include "support/heap_spy.h"
#include "support/testing.h"

static pond_device_t *open_device(const char *name) {
  pond_device_t *device;
  assert_ok(pond_device_open(name, &device));
  return device;
}

static void assert_cannot_open(const char *name, pond_status_t status, const char *words) {
  pond_device_t *device = (pond_device_t *)&status;
  assert_fails(pond_device_open(name, &device), status, words);
  assert_null(device);
}

static void the_host_describes_itself(void **state) {
  (void)state;
  pond_device_t *host = open_device("host");
  pond_device_info_t info = device_info(host);
  assert_string_equal(info.name, "host");
  assert_string_not_equal(info.description, "");
  assert_at_least(info.capacity_bytes, 64 * MIB);
  assert_int_equal(info.alignment, 64);
  assert_int_equal(info.flags, POND_DEVICE_HOST_ACCESSIBLE);
  pond_device_release(host);
}

static void the_simulator_describes_itself(void **state) {
  (void)state;
  pond_device_t *sim = open_device("sim");
  pond_device_info_t info = device_info(sim);
  assert_string_equal(info.name, "sim");
  assert_int_equal(info.capacity_bytes, 64 * 1024 * GIB);
  assert_int_equal(info.alignment, 256);
  assert_int_equal(info.flags, 0);
  pond_device_release(sim);
}

static void a_name_gives_the_same_device_while_it_is_open(void **state) {
  (void)state;
  pond_device_t *first = open_device("sim"), *second = open_device("sim:0");
  assert_ptr_equal(first, second);
  pond_device_release(first);
  assert_string_equal(device_info(second).name, "sim");
  pond_device_release(second);
}

static void a_stream_keeps_its_device_open(void **state) {
  (void)state;
  pond_device_t *device = open_device("sim");
  pond_stream_t *stream = new_stream(device);
  uint64_t calls = sim_stats(device).stream_calls;
  pond_device_release(device);

  device = open_device("sim");
  assert_at_least(sim_stats(device).stream_calls, calls);
  pond_stream_release(stream);
  pond_device_release(device);

  device = open_device("sim");
  assert_true(sim_stats(device).stream_calls < calls); /* a new one, at last */
  pond_device_release(device);
}

static void ordinals_and_private_simulators_are_separate_devices(void **state) {
  (void)state;
  pond_device_t *unnamed = new_sim(GIB), *first = open_device("sim"), *next = open_device("sim:1");
  assert_ptr_not_equal(first, unnamed);
  assert_ptr_not_equal(first, next);
  assert_string_equal(device_info(next).name, "sim:1");
  assert_int_equal(device_info(unnamed).capacity_bytes, GIB);
  pond_device_release(unnamed);
  pond_device_release(first);
  pond_device_release(next);
}

static void a_malformed_name_is_quoted_back(void **state) {
  (void)state;
  static const char *const names[] = {
      "",      ":",      ":0",     "gpu",    "HOST",   "hos",     "hosts",          " host",
      "host:", "host:x", "sim:-1", "sim:+1", "sim:1 ", "sim:0:0", "sim:4294967296", "%s%n",
  };
  for (size_t i = 0; i < COUNT_OF(names); i++) {
    assert_cannot_open(names[i], POND_INVALID_ARGUMENT, names[i]);
  }
}

static void a_very_long_name_still_gets_advice(void **state) {
  (void)state;
  char name[5000] = "";
  memset(name, 'x', sizeof name - 1);
  assert_cannot_open(name, POND_INVALID_ARGUMENT, "cuda:0");
}

static void there_is_one_host(void **state) {
  (void)state;
  assert_cannot_open("host:1", POND_NOT_FOUND, "host:1");
}

static void cuda_without_a_driver_says_what_is_missing(void **state) {
  (void)state;
  if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_LOCAL)) {
    print_message("This machine has libcuda.so.1.\n");
    skip();
  }
  assert_cannot_open("cuda", POND_UNAVAILABLE, "driver");
  assert_cannot_open("cuda:3", POND_UNAVAILABLE, "libcuda.so.1");
}

static void *fail_on_this_thread(void *began_clean) {
  *(bool *)began_clean = *pond_last_error() == '\0';
  pond_device_t *device;
  pond_device_open("theirs", &device);
  return NULL;
}

static void each_thread_has_its_own_last_error(void **state) {
  (void)state;
  assert_cannot_open("ours", POND_INVALID_ARGUMENT, "ours");
  bool began_clean = false;
  run_on_new_thread(fail_on_this_thread, &began_clean);
  assert_true(began_clean);
  assert_non_null(strstr(pond_last_error(), "ours"));
}

static int check_for_leaks(void **state) {
  (void)state;
  assert_heap_empties();
  return 0;
}

#define CHECKED(test) cmocka_unit_test_teardown(test, check_for_leaks)

int main(void) {
  const struct CMUnitTest devices[] = {
      CHECKED(the_host_describes_itself),
      CHECKED(the_simulator_describes_itself),
      CHECKED(a_name_gives_the_same_device_while_it_is_open),
      CHECKED(a_stream_keeps_its_device_open),
      CHECKED(ordinals_and_private_simulators_are_separate_devices),
      CHECKED(a_malformed_name_is_quoted_back),
      CHECKED(a_very_long_name_still_gets_advice),
      CHECKED(there_is_one_host),
      CHECKED(cuda_without_a_driver_says_what_is_missing),
      CHECKED(each_thread_has_its_own_last_error),
  };
  return cmocka_run_group_tests(devices, NULL, NULL);
}
