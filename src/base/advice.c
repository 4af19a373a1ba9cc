#include "base/advice.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/vm.h"

#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif
#ifndef MADV_GUARD_REMOVE
#define MADV_GUARD_REMOVE 103 /* Linux 6.13 */
#endif

/* ---- Huge pages ---- */

static pond_huge_mode_t read_huge_mode(void) {
  char text[64];
  pond_vm_read_setting("/sys/kernel/mm/transparent_hugepage/enabled", text, sizeof text);
  if (prctl(PR_GET_THP_DISABLE, 0, 0, 0, 0) == 1) return POND_HUGE_NEVER;
  if (strstr(text, "[always]")) return POND_HUGE_ALWAYS;
  return strstr(text, "[madvise]") ? POND_HUGE_IF_ADVISED : POND_HUGE_NEVER;
}

pond_huge_mode_t pond_huge_mode(void) {
  static atomic_int known = -1;
  if (atomic_load(&known) < 0) atomic_store(&known, (int)read_huge_mode());
  return (pond_huge_mode_t)atomic_load(&known);
}

void pond_advise_huge_pages(void *address, size_t size) { madvise(address, size, MADV_HUGEPAGE); }

void pond_advise_small_pages(void *address, size_t size) {
  madvise(address, size, MADV_NOHUGEPAGE);
}

/* A kernel that is short of huge pages compacts memory before it refuses, which takes long. So a
 * refusal is believed for some further calls. */
void pond_collapse_pages(void *address, size_t size) {
  static atomic_int calls_to_skip;
  if (atomic_load(&calls_to_skip) > 0) {
    atomic_fetch_sub(&calls_to_skip, 1);
    return;
  }
  pond_advise_huge_pages(address, size);
  if (madvise(address, size, MADV_COLLAPSE) != 0 && errno == ENOMEM)
    atomic_store(&calls_to_skip, 64);
  pond_advise_small_pages(address, size);
}

/* ---- What is there ---- */

size_t pond_find_resident_pages(const void *address, size_t count, unsigned char *out_flags) {
  POND_ASSERT(count <= UINT16_MAX);
  if (mincore((void *)address, count * pond_vm_page_size(), out_flags) != 0)
    memset(out_flags, 0, count);
  uint16_t resident = 0; /* a narrow sum takes fewer vector instructions */
  for (size_t i = 0; i < count; i++) resident += out_flags[i] & 1;
  return resident;
}

/* msync() refuses what is locked or not mapped, and MADV_WIPEONFORK all that is shared or a file's.
 */
bool pond_is_plain_memory(void *address, size_t size) {
  return msync(address, size, MS_ASYNC | MS_INVALIDATE) == 0 &&
         madvise(address, size, MADV_WIPEONFORK) == 0;
}

/* ---- Forgetting. A kernel that does not know one of these calls has nothing to undo. ---- */

void pond_forget_advice(void *address, size_t size) {
  static const int undoings[] = {MADV_DOFORK, MADV_KEEPONFORK,  MADV_DODUMP,
                                 MADV_NORMAL, MADV_UNMERGEABLE, MADV_GUARD_REMOVE};
  mprotect(address, size, PROT_READ | PROT_WRITE);
  for (size_t i = 0; i < sizeof undoings / sizeof *undoings; i++)
    madvise(address, size, undoings[i]);
  syscall(SYS_mbind, address, size, 0 /* MPOL_DEFAULT */, NULL, 0, 0);
}

void pond_forget_lock(void *address, size_t size) { munlock(address, size); }
