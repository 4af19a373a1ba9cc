#include "base/mappings.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/address_map.h"
#include "base/bytes.h"
#include "base/vm.h"

enum {
  MANY = 1000,      /* about as many as a process has for its libraries */
  MOST_ADDED = 3,   /* for one question: a moved page, and the hole that it leaves in another */
  LEAST_PAUSE = 128 /* questions between two counts */
};

typedef enum { FEW, ARE_MANY, ARE_SHORT } standing_t;

typedef struct {
  uint64_t all, ours;
} census_t;

/* Each line begins with an address. Both counts are 0 if the file cannot be read. */
static census_t take_census(void) {
  census_t census = {0};
  int file = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
  if (file < 0) return census;
  char text[4096], start[20] = "";
  size_t column = 0;
  for (ssize_t size; (size = read(file, text, sizeof text)) > 0;) {
    for (ssize_t i = 0; i < size; i++) {
      if (column < sizeof start - 1) start[column++] = text[i];
      if (text[i] != '\n') continue;
      column = 0;
      census.all++;
      if (pond_address_map_contains(strtoull(start, NULL, 16))) census.ours++;
    }
  }
  close(file);
  return census;
}

static uint64_t most_mappings(void) {
  char text[32];
  pond_vm_read_setting("/proc/sys/vm/max_map_count", text, sizeof text);
  return *text ? strtoull(text, NULL, 10) : UINT64_MAX;
}

/* It counts again by the time that there could be many, but never so often that counting would take
 * longer than the calls that are asked about. */
static standing_t standing(void) {
  static atomic_int_least64_t questions_left = MANY / MOST_ADDED;
  static _Atomic standing_t known;
  if (atomic_fetch_sub(&questions_left, 1) > 0) return atomic_load(&known);
  atomic_store(&questions_left, MANY); /* for other threads, and for a fork meanwhile */
  census_t census = take_census();
  standing_t found = census.ours > MANY ? ARE_MANY : FEW;
  if (census.all > most_mappings() / 2) found = ARE_SHORT;
  atomic_store(&known, found);
  uint64_t pause = pond_max(pond_excess(MANY, census.ours) / MOST_ADDED, census.all / 8);
  atomic_store(&questions_left, (int64_t)pond_max(pause, LEAST_PAUSE));
  return found;
}

bool pond_mappings_are_many(void) { return standing() != FEW; }
bool pond_mappings_are_short(void) { return standing() == ARE_SHORT; }
