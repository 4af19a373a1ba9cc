#include "source/zero.h"

#include "base/bytes.h"
#include "base/status.h"
#include "base/vm.h"

/* From this size, fresh pages cost less than clearing: most such blocks are used thinly or late. */
#define LEAST_TO_DISCARD (32 * POND_MIB)

/* Only private anonymous pages read as zeros once they are discarded. A visitor may have registered
 * the old ones with a device, and no queued work may still be using them. */
static bool can_discard(const pond_source_t *source, const pond_stream_t *stream) {
  return source->traits.is_anonymous && source->traits.maps_pages && source->visitor_count == 0 &&
         pond_stream_is_caller(stream);
}

pond_status_t pond_source_zero(pond_source_t *source, pond_stream_t *stream, uint64_t from,
                               uint64_t to) {
  POND_ASSERT_NOT_HOLDING(POND_RANK_POOL);
  if (to - from >= LEAST_TO_DISCARD && can_discard(source, stream)) {
    uint64_t first = pond_round_up(from, POND_VM_HUGE_PAGE);
    uint64_t end = pond_round_down(to, POND_VM_HUGE_PAGE);
    if (pond_vm_discard((void *)first, end - first)) {
      POND_TRY(pond_stream_fill(stream, (void *)from, 0, first - from));
      from = end;
    }
  }
  return pond_stream_fill(stream, (void *)from, 0, to - from);
}
