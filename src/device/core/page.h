#ifndef POND_DEVICE_CORE_PAGE_H
#define POND_DEVICE_CORE_PAGE_H

#include <stdint.h>

/* The driver's name for a page of physical memory. */
typedef uint64_t pond_page_t;

/* These bits of a host page's name are its pool's to write. They are zero on a fresh page, and move
 * with the page. */
#define POND_HOST_PAGE_NOTE UINT64_C(3)

#endif
