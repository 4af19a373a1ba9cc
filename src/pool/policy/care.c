#include "pool/policy/care.h"

#include "base/advice.h"
#include "base/vm.h"
#include "source/touch.h"

/* glibc maps every block of this size by itself, however many it has seen freed. */
#define LARGE (32 * POND_MIB)

/* A pool stays wary until it has served this many large blocks without growing. */
enum { WARY_REQUESTS = 8 };

/* Forks and advice split huge pages, so one large block in this many is tried afresh. It is a
 * prime, so that each block of a loop gets its turn. */
enum { RETRIAL_PERIOD = 17 };

static bool gives_care(const pond_pool_t *pool) {
  return pond_source_owns_its_pages(pool->partition.source) && !pool->debug;
}

static bool has_pages(const pond_pool_t *pool, const pond_range_t *block) {
  return pond_arena_has_pages(pond_arena_of(&pool->index, block));
}

/* On some Arm kernels a huge page is many of a pool's pages. */
static bool fits_huge_pages(void) { return pond_vm_huge_page_size() == POND_VM_HUGE_PAGE; }

/* ---- Sizes ---- */

/* Advice applies to whole small pages, so a block that stands alone shares none. */
void pond_care_plan(pond_pool_t *pool, pond_request_t *request) {
  pond_partition_t *partition = request->partition;
  if (!gives_care(pool)) partition->care.least_alone = UINT64_MAX;
  request->stands_alone = request->takes_pages || request->requested >= partition->care.least_alone;
  if (!request->stands_alone) return;
  request->alignment = pond_max(request->alignment, pond_vm_page_size());
  request->size = pond_round_up(request->size, pond_vm_page_size());
}

uint64_t pond_care_resized(const pond_pool_t *pool, const pond_range_t *block, uint64_t requested) {
  return pond_round_up(requested, block->stands_alone ? pond_vm_page_size() : pool->alignment);
}

/* ---- A block's beginning ---- */

/* The whole pages that were created for a request, and start in its block. */
static pond_extent_t new_pages(const pond_pool_t *pool, const pond_request_t *request) {
  const pond_range_t *block = request->block;
  uint64_t from = pond_max(block->address, request->zero_from);
  uint64_t to = pond_min(block->address + request->requested, request->zero_to);
  if (from >= to || !has_pages(pool, block)) return (pond_extent_t){0};
  return (pond_extent_t){pond_round_up(from, POND_VM_HUGE_PAGE),
                         pond_round_up(to, POND_VM_HUGE_PAGE)};
}

/* Looks at what became of the last new pages that were left small. */
static void judge_trial_may_unlock(pond_pool_lock_t *lock, pond_streak_t *streak, uint64_t most) {
  pond_extent_t trial = streak->trial;
  uint64_t size = trial.to - trial.from;
  if (size == 0) return;
  streak->trial = (pond_extent_t){0};
  pond_unlock_as_busy(lock);
  bool is_dense = pond_touch_absent_bytes(trial.from, trial.to) <= size / 4;
  pond_relock_after_busy(lock);
  streak->dense_bytes = is_dense ? streak->dense_bytes + size : 0;
  streak->credit = pond_round_down(pond_min(streak->dense_bytes / 2, most), POND_VM_HUGE_PAGE);
}

/* While new pages keep being used in full, some of the next are huge from the start. Nothing shows
 * how much of a huge page is used, so the bet is small, and a trial on small pages follows each. */
static void bet_on_dense_use_may_unlock(pond_pool_t *pool, const pond_request_t *request,
                                        pond_extent_t pages) {
  bool is_small = pond_arena_of(&pool->index, request->block)->size_class == POND_SMALL;
  pond_care_t *care = &request->partition->care;
  pond_streak_t *streak = is_small ? &care->small_blocks : &care->other_blocks;
  judge_trial_may_unlock(&pool->lock, streak, (is_small ? 16 : 32) * POND_MIB);

  uint64_t bet = pond_min(streak->credit, pages.to - pages.from);
  streak->credit -= bet;
  /* Other small blocks will have filled the last page before there is a further one. */
  if (pages.from + bet < pages.to) {
    streak->trial =
        (pond_extent_t){pages.from + bet, is_small ? pages.to : pond_range_end(request->block)};
  }
  if (bet == 0) return;
  pond_unlock_as_busy(&pool->lock);
  pond_touch_ahead(pages.from, pages.from + bet);
  pond_relock_after_busy(&pool->lock);
}

/* A large block that is given resident pages is an heir. If it uses few of them and lives on, the
 * pool has to grow for the next block, and so on without end. */
static void watch_heirs(pond_request_t *request, uint64_t new_bytes, uint64_t absent) {
  pond_care_t *care = &request->partition->care;
  const pond_usage_t *usage = &request->partition->usage;
  bool grows = new_bytes >= LARGE / 2 && usage->live_bytes + request->requested > usage->peak;
  if (grows && (care->heirs || care->wariness)) {
    care->wariness = WARY_REQUESTS;
  } else if (care->wariness) {
    care->wariness--;
  }
  request->is_heir = request->size - absent >= LARGE / 2;
}

void pond_care_begin_may_unlock(pond_pool_t *pool, pond_request_t *request) {
  if (!gives_care(pool) || request->takes_pages) return;
  uint64_t from = request->block->address, to = from + request->size;
  pond_extent_t pages = new_pages(pool, request);
  bool is_large = request->size >= LARGE, drops_pages = is_large && request->zeroed;
  bool may_be_huge = request->partition->allows_huge_pages && !request->wants_small_pages &&
                     pond_huge_mode() != POND_HUGE_NEVER;
  /* A zeroed block may be read and never written, and that would pass for use. */
  if (may_be_huge && fits_huge_pages() && !request->zeroed && pages.from < pages.to)
    bet_on_dense_use_may_unlock(pool, request, pages);
  if (request->size < POND_VM_HUGE_PAGE / 2 || !(may_be_huge || is_large)) return;

  pond_unlock_as_busy(&pool->lock);
  uint64_t absent = drops_pages ? request->size : pond_touch_absent_bytes(from, to);
  bool wants_huge = request->wants_huge_pages || pond_huge_mode() == POND_HUGE_ALWAYS;
  if (may_be_huge && wants_huge && absent) pond_touch_advise_huge(from, to);
  pond_relock_after_busy(&pool->lock);
  bool is_due = is_large && ++request->partition->care.large_blocks % RETRIAL_PERIOD == 0;
  request->is_untried = may_be_huge && (absent || is_due) && !drops_pages;
  if (is_large) watch_heirs(request, pages.to - pages.from, absent);
}

void pond_care_publish(pond_partition_t *partition, const pond_request_t *request) {
  pond_range_t *block = request->block;
  block->stands_alone = request->stands_alone;
  block->is_untried = request->is_untried;
  block->is_heir = request->is_heir;
  if (block->is_heir) partition->care.heirs++;
}

/* ---- A block's end. It is out of other threads' reach, and the pool is not locked. ---- */

typedef struct {
  uint64_t from, to;
  bool stands_alone, is_untried, has_pages;
  bool is_in_use; /* by queued work, so the contents must stay */
  bool keeps_no_pages;
} ending_t;

static void carry_out(ending_t block) {
  bool has_contents = true;
  if (!block.stands_alone) {
    pond_touch_advise_small(block.from, block.to);
  } else if (block.is_in_use) {
    pond_touch_forget(block.from, block.to);
  } else if (block.keeps_no_pages ||
             pond_touch_absent_bytes(block.from, block.to) > (block.to - block.from) / 2) {
    pond_touch_renew(block.from, block.to);
    has_contents = false;
  } else {
    has_contents = pond_touch_recycle(block.from, block.to);
  }
  if (block.is_untried && has_contents && !block.is_in_use && fits_huge_pages())
    pond_touch_collapse_dense(block.from, block.to, block.has_pages);
}

/* A free never waits, so this cannot be a busy thread. The block stays live meanwhile. */
static void end_may_unlock(pond_pool_t *pool, pond_range_t *block, ending_t ending) {
  ending.stands_alone = block->stands_alone;
  ending.has_pages = has_pages(pool, block);
  ending.is_in_use = block->uses || block->owner != POND_OWNER_NOBODY;
  block->is_growing = true;
  pond_unlock(&pool->lock.mutex);
  carry_out(ending);
  pond_lock(&pool->lock.mutex);
  block->is_growing = false;
}

void pond_care_end_may_unlock(pond_pool_t *pool, pond_range_t *block) {
  pond_care_t *care = &pool->partition.care;
  if (block->is_heir) care->heirs--;
  /* As in glibc, a size that has been freed once no longer stands alone. The margin is for the
   * thread caches, which round sizes up. */
  if (block->stands_alone && block->size < LARGE) {
    uint64_t beyond = pond_min(block->size + block->size / 8 + 1, LARGE);
    care->least_alone = pond_max(care->least_alone, beyond);
  }
  end_may_unlock(pool, block,
                 (ending_t){.from = block->address,
                            .to = pond_range_end(block),
                            .is_untried = block->is_untried,
                            .keeps_no_pages = care->wariness && block->size >= LARGE});
}

void pond_care_end_tail_may_unlock(pond_pool_t *pool, pond_range_t *block, uint64_t size) {
  end_may_unlock(pool, block,
                 (ending_t){.from = block->address + size, .to = pond_range_end(block)});
}
