#include "frames.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { NOTED = 1, IN_OPTIMIZER = 2 }; /* in a list's note, with its origin above them */

/* PyTorch wraps the step() of every optimizer, wherever that is written. */
static bool is_optimizers(const char *file, const char *function) {
  return (strstr(file, "/optim/") && strcmp(function, "step") == 0) ||
         (strstr(file, "torch/optim/optimizer.py") && strcmp(function, "wrapper") == 0);
}

static uint64_t note_of(value_t list, names_t *names, lines_t *lines) {
  value_t best = {0};
  int best_rank = 0;
  uint64_t flags = NOTED;
  EACH(frame, list) {
    char file[512];
    snprintf(file, sizeof file, "%.500s", value_text(value_at(*frame, "filename")));
    for (char *at = file; (at = strchr(at, '\\'));) *at = '/'; /* from Windows */
    bool is_python = strstr(file, ".py") || strstr(file, "<ipython");
    int rank = !is_python ? 1 : strstr(file, "-packages") || strstr(file, "/lib/python") ? 2 : 3;
    if (rank > best_rank) best = *frame, best_rank = rank;
    if (is_optimizers(file, value_text(value_at(*frame, "name")))) flags |= IN_OPTIMIZER;
  }
  char place[512];
  snprintf(place, sizeof place, "%.300s:%" PRIu64 " (%.100s)",
           value_text(value_at(best, "filename")), value_count(value_at(best, "line")),
           value_text(value_at(best, "name")));
  uint32_t origin = 0;
  if (best_rank && !names_add(names, lines, place, &origin)) origin = 0;
  return (uint64_t)origin << 2 | flags;
}

frames_t frames_read(value_t list, names_t *names, lines_t *lines) {
  if (list.type != VALUE_LIST) return (frames_t){0};
  if (!list.object->note) list.object->note = note_of(list, names, lines);
  return (frames_t){(uint32_t)(list.object->note >> 2), list.object->note & IN_OPTIMIZER, true};
}
