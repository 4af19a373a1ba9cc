/* The pool's state. docs/pool.md explains the design; the files of this folder are:
 *
 *   alloc.c, free.c   the public calls, over the constant-time paths of block.h; also resize.c
 *   hook*.c           the same for the libraries whose allocators a pool replaces
 *   lease.c           per-thread caches in front of those
 *   search.c          what a request tries when no idle range fits, and in which order
 *   site.c            choosing the addresses for a block that needs pages
 *   assemble.c        putting new and moved pages there
 *   survey.c          counting what waiting could free, and waiting for it
 *   pages.c, trim.c   claiming idle pages, to move them or give them back
 *   owner.c, idle.c   whose work idle ranges wait for; splitting, merging and claiming them
 *   region.c          growing and shrinking by plain regions instead
 *   segment.c         reserved addresses and the pages behind them, and the regions
 *   headroom.c        leaving part of a GPU to others
 *   tide.c            giving idle pages back by the clock
 *   verdict*.c        accounting for every byte, and explaining a request that fails
 *   observer.c        telling a recorder of each call
 *   checks.c          poisoning, and the debug option
 *   busy.c            waiting for the threads that work on a pool outside its lock
 *   roster.c          all pools, for a fork and for graph.c and peers.c
 *
 * One lock guards a pool, and internal functions expect it held. Those that say "unlocks" drop it
 * to map, unmap or wait; the ranges that they work on are claimed meanwhile. */
#ifndef POND_POOL_POOL_H
#define POND_POOL_POOL_H

#include <millpond/pool.h>

#include "base/map.h"
#include "device/device.h"
#include "pool/bins.h"
#include "pool/table.h"
#include "source/source.h"

/* Blocks of like size share pages, so that a small survivor never pins a large page. Each arena has
 * its own addresses and one size of page. A block may also lie in the arenas below its own. */
enum { POND_ARENA_SMALL, POND_ARENA_MEDIUM, POND_ARENA_LARGE, POND_ARENA_HUGE, POND_ARENA_SIZES };

/* There are two families of them, named by their first. A pool uses one, and regions as well if it
 * is refused addresses. */
enum {
  POND_ARENA_PAGES = 0,
  POND_ARENA_REGIONS = POND_ARENA_SIZES,
  POND_ARENA_COUNT = 2 * POND_ARENA_SIZES,
};

/* As the page size of an arena of regions: no range holds a whole one. */
#define POND_NO_PAGES (UINT64_C(1) << 62)

typedef struct {
  uint64_t smallest_block; /* UINT64_MAX while the arena takes no new blocks */
  uint64_t page_size;
} pond_arena_t;

/* The owner of an idle range says what must happen before another stream may use it. */
enum {
  POND_OWNER_NOBODY,   /* nothing: its work has finished */
  POND_OWNER_UNMAPPED, /* it must be given pages; such a range is a *hole* */
  POND_OWNER_SEVERAL,  /* each of its `uses` must end */
  POND_OWNER_STREAMS,  /* from this index on, a stream must reach its `position` */
};

typedef struct {
  pond_map_node_t by_stream; /* its hash is the timeline's id */
  pond_timeline_t *timeline; /* retained; nobody's is that of a default stream with no queue */
  uint32_t index;
  bool listed;              /* in `owners_by_stream` */
  size_t references;        /* from blocks, uses, claimed ranges and calls in progress */
  uint64_t needed;          /* the latest position that idle memory waits for */
  uint64_t reached;         /* the timeline's at the last poll; all decisions use this one */
  uint64_t swept;           /* what `reached` was when its finished ranges last went to nobody */
  uint64_t earliest_shared; /* at most the earliest of its uses on ranges of several streams */
  uint64_t unrecorded; /* bytes freed since the pool last asked for an event, or since a fence */
  struct {
    uint64_t position, bytes;
  } awaited; /* the last survey's earliest position, and how much waits for this owner */
  pond_bins_t bins[POND_ARENA_COUNT];
} pond_owner_t;

typedef struct pond_segment_t pond_segment_t;
typedef struct pond_leases_t pond_leases_t;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): fields are grouped by their use */
struct pond_pool_t {
  /* What every call reads without the lock, kept a cache line away from what calls write. */
  pond_device_t *device;
  uint64_t alignment;
  atomic_bool leasing, observed;
  pond_leases_t *leases; /* set before `leasing` ever is */
  char apart[64];

  pond_mutex_t lock;
  bool plain;            /* the constant-time paths may be taken */
  uint8_t arenas_in_use; /* a family */
  pond_table_t blocks;
  pond_records_t records;
  pond_arena_t arenas[POND_ARENA_COUNT];
  uint64_t most_surplus; /* an idle range that is larger than a block by more is a last resort */
  bool released;
  bool finished; /* it is over, and its device will free it */
  bool kept;     /* a default pool, which releasing leaves alone */
  /* Has seen several streams or a gate, or cannot move pages under pending work. Then it matters
   * when each page's work ends, and not only whose it is. */
  bool exact;
  pond_pool_stats_t stats;
  uint64_t budget_peak; /* of live bytes before the last reset, which growth still goes by */
  uint64_t recent_peak; /* of live bytes, since the tide last looked; never above their peak */
  pond_map_t owners_by_stream;
  pond_owner_t **owners; /* by index; NULL where unused */
  uint32_t owner_count;

  pond_segment_t **segments; /* by address */
  size_t segment_count, segment_room, region_count;
  uint64_t smallest_region; /* that there has been */
  pond_range_t *retiring;   /* old addresses of moved pages, mapped until their work ends */
  bool retiring_changed;    /* some of those may have become ready to unmap */
  uint64_t refused_at;      /* committed bytes beyond which the device last had no room */
  size_t busy_threads;      /* those that hold claimed ranges outside the lock */
  size_t calls;        /* in progress that may unlock; each keeps the pool alive, as a block does */
  pond_cond_t settled; /* a busy thread has finished, or one that waited for that has */
  size_t settlers;     /* threads that wait until none is busy */
  uint64_t settlements; /* how many such waits have ended */
  uint64_t next_limit;  /* what a call in progress is lowering the limit to, or 0 */
  uint64_t returns;     /* how many of the device's `returns` were this pool's */

  uint64_t last_contender; /* a thread */
  unsigned contentions;
  size_t pressed; /* requests that are near failing, for which nothing may be leased */

  uint64_t headroom;
  bool headroom_yields;      /* to a request that would fail */
  uint64_t headroom_checked; /* when a hook's request last looked at it */
  uint64_t least_left;       /* what the device had left when the pool last could not restore it */

  uint64_t idle_time;       /* in nanoseconds */
  bool has_tide, was_plain; /* the second, before the fork that took the tide away */
  pond_cond_t tide_changed;

  unsigned serial;
  pond_tag_t name; /* for the observer of this era */
  uint64_t era;

  pond_source_t *source;
  uint64_t stray_bytes; /* left since the last fence by streams that could not be followed */
  bool has_abandoned;   /* there may be such blocks; see range.h */
  bool can_fence;       /* as of the last account of its bytes */
  bool debug, poisons, huge_pages;
  bool passes_through;
  bool serves_caller;        /* the CPU may use a block at once, so only finished memory will do */
  pond_pool_t *next, **link; /* under the roster's lock */
  pond_pool_options_t options;
  pond_cleanup_t cleanup;
};

_Static_assert(4 * POND_LARGEST_REQUEST <= UINT64_C(1) << POND_BIN_SIZE_BITS,
               "ranges fit the bins");

POND_INLINE unsigned pond_arena_for(const pond_pool_t *pool, unsigned family, uint64_t size) {
  const pond_arena_t *arenas = &pool->arenas[family];
  unsigned arena = family;
  for (unsigned i = 1; i < POND_ARENA_SIZES; i++) arena += size >= arenas[i].smallest_block;
  return arena;
}

static inline bool pond_pool_is_pinned(const pond_pool_t *pool) {
  return pool->source->kind == POND_MEMORY_PINNED;
}

/* The limit that requests go by, or 0 if there is none. */
static inline uint64_t pond_pool_limit(const pond_pool_t *pool) {
  return pool->next_limit ? pool->next_limit : pool->stats.limit_bytes;
}

/* The most that the pool may hold, by its limit and by the source's size. */
static inline uint64_t pond_pool_ceiling(const pond_pool_t *pool) {
  uint64_t limit = pond_pool_limit(pool), capacity = pool->source->capacity;
  return limit ? pond_min(limit, capacity) : capacity;
}

static inline void pond_pool_note_growth(pond_pool_t *pool) {
  pond_pool_stats_t *stats = &pool->stats;
  stats->peak_committed_bytes = pond_max(stats->peak_committed_bytes, stats->committed_bytes);
  if (stats->committed_bytes > pool->refused_at) pool->refused_at = UINT64_MAX;
}

static inline void pond_pool_note_return(pond_pool_t *pool, uint64_t bytes) {
  pool->stats.committed_bytes -= bytes;
  pool->returns++;
  atomic_fetch_add(&pool->device->returns, 1);
}

/* Opens the arenas whose pages suit a pool of `size` bytes, and closes the others. */
void pond_pool_size_arenas(pond_pool_t *pool, uint64_t size);

/* How many pools this thread is busy in. If any, it is inside a visitor or a borrowed allocator,
 * and must not wait for busy threads: it would be waiting for itself, or for one that waits for it.
 */
extern _Thread_local unsigned pond_busy_here;

/* Bracket work on claimed ranges outside the lock. A request does not fail while another thread is
 * busy, since the memory that it needs may be about to come back. */
static inline void pond_pool_unlock_busy(pond_pool_t *pool) {
  pool->busy_threads++;
  pond_busy_here++;
  pond_unlock(&pool->lock);
}

static inline void pond_pool_relock(pond_pool_t *pool) {
  pond_lock(&pool->lock);
  pond_busy_here--;
  pool->busy_threads--;
  pond_cond_wake(&pool->settled);
}

/* Waits until no thread is busy, and says whether that is so. It is not if `deadline` has passed,
 * or if this thread is interrupted or may not wait. Unlocks. */
bool pond_pool_settle_until(pond_pool_t *pool, uint64_t deadline);

static inline bool pond_pool_settle(pond_pool_t *pool) {
  return pond_pool_settle_until(pool, POND_NEVER);
}

/* Call it before work that may make this thread busy. It lets those who wait for the pool to settle
 * go first, or threads that took turns at being busy would keep them waiting for ever. Unlocks. */
void pond_pool_give_way(pond_pool_t *pool);

/* The timeline of a long-lived stream, or NULL for another, or while anything is out of the
 * ordinary about the device. No owner has one of another device. */
POND_INLINE pond_timeline_t *pond_pool_pinned_timeline(const pond_pool_t *pool,
                                                       const pond_stream_t *stream) {
  if (POND_UNLIKELY(pond_device_is(pool->device, ~0U))) return NULL;
  return (stream ? stream : &pool->device->default_stream)->timeline;
}

static inline bool pond_pool_is_over(const pond_pool_t *pool) {
  return pool->released && pool->blocks.count == 0 && pool->calls == 0;
}

/* Hands a pool that is over to its device, to be freed once the work on its memory has finished.
 * Until then it stays in the roster, so that other pools can wait for that memory. Call it locked;
 * it leaves the pool unlocked, and perhaps freed. */
void pond_pool_finish(pond_pool_t *pool);

/* Lock and unlock for a call that may free the last block, or that may unlock in between, while
 * anything may release the pool. Leaving ends a released pool that has nothing left. */
static inline void pond_pool_enter(pond_pool_t *pool) {
  pond_lock(&pool->lock);
  pool->calls++;
}

static inline void pond_pool_leave(pond_pool_t *pool) {
  pool->calls--;
  if (pond_pool_is_over(pool)) {
    pond_pool_finish(pool);
  } else {
    pond_unlock(&pool->lock);
  }
}

#endif
