/* The two things that a source gives: pages, which the device's back end names, and regions. */
#ifndef POND_SOURCE_MEMORY_H
#define POND_SOURCE_MEMORY_H

#include <stdbool.h>

#include "device/core/page.h"

typedef struct {
  uint64_t address, size; /* what can be used */
  uint64_t base, length;  /* what was obtained, with any padding for alignment */
} pond_region_t;

/* What a pool must know of a source's memory. */
typedef struct {
  uint64_t page_size;      /* the smallest */
  bool maps_pages;         /* if not, it gives only regions */
  bool pages_are_costly;   /* the driver charges by the page, so larger pages and fewer moves pay */
  bool aliases_pages;      /* a page can be at two addresses, so it can move under pending work */
  bool new_memory_is_zero; /* a page or a region reads as zeros when it has just been obtained */
  bool is_anonymous;       /* it is this process's private memory, straight from the kernel */
} pond_memory_traits_t;

#endif
