/* The sentences of a request that ran out of memory. */
#include <stdio.h>

#include "base/status.h"
#include "pool/request.h"

typedef struct {
  char text[128];
} words_t;

static words_t cause(const pond_pool_t *pool, const pond_request_t *request,
                     const pond_survey_t *survey) {
  uint64_t ceiling = pond_pool_ceiling(pool);
  if (request->no_addresses && pond_survey_has_room(pool, survey, request->size, ceiling)) {
    return (words_t){"no more addresses could be reserved, nor a plain region had"};
  }
  if (request->ceiling < ceiling || request->no_mapping) {
    bool own = pool->source->kind == POND_MEMORY_DEVICE && !pool->source->lender;
    return own ? (words_t){"the device has no more free memory"}
               : (words_t){"the source has no more to give"};
  }
  words_t words;
  snprintf(words.text, sizeof words.text, "the %s is %s",
           ceiling == pool->stats.limit_bytes ? "pool's limit" : "device's capacity",
           pond_bytes(ceiling).text);
  return words;
}

/* A further sentence about some bytes, or nothing if there are none. */
static words_t remark(const char *before, uint64_t bytes, const char *after) {
  words_t words = {""};
  if (bytes)
    snprintf(words.text, sizeof words.text, " %s %s%s.", before, pond_bytes(bytes).text, after);
  return words;
}

pond_status_t pond_explain(pond_pool_t *pool, const pond_request_t *request) {
  pond_survey_t survey = pond_survey(pool);
  bool would_fit = pond_survey_has_room(pool, &survey, request->size, request->ceiling);
  words_t pending = remark(
      "Another", would_fit ? survey.pending : 0,
      request->never_wait ? " is freed but still in use, by work that the request may not wait for"
                          : " is freed but still in use, by work that cannot be waited for");
  bool paged = pool->arenas_in_use == POND_ARENA_PAGES && pool->region_count == 0;
  return POND_FAIL(
      POND_OUT_OF_MEMORY,
      "Out of memory on %s: cannot allocate %s, as %s. Live blocks hold %s, %s %s of %s.%s%s%s%s",
      pool->device->traits.name, pond_bytes(request->requested).text,
      cause(pool, request, &survey).text, pond_bytes(pool->stats.live_bytes).text,
      paged ? "on" : "in", pond_bytes(survey.pinned).text,
      paged ? "pages" : "plain regions, which can be given back only when wholly idle",
      remark("Graphs hold", survey.in_graphs, " more").text, pending.text,
      pond_device_is(pool->device, POND_DEVICE_CAPTURING)
          ? " Nothing can be given back to the device during a capture."
          : "",
      request->refusal);
}
