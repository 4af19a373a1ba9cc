#ifndef POND_DEVICE_CORE_PAGE_H
#define POND_DEVICE_CORE_PAGE_H

#include <stdint.h>

/* The driver's name for a page of physical memory. */
typedef uint64_t pond_page_t;

#endif
