/* The host under hooks and kernels that differ from the usual. The linker sends calls here. */
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "source/pages.h"
#include "support/testing.h"

#define HUGE_PAGE (512 * MIB)

static bool refuses_moves;
static int hooked_moves;
static void *last_dropped;

long real_syscall(long number, ...) __asm__("__real_syscall");
long spy_syscall(long number, long a, long b, long c, long d, long e,
                 long f) __asm__("__wrap_syscall");
int real_madvise(void *address, size_t size, int advice) __asm__("__real_madvise");
int spy_madvise(void *address, size_t size, int advice) __asm__("__wrap_madvise");
void *spy_mremap(void) __asm__("__wrap_mremap");
int real_open(const char *path, int flags, mode_t mode) __asm__("__real_open");
int spy_open(const char *path, int flags, mode_t mode) __asm__("__wrap_open");

/* As gVisor does. */
long spy_syscall(long number, long a, long b, long c, long d, long e, long f) {
  if (number != SYS_mremap || !refuses_moves) return real_syscall(number, a, b, c, d, e, f);
  errno = EINVAL;
  return -1;
}

/* UCX hooks both of these, and older versions pass on junk for the target of a move. */
void *spy_mremap(void) {
  hooked_moves++;
  return MAP_FAILED;
}

int spy_madvise(void *address, size_t size, int advice) {
  if (advice == MADV_DONTNEED) last_dropped = address;
  return real_madvise(address, size, advice);
}

/* As an Arm kernel with pages of 64 KiB says. */
int spy_open(const char *path, int flags, mode_t mode) {
  static const char size[] = "536870912\n";
  if (!strstr(path, "hpage_pmd_size")) return real_open(path, flags, mode);
  int file = memfd_create("size", MFD_CLOEXEC);
  assert_int_equal(pwrite(file, size, strlen(size), 0), strlen(size));
  return file;
}

static pond_device_t *host;
static pond_source_t *source;

static int open_source(void **state) {
  (void)state;
  return pond_device_open("host", &host) || pond_source_create(host, POND_MEMORY_DEVICE, &source);
}

static int close_source(void **state) {
  (void)state;
  pond_source_release(source);
  pond_device_release(host);
  return 0;
}

/* Maps a page that holds 7 at a second address, and gives what is found there. */
static char move_a_page(uint64_t *out_from) {
  pond_page_t page = 0;
  assert_ok(pond_source_reserve(source, PAGE, 2 * PAGE, out_from));
  assert_ok(pond_source_map(source, *out_from, PAGE, &page));
  assert_ok(pond_source_grant(source, *out_from, PAGE));
  *(char *)*out_from = 7;
  assert_ok(pond_source_map(source, *out_from + PAGE, PAGE, &page));
  assert_ok(pond_source_grant(source, *out_from + PAGE, PAGE));
  char found = *(char *)(*out_from + PAGE);
  pond_source_unreserve(source, *out_from, 2 * PAGE);
  return found;
}

TEST(a_move_passes_a_hook_by_and_still_tells_it) {
  uint64_t from;
  char found = move_a_page(&from);
  assert_int_equal(hooked_moves, 0);
  if (!pond_source_did_move_pages(source)) skip(); /* this kernel cannot */
  assert_true(found == 7 && last_dropped == (void *)from);
}

TEST(a_move_that_the_kernel_refuses_is_known_as_such) {
  uint64_t from;
  refuses_moves = true;
  assert_int_equal(move_a_page(&from), 0);
  pond_pool_t *pool = new_pool(host, 6 * PAGE);
  void *blocks[3];
  for (size_t i = 0; i < 3; i++) blocks[i] = new_block(pool, 2 * PAGE, NULL);
  assert_ok(pond_pool_free(pool, blocks[0], NULL));
  assert_ok(pond_pool_free(pool, blocks[2], NULL));
  new_block(pool, 4 * PAGE, NULL);
  assert_int_equal(pool_stats(pool).moved_bytes, 0);
  pond_pool_release(pool);
  refuses_moves = false;
}

TEST(large_ranges_start_on_this_kernels_huge_pages) {
  void *regions[3];
  for (size_t i = 0; i < COUNT_OF(regions); i++) {
    assert_ok(pond_source_alloc(source, HUGE_PAGE + PAGE, 0, &regions[i], NULL));
    assert_int_equal((uintptr_t)regions[i] % HUGE_PAGE, 0);
  }
  for (size_t i = 0; i < COUNT_OF(regions); i++) assert_ok(pond_source_free(source, regions[i]));
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(a_move_passes_a_hook_by_and_still_tells_it),
      cmocka_unit_test(a_move_that_the_kernel_refuses_is_known_as_such),
      cmocka_unit_test(large_ranges_start_on_this_kernels_huge_pages),
  };
  return cmocka_run_group_tests(tests, open_source, close_source);
}
