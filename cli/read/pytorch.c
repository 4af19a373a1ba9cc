#include "pytorch.h"

#include "chrome.h"
#include "pickle.h"
#include "profile.h"
#include "snapshot.h"

bool pytorch_claims(lines_t *lines) {
  return lines_peek(lines) == PICKLE_FIRST_BYTE || chrome_is_json(lines);
}

static bool read_pickle(document_t *document, history_t *history) {
  if (!pickle_read(document)) return false;
  if (snapshot_is(document)) return snapshot_read(document, history);
  return lines_fail(
      history->lines,
      "this pickle is not a memory snapshot of PyTorch's, which has segments or device_traces");
}

/* People also save snapshots with json.dump(). */
static bool read_json(document_t *document, profile_t *profile) {
  lines_t *lines = document->lines;
  if (!chrome_read(document, profile_take, profile)) return false;
  if (profile->events_seen || value_at(document->root, "traceEvents").type == VALUE_LIST) {
    if (!document->cut_off) return profile_finish(profile);
    if (!profile->count)
      return lines_fail(lines, "this Chrome trace is cut off before any memory event");
    lines_warn(lines, "the trace is cut off; it was read as far as it goes");
    return profile_finish(profile);
  }
  bool is_empty_list = document->root.type == VALUE_LIST && !value_length(document->root);
  if (snapshot_is(document) && !is_empty_list) return snapshot_read(document, profile->history);
  return lines_fail(lines,
                    "this JSON %s neither a profiler's Chrome trace, from export_chrome_trace(), "
                    "nor a memory snapshot",
                    document->cut_off ? "is cut off, and so far is" : "is");
}

bool pytorch_read(history_t *history) {
  document_t document = {.lines = history->lines};
  profile_t profile = {.history = history};
  bool read = lines_peek(history->lines) == PICKLE_FIRST_BYTE ? read_pickle(&document, history)
                                                              : read_json(&document, &profile);
  profile_deinit(&profile);
  document_free_after(&document, NULL);
  return read;
}
