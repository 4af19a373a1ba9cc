/* What the kernel has been told about committed addresses, and what it knows of their use. Ranges
 * are of whole small pages, unless they are said to be of huge ones. */
#ifndef POND_BASE_ADVICE_H
#define POND_BASE_ADVICE_H

#include <stdbool.h>
#include <stddef.h>

typedef enum {
  POND_HUGE_NEVER,
  POND_HUGE_IF_ADVISED,
  POND_HUGE_ALWAYS,
} pond_huge_mode_t;

/* When this process gets transparent huge pages. */
pond_huge_mode_t pond_huge_mode(void);

/* These say what size of page a first touch gets. Pages that are there already stay as they are. */
void pond_advise_huge_pages(void *address, size_t size);
void pond_advise_small_pages(void *address, size_t size);

/* Copies the small pages of a range of huge ones into those, where the kernel can: from Linux 6.1,
 * and while it has some to give. The range is left advised to have small pages. */
void pond_collapse_pages(void *address, size_t size);

/* Returns how many of `count` pages are in RAM, and sets the lowest bit of those ones' flags. A
 * page that has only been read counts too. None does if the kernel will not say. Ask about at most
 * 65,535. */
size_t pond_find_resident_pages(const void *address, size_t count, unsigned char *out_flags);

/* Whether a range is all private, anonymous memory, and none of it is locked. Forget its advice
 * afterwards. */
bool pond_is_plain_memory(void *address, size_t size);

/* Undoes what a program may have done to a range with mprotect(), mbind() and madvise(), but for
 * advice on the size of pages. The contents stay. */
void pond_forget_advice(void *address, size_t size);
void pond_forget_lock(void *address, size_t size);

#endif
