/* A request that no idle range could serve at once, and the steps that try to. */
#ifndef POND_POOL_REQUEST_H
#define POND_POOL_REQUEST_H

#include "pool/block.h"
#include "pool/survey.h"

/* How far a request may go to find pages for a site. Each includes those before it. */
typedef enum {
  POND_EFFORT_THRIFTY,  /* new pages within the budget, and moved ones that need no waiting */
  POND_EFFORT_GROWING,  /* pages of other sizes traded in, and new ones up to the ceiling */
  POND_EFFORT_ORDERING, /* other streams' pending memory, for which the stream is made to wait */
} pond_effort_t;

/* One library's part of a pool. The pool's lock guards it. */
typedef struct {
  uint64_t live_bytes, limit_bytes; /* the second is 0 if there is none */
} pond_share_limit_t;

static inline bool pond_share_has_room(const pond_share_limit_t *share, uint64_t size) {
  return !share || !share->limit_bytes ||
         size <= pond_excess(share->limit_bytes, share->live_bytes);
}

typedef struct {
  uint64_t requested, size; /* the second is rounded to the pool's alignment */
  uint64_t alignment;
  pond_label_t label;
  bool zeroed, never_wait;
  bool fails_quietly; /* with no verdict, since the callback runs next or the caller can do without
                       */
  /* For a hook's: how much of the pool the library may have live and does, or NULL. */
  pond_share_limit_t *share;
  bool for_any_stream; /* only memory whose work has finished will do */
  pond_stream_t *stream;
  bool captured;
  pond_owner_t *user;  /* the stream's, or its capture timeline's in a capture; the request holds a
                          reference */
  pond_owner_t *owner; /* whose pending memory it can have as it is: the user's, or nobody's */

  /* What the search has learnt, and how far it has come. */
  uint64_t ceiling;  /* the pool's, or less once the device has refused pages */
  bool no_mapping;   /* the source had no room to map pages, though it had them */
  bool no_addresses; /* a reservation was refused */
  char refusal[160]; /* the source's own words on a region that it refused, after a space */
  pond_effort_t effort;
  bool desperate; /* it would fail if it left the room that is only preferred */
  bool pressed;   /* it counts among the pool's */
  bool stale;     /* the lock was dropped without result, so the search must start again */
  uint64_t lacking[POND_ARENA_COUNT]; /* the new pages that each arena's last site called for */

  /* The result: a claimed range of `size` bytes that is nobody's or the stream's own, and the part
   * of the address space around it that is known to be zero. */
  pond_range_t *block;
  uint64_t zero_from, zero_to;
} pond_request_t;

/* The peak of live bytes, once the request has been served. */
static inline uint64_t pond_request_peak(const pond_pool_t *pool, const pond_request_t *request) {
  return pond_max(pond_max(pool->stats.peak_live_bytes, pool->budget_peak),
                  pool->stats.live_bytes + request->requested);
}

/* How much the pool may hold before the request takes memory from elsewhere in it, given the
 * `usual` figure. Unmapping can wait for the whole device, which a hooked library's own allocator
 * does only when it is out of room. So a hook's request grows the pool for as long as it can. */
static inline uint64_t pond_request_budget(const pond_request_t *request, uint64_t usual) {
  return request->desperate ? 0 : request->share ? UINT64_MAX : usual;
}

/* The size of an idle range that is sure to hold the request, wherever it starts. */
static inline uint64_t pond_request_span(const pond_pool_t *pool, const pond_request_t *request) {
  return request->size + request->alignment - pool->alignment;
}

/* Makes a block for a request of which only the fields up to `stream` are set. Call it unlocked. */
pond_status_t pond_request_serve(pond_pool_t *pool, pond_request_t request, void **out_ptr);

/* Sets `request->block` in an idle range that holds it. */
pond_status_t pond_request_take(pond_pool_t *pool, pond_request_t *request, pond_range_t *range);

/* Fails with POND_OUT_OF_MEMORY, and says why. Unlocks. */
pond_status_t pond_explain(pond_pool_t *pool, const pond_request_t *request);

/* Sets `request->block`, or fails with a sentence that says why. Unlocks. */
pond_status_t pond_search(pond_pool_t *pool, pond_request_t *request);

/* Adjoining idle ranges and holes, from `first` on, in which the block would lie at `address`. */
typedef struct {
  pond_range_t *first; /* NULL: there is no such place */
  uint64_t address;
  uint64_t unmapped; /* bytes of pages that it lacks */
} pond_site_t;

/* Finds a site in an arena that lacks few pages. */
pond_site_t pond_site_choose(const pond_pool_t *pool, const pond_request_t *request,
                             unsigned arena);

/* Gives a site the pages that it lacks, and sets `request->block`. If there are too few, it
 * succeeds without setting it. Unlocks. */
pond_status_t pond_assemble(pond_pool_t *pool, pond_request_t *request, pond_site_t site);

#endif
