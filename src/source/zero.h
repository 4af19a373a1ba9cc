/* Zeroing a source's memory, in whichever way is cheapest and right for its kind. */
#ifndef POND_SOURCE_ZERO_H
#define POND_SOURCE_ZERO_H

#include <string.h>

#include "source/source.h"

/* Zeroes the bytes [from, to) in the order of `stream`. After a failure too, a fill may be queued.
 */
pond_status_t pond_source_zero(pond_source_t *source, pond_stream_t *stream, uint64_t from,
                               uint64_t to);

/* Zeroes them now, with the CPU. No queued work may be using them. */
static inline void pond_source_zero_now(const pond_source_t *source, uint64_t from, uint64_t to) {
  if (pond_source_is_host_accessible(source)) memset((void *)from, 0, to - from);
}

#endif
