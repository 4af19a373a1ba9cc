#include "source/zero.h"

#include "source/touch.h"

/* Pages can be dropped or read now only if no queued work may still be using them. */
pond_status_t pond_source_zero(pond_source_t *source, pond_stream_t *stream, uint64_t from,
                               uint64_t to) {
  POND_ASSERT_NOT_HOLDING(POND_RANK_POOL);
  if (!pond_source_owns_its_pages(source) || !pond_stream_is_caller(stream))
    return pond_stream_fill(stream, (void *)from, 0, to - from);
  pond_touch_clear(from, to);
  return POND_OK;
}
