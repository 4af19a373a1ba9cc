/* The files that recording leaves. tests/python replays real runs. */
#include <stdlib.h>
#include <string.h>

#include "support/child.h"

static char folder[] = "/tmp/millpond-XXXXXX", text[1 << 16];
static pond_pool_t *pool;

static bool has(const char *path, const char *words) {
  FILE *file = fopen(path, "r");
  text[file ? fread(text, 1, sizeof text - 1, file) : 0] = '\0';
  if (file) fclose(file);
  return strstr(text, words) != NULL;
}

static pond_tag_t line_seven(void) {
  pond_tag_t tag;
  pond_tag_create(0, "train.py:7", &tag);
  return tag;
}

TEST(a_recording_has_earlier_blocks_tags_uses_steps_and_failures) {
  pond_device_t *sim = new_sim(0);
  pond_stream_t *stream = new_stream(sim);
  pool = new_pool(sim, 8 * MIB);
  void *early = new_block(pool, 111, NULL), *block;
  assert_fails(pond_record_start("no/such/folder.csv", NULL), POND_UNAVAILABLE, "No such file");
  assert_ok(pond_record_start("a.csv",
                              &(pond_record_options_t){sizeof(pond_record_options_t), line_seven}));
  assert_fails(pond_record_start("b.csv", NULL), POND_FAILED_PRECONDITION, "is running");
  pond_alloc_options_t options = {.struct_size = sizeof options};
  assert_ok(pond_tag_create(0, "say \"a,\nb\"", &options.tag));
  assert_ok(pond_pool_alloc_with(pool, 222, NULL, &options, &block));
  pond_record_step();
  assert_ok(pond_pool_record_use(pool, block, stream));
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_fails(pond_pool_alloc(pool, 9 * MIB, NULL, &block), POND_OUT_OF_MEMORY, "");
  assert_ok(pond_record_stop());
  assert_ok(pond_pool_free(pool, early, NULL));

  const char *const parts[] = {"\nformat,1,", "\nalloc,",
                               ",111,0,sim#", "\nformat,2,",
                               ",222,0,",     ",\"say \"\"a,\\x0ab\"\"\",,train.py:7\n",
                               "\nstep,1,",   "\nuse,",
                               "\nfree,",     "\noom,0,9437184,0,"};
  assert_true(has("a.csv", "op,id,bytes,stream,device,time,tag,library,origin"));
  const char *at = text;
  for (size_t i = 0; i < COUNT_OF(parts); i++) assert_non_null(at = strstr(at, parts[i]));
  assert_null(strstr(at, "free"));
  assert_int_equal(unlink("a.csv"), 0);
  pond_stream_release(stream);
  pond_pool_release(pool);
  pond_device_release(sim);
}

static void record_and_never_stop(void) {
  char path[4096];
  void *block;
  child_check(pond_pool_alloc(pool, 555, NULL, &block) == POND_OK &&
              pond_record_path(path, sizeof path));
  while (!has(path, ",555,")) usleep(1000);
  child_check(has(path, ",444,") && strstr(path, "job.pid") && unlink(path) == 0);
}

TEST(a_child_writes_its_own_file_as_it_goes) {
#ifdef UNDER_TSAN
  skip();
#endif
  pool = new_host_pool(0, 0);
  assert_ok(pond_record_start("job.csv", NULL));
  void *block = new_block(pool, 444, NULL);
  assert_child_succeeds(record_and_never_stop);
  assert_ok(pond_pool_free(pool, block, NULL));
  assert_ok(pond_record_stop());
  assert_true(has("job.csv", ",444,") && !has("job.csv", ",555,") && unlink("job.csv") == 0);
  pond_pool_release(pool);
}

TEST(a_full_disk_stops_the_recording_and_not_the_program) {
  pool = new_host_pool(0, 0);
  assert_ok(pond_record_start("/dev/full", NULL));
  for (int i = 0; i < 200000; i++) assert_ok(pond_pool_free(pool, new_block(pool, 1, NULL), NULL));
  assert_fails(pond_record_stop(), POND_UNAVAILABLE, "ended early");
  assert_ok(pond_record_stop());
  pond_pool_release(pool);
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_recording_has_earlier_blocks_tags_uses_steps_and_failures),
      cmocka_unit_test(a_child_writes_its_own_file_as_it_goes),
      cmocka_unit_test(a_full_disk_stops_the_recording_and_not_the_program),
  };
  if (!mkdtemp(folder) || chdir(folder) != 0) return 1;
  int failures = cmocka_run_group_tests(tests, NULL, NULL);
  return rmdir(folder) != 0 || failures;
}
