/* Assembling a block at a site, from what is mapped there, moved pages and new ones.
 *
 * It goes in three steps. *Plan*, under the lock, claims every range involved, so that no two
 * requests can each hold half of what they need. *Execute* calls the driver without the lock.
 * *Commit* or *undo* then settles the claims; a move leaves the old address mapped, so until the
 * commit everything can be undone. */
#include <stdio.h>
#include <string.h>

#include "base/heap.h"
#include "base/status.h"
#include "base/vm.h"
#include "pool/idle.h"
#include "pool/owner.h"
#include "pool/pages.h"
#include "pool/request.h"
#include "pool/segment.h"
#include "source/pages.h"

typedef struct {
  pond_owner_t *requester;
  unsigned arena;
  uint64_t page_size;
  pond_range_t *parts;  /* of the site, in address order */
  pond_haul_t moved;    /* idle pages that go to the site's first holes */
  uint64_t created;     /* bytes of new pages, for the rest */
  pond_haul_t released; /* idle pages of another size, which make room for those */
  bool returning;       /* it has begun a return, for their sake */

  pond_page_t *pages;  /* the moved ones, then the created */
  pond_point_t *waits; /* other streams' work on the parts and the moved pages */
  size_t wait_count;
  uint64_t position;      /* the requester's own work on them, and then the waits too; 0 if none */
  pond_range_t *spare[2]; /* so that neither the commit nor the undo can fail */

  bool has_created;
  uint64_t mapped; /* bytes of the holes that have been mapped */
} plan_t;

/* ---- Plan ---- */

/* How much the pool holds before it prefers moving pages to creating them. Some slack lets a
 * steady workload settle to no moves. The host wants little, as a move there costs a hundredth of
 * faulting a page in. */
static uint64_t growth_budget(const pond_pool_t *pool, const pond_request_t *request) {
  uint64_t peak = pond_request_peak(pool, request);
  uint64_t slack = pool->device->traits.pages_are_costly ? peak / 25 : 0;
  return pond_min(pond_request_budget(request, peak + pond_max(slack, 8 * POND_MIB)),
                  pond_min(pool->refused_at, request->ceiling));
}

/* A pool that is growing takes a little more than the block needs, within the budget. The next
 * blocks then need no call, and neither does an iteration laid out slightly unlike the last. */
static uint64_t growth_ahead(const pond_pool_t *pool, const pond_request_t *request,
                             pond_site_t site) {
  uint64_t end = site.address + request->size;
  const pond_range_t *last = site.first;
  while (pond_range_end(last) < end) last = last->next;
  if (last->owner != POND_OWNER_UNMAPPED || last->arena == POND_ARENA_SMALL ||
      !pool->device->traits.pages_are_costly) {
    return 0;
  }
  uint64_t affordable =
      pond_excess(growth_budget(pool, request), pool->stats.committed_bytes + site.unmapped);
  uint64_t bytes = pond_min(pond_min(pond_range_end(last) - end, affordable),
                            (pool->stats.live_bytes + request->requested) / 160);
  return pond_round_down(bytes, pool->arenas[last->arena].page_size);
}

static pond_status_t claim_site(pond_pool_t *pool, plan_t *plan, pond_site_t site, uint64_t size) {
  uint64_t end = site.address + size;
  pond_range_t **link = &plan->parts;
  for (pond_range_t *range = site.first;; range = range->next) {
    uint64_t unit = range->owner == POND_OWNER_UNMAPPED ? plan->page_size : 1;
    range = pond_claim(pool, range, pond_max(range->address, pond_round_down(site.address, unit)),
                       pond_min(pond_range_end(range), pond_round_up(end, unit)));
    if (!range) return POND_OUT_OF_MEMORY;
    *link = range;
    link = &range->link;
    if (pond_range_end(range) >= end) return POND_OK;
  }
}

/* Gathers an owner's pages to move, from the site's arena first, or pages to release. */
static pond_status_t gather(pond_pool_t *pool, plan_t *plan, pond_haul_t *haul, uint64_t goal,
                            pond_owner_t *owner) {
  bool to_move = haul == &plan->moved;
  bool follows =
      to_move && pool->device->traits.aliases_pages && !pond_owner_is_fenced(plan->requester);
  const pond_owner_t *follower = follows ? plan->requester : NULL;
  for (unsigned i = 0; i < POND_ARENA_SIZES && haul->bytes < goal; i++) {
    unsigned arena = (plan->arena + POND_ARENA_SIZES - i) % POND_ARENA_SIZES;
    if ((pool->arenas[arena].page_size == plan->page_size) != to_move) continue;
    POND_TRY(pond_haul_gather(pool, haul, goal, owner, arena, follower));
  }
  return POND_OK;
}

/* Gathers pages that the requester can have without waiting. */
static pond_status_t gather_ready(pond_pool_t *pool, plan_t *plan, pond_haul_t *haul,
                                  uint64_t goal) {
  POND_TRY(gather(pool, plan, haul, goal, pool->owners[POND_OWNER_NOBODY]));
  if (plan->requester->index == POND_OWNER_NOBODY) return POND_OK;
  return gather(pool, plan, haul, goal, plan->requester);
}

/* Decides where `needed` bytes of pages come from, as far as the request's effort allows. */
static pond_status_t find_pages(pond_pool_t *pool, const pond_request_t *request, plan_t *plan,
                                uint64_t needed) {
  uint64_t committed = pool->stats.committed_bytes;
  uint64_t budget = growth_budget(pool, request);
  uint64_t cheap = pond_round_down(pond_excess(budget, committed), plan->page_size);
  POND_TRY(gather_ready(pool, plan, &plan->moved, pond_excess(needed, cheap)));

  uint64_t missing = needed - plan->moved.bytes;
  plan->created = pond_min(missing, cheap);
  if (plan->created == missing || request->effort == POND_EFFORT_THRIFTY) return POND_OK;

  uint64_t over = pond_max(pond_min(missing, pond_excess(committed + missing, budget)),
                           pond_excess(committed + missing, request->ceiling));
  plan->returning = pond_source_begin_return(pool->source);
  if (plan->returning) POND_TRY(gather_ready(pool, plan, &plan->released, over));
  uint64_t room = pond_excess(request->ceiling, committed - plan->released.bytes);
  plan->created = pond_min(missing, pond_round_down(room, plan->page_size));
  if (request->effort == POND_EFFORT_GROWING) return POND_OK;

  for (uint32_t i = POND_OWNER_SEVERAL; i < pool->owner_count; i++) {
    if (!pool->owners[i]) continue;
    POND_TRY(gather(pool, plan, &plan->moved, needed - plan->created, pool->owners[i]));
  }
  return POND_OK;
}

/* Merges the unfinished uses of a list of ranges into `latest`, a point for each owner. */
static void note_uses(const pond_pool_t *pool, pond_range_t *list, pond_point_t *latest) {
  for (pond_range_t *range = list; range; range = range->link) {
    for (pond_use_t *use = pond_range_first_use(range); use;
         use = pond_range_next_use(range, use)) {
      if (pond_use_ended(pool, use)) continue;
      latest[use->owner].timeline = pool->owners[use->owner]->timeline;
      latest[use->owner].position = pond_max(latest[use->owner].position, use->position);
    }
  }
}

/* Copies out all that executing needs, since it may not read the pool. */
static pond_status_t prepare(pond_pool_t *pool, const pond_request_t *request, plan_t *plan) {
  size_t page_count = (plan->moved.bytes + plan->created) / plan->page_size;
  plan->waits =
      pond_heap_alloc(pool->owner_count * sizeof *plan->waits + page_count * sizeof *plan->pages);
  if (!plan->waits || !pond_records_reserve(&pool->records, 2)) return POND_OUT_OF_MEMORY;
  plan->spare[0] = pond_record_take(&pool->records);
  plan->spare[1] = pond_record_take(&pool->records);

  plan->pages = (pond_page_t *)(plan->waits + pool->owner_count);
  pond_page_t *page = plan->pages;
  for (pond_range_t *range = plan->moved.ranges; range; range = range->link) {
    memcpy(page, pond_claim_pages(range), pond_claim_page_count(range) * sizeof *page);
    page += pond_claim_page_count(range);
  }

  note_uses(pool, plan->parts, plan->waits);
  note_uses(pool, plan->moved.ranges, plan->waits);
  plan->position = plan->waits[request->owner->index].position;
  for (uint32_t i = POND_OWNER_STREAMS; i < pool->owner_count; i++) {
    if (plan->waits[i].position && i != request->owner->index) {
      plan->waits[plan->wait_count++] = plan->waits[i];
    }
  }
  return POND_OK;
}

/* ---- Execute ---- */

static pond_page_t *created_pages(const plan_t *plan) {
  return plan->pages + plan->moved.bytes / plan->page_size;
}

static pond_status_t map_holes(pond_pool_t *pool, plan_t *plan) {
  for (pond_range_t *part = plan->parts; part; part = part->link) {
    if (part->owner != POND_OWNER_UNMAPPED) continue;
    pond_page_t *pages = plan->pages + plan->mapped / plan->page_size;
    size_t count = pond_claim_page_count(part);
    uint64_t mapped;
    pond_status_t status =
        pond_source_map(pool->source, part->address, plan->page_size, pages, count, &mapped);
    plan->mapped += mapped;
    POND_TRY(status);
    if (pool->huge_pages) pond_vm_prefer_huge_pages((void *)part->address, part->size);
    memcpy(pond_claim_pages(part), pages, count * sizeof *pages);
  }
  return POND_OK;
}

/* The visitors hear of new addresses only once all are mapped. Where mapping takes a page from its
 * old address they must be told of that first, and again if it comes to nothing. */
static pond_status_t map_visibly(pond_pool_t *pool, plan_t *plan) {
  const pond_range_t *leaving = pool->device->traits.aliases_pages ? NULL : plan->moved.ranges;
  for (const pond_range_t *range = leaving; range; range = range->link) {
    pond_claim_withdraw(pool, range);
  }
  pond_status_t status = map_holes(pool, plan);
  for (const pond_range_t *range = status == POND_OK ? plan->parts : leaving; range;
       range = range->link) {
    if (status != POND_OK || range->owner == POND_OWNER_UNMAPPED) pond_claim_announce(pool, range);
  }
  return status;
}

/* If the device refuses, it sets `out_shortfall` to the least that the device lacks. */
static pond_status_t execute(pond_pool_t *pool, const pond_request_t *request, plan_t *plan,
                             uint64_t *out_shortfall) {
  POND_TRY(pond_haul_release(pool, &plan->released));

  size_t count = plan->created / plan->page_size, possible;
  pond_status_t status = pond_source_create_pages(pool->source, plan->page_size,
                                                  created_pages(plan), count, &possible);
  if (status == POND_OUT_OF_MEMORY) *out_shortfall = (count - possible - 1) * plan->page_size + 1;
  POND_TRY(status);
  plan->has_created = true;

  for (size_t i = 0; i < plan->wait_count; i++) {
    POND_TRY(pond_point_order_before(plan->waits[i], pool->device, request->stream->native));
  }
  if (plan->wait_count) {
    POND_TRY(pond_stream_position(request->stream, request->owner->timeline, &plan->position));
  }
  return map_visibly(pool, plan);
}

/* ---- Commit or undo ---- */

/* Returns the claims. Holes that were mapped before a failure retire, to be unmapped again. */
static void undo(pond_pool_t *pool, plan_t *plan) {
  for (pond_range_t *part = plan->parts, *next; part; part = next) {
    next = part->link;
    uint64_t mapped = part->owner == POND_OWNER_UNMAPPED ? pond_min(plan->mapped, part->size) : 0;
    plan->mapped -= mapped;
    if (mapped == part->size) {
      pond_retire(pool, part, false);
      continue;
    }
    if (mapped) pond_retire(pool, pond_claim_split(pool, part, mapped), false);
    pond_claim_return(pool, part);
  }
  pond_claims_return(pool, plan->moved.ranges);
}

/* Finds the last stretch of the site that nothing has ever written to. */
static void find_zeros(const pond_pool_t *pool, pond_request_t *request, const plan_t *plan) {
  uint64_t used = pool->device->traits.new_pages_zeroed ? plan->moved.bytes : UINT64_MAX;
  for (const pond_range_t *part = plan->parts; part; part = part->link) {
    uint64_t from = part->zeroed ? part->address : pond_range_end(part);
    if (part->owner == POND_OWNER_UNMAPPED) {
      from = part->address + pond_min(used, part->size);
      used -= pond_min(used, part->size);
    }
    if (from == pond_range_end(part)) continue;
    if (from != request->zero_to) request->zero_from = from;
    request->zero_to = pond_range_end(part);
  }
}

static void return_surplus(pond_pool_t *pool, const pond_request_t *request, pond_range_t *range) {
  range->zeroed = range->address >= request->zero_from && pond_range_end(range) <= request->zero_to;
  pond_claim_return(pool, range);
}

static void commit(pond_pool_t *pool, pond_request_t *request, plan_t *plan, uint64_t address) {
  pond_pool_stats_t *stats = &pool->stats;
  stats->committed_bytes += plan->created;
  if (plan->moved.bytes && pond_source_moved_pages(pool->source))
    stats->moved_bytes += plan->moved.bytes;
  stats->stream_waits += plan->wait_count;
  pond_pool_note_growth(pool);
  for (pond_range_t *range = plan->moved.ranges, *next; range; range = next) {
    next = range->link;
    pond_retire(pool, range, pool->device->traits.aliases_pages);
  }
  find_zeros(pool, request, plan);

  pond_range_t *site = plan->parts;
  for (pond_range_t *part = site->link, *next; part; part = next) {
    next = part->link;
    pond_claim_assign(pool, part, POND_OWNER_NOBODY, 0);
    pool->owners[POND_OWNER_NOBODY]->references--;
    pond_range_absorb_next(pool, site);
  }
  uint32_t owner = plan->position ? request->owner->index : POND_OWNER_NOBODY;
  pond_claim_assign(pool, site, owner, plan->position);
  request->owner->needed = pond_max(request->owner->needed, plan->position);

  if (address > site->address) {
    return_surplus(pool, request, pond_claim_split(pool, site, address - site->address));
  }
  request->block = site->size > request->size ? pond_claim_split(pool, site, request->size) : site;
  if (request->block != site) return_surplus(pool, request, site);
}

static pond_status_t carry_out(pond_pool_t *pool, pond_request_t *request, plan_t *plan,
                               uint64_t address) {
  uint64_t goal = pool->stats.committed_bytes + plan->created - plan->released.bytes;
  uint64_t booked = pond_excess(plan->created, plan->released.bytes), shortfall = 0;
  pool->stats.committed_bytes += booked;
  pond_pool_unlock_busy(pool);
  pond_status_t status = execute(pool, request, plan, &shortfall);
  if (status == POND_OUT_OF_MEMORY && atomic_load(&pool->device->blocking_gates)) {
    snprintf(request->refusal, sizeof request->refusal, " %.150s", pond_last_error());
  }
  if (status != POND_OK && plan->has_created) {
    pond_source_destroy_pages(pool->source, plan->page_size, created_pages(plan),
                              plan->created / plan->page_size);
  }
  pond_pool_relock(pool);
  pool->stats.committed_bytes -= booked;

  pond_record_drop(&pool->records, plan->spare[0]);
  pond_record_drop(&pool->records, plan->spare[1]);
  pond_haul_settle(pool, &plan->released);
  if (status == POND_OK) {
    commit(pool, request, plan, address);
  } else {
    undo(pool, plan);
  }
  if (shortfall) {
    /* Someone else holds part of the device. Try again with what it does have. */
    pool->refused_at = request->ceiling = goal - shortfall;
  } else if (status == POND_OUT_OF_MEMORY && plan->has_created) {
    request->no_mapping = true;
  } else {
    return status;
  }
  request->stale = true;
  return POND_OK;
}

pond_status_t pond_assemble(pond_pool_t *pool, pond_request_t *request, pond_site_t site) {
  plan_t plan = {.requester = request->owner, .arena = site.first->arena};
  plan.page_size = pool->arenas[plan.arena].page_size;
  uint64_t ahead = growth_ahead(pool, request, site), needed = site.unmapped + ahead;
  pond_status_t status = claim_site(pool, &plan, site, request->size + ahead);
  if (status == POND_OK) status = find_pages(pool, request, &plan, needed);
  request->lacking[plan.arena] = needed - plan.moved.bytes;
  bool enough = plan.created == request->lacking[plan.arena];
  if (status == POND_OK && enough) status = prepare(pool, request, &plan);
  if (status == POND_OK && enough) {
    status = carry_out(pool, request, &plan, site.address);
  } else {
    pond_haul_settle(pool, &plan.released);
    undo(pool, &plan);
  }
  if (plan.returning) pond_device_end_unmap(pool->device);
  pond_heap_free(plan.waits);
  return status;
}
