/* Assembling a block at a placement, from what is resident there, moved pages and new ones.
 *
 * It goes in three steps. *Plan*, under the lock, claims every range involved, so that no two
 * requests can each hold half of what they need. *Execute* calls the driver without the lock.
 * *Apply* or *undo* then ends the claims. A move leaves the old address mapped, so until the
 * plan is applied everything can be undone. */
#include "pool/supply/assemble.h"

#include <stdio.h>
#include <string.h>

#include "base/heap.h"
#include "base/status.h"
#include "pool/supply/pages.h"
#include "source/pages.h"
#include "source/touch.h"

typedef struct {
  pond_supply_t *supply;
  pond_request_t *request;
  pond_source_t *source;
  const pond_arena_t *arena;

  pond_range_t *parts;      /* of the placement, in address order */
  pond_page_batch_t moved;  /* idle pages that go to its first holes */
  uint64_t created;         /* bytes of new pages, for the rest */
  pond_page_batch_t traded; /* idle pages of other sizes, which go back to make room for those */
  bool may_unmap;           /* pond_source_try_begin_unmap() has allowed that */

  pond_page_t *pages;  /* the moved ones, then the created */
  pond_point_t *waits; /* other streams' work on the parts and the moved pages */
  size_t wait_count;
  /* The end of the stream's own work on them, and then of its waits too; 0 if there is none. */
  uint64_t position;
  pond_range_t *spare[2]; /* records, so that neither applying nor undoing can fail */

  bool has_created;
  uint64_t mapped; /* bytes of the holes that have been mapped */
} plan_t;

/* ---- Plan ---- */

/* How much the partition holds before it prefers moving pages to creating them. Some slack lets a
 * steady workload settle to no moves. The host wants little, as a move there costs a hundredth of
 * faulting a page in. */
static uint64_t growth_budget(const plan_t *plan) {
  uint64_t peak = pond_request_peak(plan->request);
  uint64_t slack = plan->source->traits.pages_are_costly ? peak / 25 : 0;
  return pond_min(pond_request_budget(plan->request, peak + pond_max(slack, 8 * POND_MIB)),
                  pond_min(plan->supply->refused_at, plan->request->ceiling));
}

/* A partition that is growing takes a little more than the block needs, within the budget. The next
 * blocks then need no call, and neither does an iteration laid out slightly unlike the last. */
static uint64_t growth_ahead(const plan_t *plan, pond_placement_t placement) {
  const pond_request_t *request = plan->request;
  const pond_partition_t *partition = request->partition;
  uint64_t end = placement.address + request->size;
  const pond_range_t *last = placement.first;
  while (pond_range_end(last) < end) last = last->next;
  if (pond_range_is_resident(last) || plan->arena->size_class == POND_SMALL ||
      !plan->source->traits.pages_are_costly) {
    return 0;
  }
  uint64_t affordable =
      pond_excess(growth_budget(plan), partition->limit.committed + placement.absent);
  uint64_t bytes = pond_min(pond_min(pond_range_end(last) - end, affordable),
                            (partition->usage.live_bytes + request->requested) / 160);
  return pond_round_down(bytes, plan->arena->page_size);
}

/* Of a hole it claims whole pages, and of other ranges just the bytes that it needs. */
static pond_status_t claim_parts(plan_t *plan, pond_placement_t placement, uint64_t size) {
  uint64_t end = placement.address + size;
  pond_range_t **link = &plan->parts;
  for (pond_range_t *range = placement.first;; range = range->next) {
    uint64_t unit = pond_range_is_resident(range) ? 1 : plan->arena->page_size;
    range = pond_claim(plan->supply->order, range,
                       pond_max(range->address, pond_round_down(placement.address, unit)),
                       pond_min(pond_range_end(range), pond_round_up(end, unit)));
    if (!range) return POND_OUT_OF_MEMORY;
    *link = range;
    link = &range->link;
    if (pond_range_end(range) >= end) return POND_OK;
  }
}

/* Gathers an owner's pages: of the placement's size to move, from its own arena first, or of other
 * sizes to trade in. */
static pond_status_t gather(plan_t *plan, pond_page_batch_t *batch, uint64_t goal,
                            const pond_owner_t *owner) {
  const pond_request_t *request = plan->request;
  bool to_move = batch == &plan->moved;
  bool can_follow = to_move && plan->source->traits.aliases_pages &&
                    !pond_owner_is_fenced(request->reusable_owner);
  for (unsigned i = 0; i < POND_SIZE_CLASSES && batch->bytes < goal; i++) {
    unsigned size_class = (plan->arena->size_class + POND_SIZE_CLASSES - i) % POND_SIZE_CLASSES;
    const pond_arena_t *arena = &request->partition->paged[size_class];
    if ((arena->page_size == plan->arena->page_size) != to_move) continue;
    POND_TRY(pond_page_batch_gather(batch, plan->supply->order, owner->bins[arena->number], goal,
                                    can_follow ? request->reusable_owner : NULL));
  }
  return POND_OK;
}

/* Gathers pages that the request can have without waiting. */
static pond_status_t gather_ready(plan_t *plan, pond_page_batch_t *batch, uint64_t goal) {
  const pond_owner_t *nobody = pond_nobody(plan->supply->order),
                     *own = plan->request->reusable_owner;
  POND_TRY(gather(plan, batch, goal, nobody));
  return own == nobody ? POND_OK : gather(plan, batch, goal, own);
}

/* Decides where `needed` bytes of pages come from, as far as the request's effort allows. */
static pond_status_t find_pages(plan_t *plan, uint64_t needed) {
  const pond_request_t *request = plan->request;
  uint64_t page_size = plan->arena->page_size, committed = request->partition->limit.committed;
  uint64_t budget = growth_budget(plan);
  uint64_t cheap = pond_round_down(pond_excess(budget, committed), page_size);
  POND_TRY(gather_ready(plan, &plan->moved, pond_excess(needed, cheap)));

  uint64_t missing = needed - plan->moved.bytes;
  plan->created = pond_min(missing, cheap);
  if (plan->created == missing || request->effort == POND_EFFORT_THRIFTY) return POND_OK;

  uint64_t over = pond_max(pond_min(missing, pond_excess(committed + missing, budget)),
                           pond_excess(committed + missing, request->ceiling));
  plan->may_unmap = pond_source_try_begin_unmap(plan->source);
  if (plan->may_unmap) POND_TRY(gather_ready(plan, &plan->traded, over));
  uint64_t room = pond_excess(request->ceiling, committed - plan->traded.bytes);
  plan->created = pond_min(missing, pond_round_down(room, page_size));
  if (request->effort == POND_EFFORT_GROWING) return POND_OK;

  POND_EACH_OWNER(owner, plan->supply->order, POND_OWNER_SEVERAL) {
    POND_TRY(gather(plan, &plan->moved, needed - plan->created, owner));
  }
  return POND_OK;
}

static size_t count_uses(pond_range_t *list) {
  size_t count = 0;
  for (pond_range_t *range = list; range; range = range->link) {
    POND_EACH_USE(use, range) count++;
  }
  return count;
}

/* Has each owner of an unfinished use in a list of ranges note its latest. */
static void note_uses(const pond_order_t *order, pond_range_t *list) {
  for (pond_range_t *range = list; range; range = range->link) {
    POND_EACH_USE(use, range) {
      pond_owner_t *owner = pond_owner_of(order, use);
      if (use->position > (owner->met ? owner->met->position : owner->reached)) owner->met = use;
    }
  }
}

/* Moves those notes into the plan. */
static void list_waits(plan_t *plan, pond_range_t *list) {
  for (pond_range_t *range = list; range; range = range->link) {
    POND_EACH_USE(use, range) {
      pond_owner_t *owner = pond_owner_of(plan->supply->order, use);
      if (owner->met != use) continue;
      owner->met = NULL;
      if (owner == plan->request->reusable_owner) {
        plan->position = use->position;
      } else {
        plan->waits[plan->wait_count++] = (pond_point_t){owner->timeline, use->position, NULL};
      }
    }
  }
}

/* Copies out all that executing needs, since that cannot read the pool. */
static pond_status_t prepare(plan_t *plan) {
  pond_order_t *order = plan->supply->order;
  pond_records_t *records = &order->index->records;
  size_t page_count = (plan->moved.bytes + plan->created) / plan->arena->page_size;
  size_t use_count = count_uses(plan->parts) + count_uses(plan->moved.ranges);
  plan->waits = pond_heap_alloc(use_count * sizeof *plan->waits + page_count * sizeof *plan->pages);
  if (!plan->waits || !pond_owner_make_bins(order, plan->request->stream_owner, plan->arena) ||
      !pond_records_reserve(records, 2)) {
    return POND_OUT_OF_MEMORY;
  }
  plan->spare[0] = pond_record_take(records);
  plan->spare[1] = pond_record_take(records);

  plan->pages = (pond_page_t *)(plan->waits + use_count);
  pond_page_t *page = plan->pages;
  for (pond_range_t *range = plan->moved.ranges; range; range = range->link) {
    memcpy(page, pond_pages_of_claim(range), pond_page_count_of_claim(range) * sizeof *page);
    page += pond_page_count_of_claim(range);
  }

  note_uses(order, plan->parts);
  note_uses(order, plan->moved.ranges);
  list_waits(plan, plan->parts);
  list_waits(plan, plan->moved.ranges);
  return POND_OK;
}

/* ---- Execute ---- */

static pond_page_t *created_pages(const plan_t *plan) {
  return plan->pages + plan->moved.bytes / plan->arena->page_size;
}

static pond_status_t map_holes(plan_t *plan) {
  uint64_t page_size = plan->arena->page_size;
  for (pond_range_t *part = plan->parts; part; part = part->link) {
    if (pond_range_is_resident(part)) continue;
    pond_page_t *pages = plan->pages + plan->mapped / page_size;
    size_t count = pond_page_count_of_claim(part);
    uint64_t mapped;
    pond_status_t status =
        pond_source_map(plan->source, part->address, page_size, pages, count, &mapped);
    plan->mapped += mapped;
    POND_TRY(status);
    pond_source_advise_new(plan->source, part->address, part->size,
                           plan->request->partition->allows_huge_pages);
    memcpy(pond_pages_of_claim(part), pages, count * sizeof *pages);
  }
  return POND_OK;
}

/* The visitors hear of new addresses only once all are mapped. Where mapping takes a page from its
 * old address they must be told of that first, and again if it comes to nothing. */
static pond_status_t map_and_announce(plan_t *plan) {
  const pond_range_t *leaving = plan->source->traits.aliases_pages ? NULL : plan->moved.ranges;
  for (const pond_range_t *range = leaving; range; range = range->link) pond_claim_withdraw(range);
  pond_status_t status = map_holes(plan);
  if (status != POND_OK) {
    for (const pond_range_t *range = leaving; range; range = range->link)
      pond_claim_announce(range);
    return status;
  }
  for (const pond_range_t *part = plan->parts; part; part = part->link) {
    if (!pond_range_is_resident(part)) pond_claim_announce(part);
  }
  return POND_OK;
}

/* If the device refuses pages, it sets `out_shortfall` to the least that the device lacks. */
static pond_status_t execute(plan_t *plan, uint64_t *out_shortfall) {
  POND_TRY(pond_page_batch_release(&plan->traded));

  uint64_t page_size = plan->arena->page_size;
  size_t count = plan->created / page_size, possible;
  pond_status_t status =
      pond_source_create_pages(plan->source, page_size, created_pages(plan), count, &possible);
  if (status == POND_OUT_OF_MEMORY) *out_shortfall = (count - possible - 1) * page_size + 1;
  POND_TRY(status);
  plan->has_created = true;

  pond_stream_t *stream = plan->request->stream;
  for (size_t i = 0; i < plan->wait_count; i++) {
    POND_TRY(pond_point_order_before(plan->waits[i], stream->device, stream->native));
  }
  if (plan->wait_count)
    POND_TRY(
        pond_stream_position(stream, plan->request->reusable_owner->timeline, &plan->position));
  return map_and_announce(plan);
}

/* ---- Apply or undo ---- */

/* Ends the claims. Holes that were mapped before a failure retire, to be unmapped again. */
static void undo(plan_t *plan) {
  pond_order_t *order = plan->supply->order;
  for (pond_range_t *part = plan->parts, *next; part; part = next) {
    next = part->link;
    uint64_t mapped = pond_range_is_resident(part) ? 0 : pond_min(plan->mapped, part->size);
    plan->mapped -= mapped;
    if (mapped == part->size) {
      pond_retire(plan->supply, part, false);
      continue;
    }
    if (mapped) pond_retire(plan->supply, pond_claim_split(order, part, mapped), false);
    pond_claim_end(order, part);
  }
  pond_claims_end(order, plan->moved.ranges);
}

/* Finds the last stretch of the parts that nothing has ever written to. The holes got the moved
 * pages first, and then the new ones. */
static void find_zeros(const plan_t *plan) {
  pond_request_t *request = plan->request;
  uint64_t written = plan->source->traits.new_memory_is_zero ? plan->moved.bytes : UINT64_MAX;
  for (const pond_range_t *part = plan->parts; part; part = part->link) {
    uint64_t from = part->is_zero ? part->address : pond_range_end(part);
    if (!pond_range_is_resident(part)) {
      from = part->address + pond_min(written, part->size);
      written -= pond_min(written, part->size);
    }
    if (from == pond_range_end(part)) continue;
    if (from != request->zero_to) request->zero_from = from;
    request->zero_to = pond_range_end(part);
  }
}

static void return_surplus(const plan_t *plan, pond_range_t *range) {
  const pond_request_t *request = plan->request;
  range->is_zero =
      range->address >= request->zero_from && pond_range_end(range) <= request->zero_to;
  pond_claim_end(plan->supply->order, range);
}

static void apply(plan_t *plan, uint64_t address) {
  pond_supply_t *supply = plan->supply;
  pond_order_t *order = supply->order;
  pond_request_t *request = plan->request;
  pond_limit_charge(&request->partition->limit, plan->created);
  pond_supply_note_growth(supply, request->partition);
  supply->stream_waits += plan->wait_count;
  for (pond_range_t *range = plan->moved.ranges, *next; range; range = next) {
    next = range->link;
    pond_retire(supply, range, plan->source->traits.aliases_pages);
  }
  find_zeros(plan);

  pond_range_t *whole = plan->parts;
  for (pond_range_t *part = whole->link, *next; part; part = next) {
    next = part->link;
    pond_claim_absorb_next(order, whole);
  }
  whole->residency = POND_RESIDENT;
  pond_claim_assign(order, whole, plan->position ? request->reusable_owner : pond_nobody(order),
                    plan->position);

  if (address > whole->address)
    return_surplus(plan, pond_claim_split(order, whole, address - whole->address));
  request->block = whole;
  if (whole->size > request->size) {
    request->block = pond_claim_split(order, whole, request->size);
    return_surplus(plan, whole);
  }
}

static pond_status_t carry_out_may_unlock(plan_t *plan, uint64_t address) {
  pond_supply_t *supply = plan->supply;
  pond_request_t *request = plan->request;
  pond_limit_t *limit = &request->partition->limit;
  uint64_t goal = limit->committed + plan->created - plan->traded.bytes, shortfall = 0;
  uint64_t growth = pond_excess(plan->created, plan->traded.bytes);

  pond_limit_charge(limit, growth);
  pond_unlock_as_busy(supply->lock);
  pond_status_t status = execute(plan, &shortfall);
  if (status == POND_OUT_OF_MEMORY && atomic_load(&plan->source->device->blocking_gates))
    snprintf(request->refusal, sizeof request->refusal, " %.150s", pond_last_error());
  if (status != POND_OK && plan->has_created) {
    pond_source_destroy_pages(plan->source, plan->arena->page_size, created_pages(plan),
                              plan->created / plan->arena->page_size);
  }
  bool has_moved =
      status == POND_OK && plan->moved.bytes && pond_source_did_move_pages(plan->source);
  pond_relock_after_busy(supply->lock);
  pond_limit_refund(limit, growth); /* the next two steps count what really came and went */

  pond_record_drop(&supply->index->records, plan->spare[0]);
  pond_record_drop(&supply->index->records, plan->spare[1]);
  pond_page_batch_end(&plan->traded, supply);
  if (status == POND_OK) {
    apply(plan, address);
    if (has_moved) supply->moved_bytes += plan->moved.bytes;
    return POND_OK;
  }
  undo(plan);
  if (shortfall) {
    /* Someone else holds part of the device. Try again with what it does have. */
    supply->refused_at = request->ceiling = goal - shortfall;
  } else if (status == POND_OUT_OF_MEMORY && plan->has_created) {
    request->no_mapping = true;
  } else {
    return status;
  }
  request->needs_retry = true;
  return POND_OK;
}

pond_status_t pond_assemble_may_unlock(pond_supply_t *supply, pond_request_t *request,
                                       pond_placement_t placement) {
  POND_ASSERT_HELD(&supply->lock->mutex);
  plan_t plan = {.supply = supply,
                 .request = request,
                 .source = request->partition->source,
                 .arena = pond_arena_of(supply->index, placement.first)};
  uint64_t ahead = growth_ahead(&plan, placement), needed = placement.absent + ahead;
  pond_status_t status = claim_parts(&plan, placement, request->size + ahead);
  if (status == POND_OK) status = find_pages(&plan, needed);
  uint64_t lacking = needed - plan.moved.bytes;
  if (pond_arena_has_pages(plan.arena)) request->lacking[plan.arena->size_class] = lacking;
  bool has_enough = plan.created == lacking;
  if (status == POND_OK && has_enough) status = prepare(&plan);
  if (status == POND_OK && has_enough) {
    status = carry_out_may_unlock(&plan, placement.address);
  } else {
    pond_page_batch_end(&plan.traded, supply);
    undo(&plan);
  }
  if (plan.may_unmap) pond_source_end_unmap(plan.source);
  pond_heap_free(plan.waits);
  return status;
}
